// A communicator of all the ranks, in whichever MPI goes with their launcher.
#pragma once

#include <functional>
#include <memory>

#include "runtime/job_place.h"
#include "stoker/dtype.h"

namespace stoker::collectives {

/// MPI's own errors end the job, so no call has a result to check.
class Mpi {
 public:
  /// Moves the operation along, and tells whether it is done.
  using Request = std::function<bool()>;

  /// Waits for every rank. It starts MPI, unless another library has.
  static std::unique_ptr<Mpi> join(const runtime::JobPlace& place);

  Mpi() = default;
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;
  virtual ~Mpi() = default;

  /// Whether Stoker started it, and nobody has ended it.
  virtual bool is_ours_to_end() const = 0;
  virtual void end() = 0;
  virtual void abort() = 0;

  virtual Request start_sum(const void* values, void* sums, int count, DType dtype) = 0;
  virtual Request start_maxima(const std::int64_t* values, std::int64_t* maxima, int count) = 0;
  /// From rank 0.
  virtual Request start_broadcast(void* data, int bytes) = 0;
  /// An empty message, from rank 0.
  virtual void notify(int rank) = 0;
  virtual Request await_notice() = 0;
};

}  // namespace stoker::collectives
