#include "runtime/job_place.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "graph/text.h"
#include "runtime/environment.h"
#include "stoker/error.h"

namespace stoker::runtime {
namespace {

/// A launcher that Stoker joins. It is known by `sign` and `ranks`, which it both sets.
struct Launcher {
  const char* sign;
  const char *rank, *ranks, *rank_on_machine, *ranks_on_machine;
  JobPlace::Mpi mpi;
};

// MPI's own come first, since they also run inside a Slurm allocation and pass on its variables.
constexpr std::array<Launcher, 4> kLaunchers{{
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", JobPlace::Mpi::Open},
    {"MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", JobPlace::Mpi::Mpich},
    {"PMIX_RANK", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE",
     JobPlace::Mpi::Open},
    {"PMI_RANK", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE",
     JobPlace::Mpi::Mpich},
}};

/// A variable that shows a process to be one of several, when it is at least `least`.
struct OtherLauncher {
  const char* name;
  const char* variable;
  int least;
  const char* beside = nullptr;  // which must be set too
};

// Sizes come first, since they tell every rank. sbatch sets SLURM_NTASKS for its one script, too.
constexpr std::array<OtherLauncher, 13> kOtherLaunchers{{
    {"Slurm's srun without --mpi", "SLURM_STEP_NUM_TASKS", 2},
    {"a PMI launcher", "PMI_SIZE", 2},
    {"MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_SIZE", 2},
    {"torchrun or its like", "WORLD_SIZE", 2, "RANK"},
    {"horovodrun", "HOROVOD_SIZE", 2},
    {"jsrun", "JSM_NAMESPACE_SIZE", 2},
    {"Flux", "FLUX_JOB_SIZE", 2},
    {"Cray's PALS", "PALS_LOCAL_SIZE", 2},
    {"Cray's PALS", "PALS_RANKID", 1},
    {"Cray's aprun", "ALPS_APP_PE", 1},
    {"Slurm's srun", "SLURM_PROCID", 1},
    {"a PMI launcher", "PMI_RANK", 1},
    {"a PMIx launcher", "PMIX_RANK", 1},
}};

int number_in(const char* variable, int least = 0) {
  return std::max(least,
                  static_cast<int>(std::strtol(environment(variable).value_or("").c_str(), nullptr, 10)));
}

const Launcher* find_launcher() {
  const auto* found = std::ranges::find_if(
      kLaunchers, [](const Launcher& known) { return environment(known.sign) && environment(known.ranks); });
  return found != kLaunchers.end() ? found : nullptr;
}

}  // namespace

JobPlace job_place() {
  const Launcher* launcher = find_launcher();
  if (launcher == nullptr) return {};
  return {number_in(launcher->rank), number_in(launcher->ranks, 1), number_in(launcher->rank_on_machine),
          number_in(launcher->ranks_on_machine, 1), launcher->mpi};
}

void refuse_other_launchers() {
  if (find_launcher() != nullptr) return;
  for (const OtherLauncher& other : kOtherLaunchers) {
    const int value = number_in(other.variable);
    if (value < other.least || (other.beside != nullptr && !environment(other.beside))) continue;
    throw NotImplementedError(text(
        "this is one of several processes that ", other.name, " started (", other.variable, "=", value,
        "). Stoker cannot join them, so each would train alone and write the same files. Start the job "
        "with mpirun -n 2 python train.py, or with srun --mpi=pmix (for Open MPI) or --mpi=pmi2 (for MPICH). "
        "If "
        "they are meant to be independent, set no distribution, or remove that variable from os.environ."));
  }
}

}  // namespace stoker::runtime
