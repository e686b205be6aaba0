// Where a launcher put this process, which its variables tell without starting MPI.
#pragma once

#include <cstdint>

namespace stoker::runtime {

struct JobPlace {
  enum class Mpi : std::uint8_t { Open, Mpich };

  int rank = 0, ranks = 1;
  int rank_on_machine = 0, ranks_on_machine = 1;
  Mpi mpi = Mpi::Open;  // the kind that can talk to the launcher
};

JobPlace job_place();

/// Throws if this is one of several processes that a launcher started which Stoker cannot join.
void refuse_other_launchers();

}  // namespace stoker::runtime
