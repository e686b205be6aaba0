#include "backends/collectives/job.h"

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <thread>

#include "graph/text.h"
#include "runtime/profile.h"
#include "stoker/error.h"

// MPI's own errors on our communicator end the job, so no result is checked here.
namespace stoker::collectives {
namespace {

const runtime::Site kOthers{runtime::Activity::Wait, "the other ranks"};

constexpr std::uint64_t kLeaving = 0;
constexpr int kSaveTag = 1;

/// A variable that shows a process to be one of several, when it is at least `least`.
struct LauncherVariable {
  const char* launcher;
  const char* variable;
  int least;
  const char* beside = nullptr;  // which must be set too
};

// Sizes come first, since they tell every rank. sbatch sets SLURM_NTASKS for its one script, too.
constexpr std::array<LauncherVariable, 13> kLauncherVariables{{
    {"Slurm's srun", "SLURM_STEP_NUM_TASKS", 2},
    {"the mpiexec of MPICH or Intel MPI", "PMI_SIZE", 2},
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

void refuse_other_launchers() {
  using runtime::environment;
  // mpirun -n 1 passes on the variables of the allocation around it.
  if (environment("OMPI_COMM_WORLD_SIZE")) return;
  for (const LauncherVariable& known : kLauncherVariables) {
    const std::string value = environment(known.variable).value_or("0");
    if (std::strtol(value.c_str(), nullptr, 10) < known.least ||
        (known.beside != nullptr && !environment(known.beside)))
      continue;
    throw NotImplementedError(text(
        "this is one of several processes that ", known.launcher, " started (", known.variable, "=", value,
        "). Stoker cannot join them, so each would train alone and write the same files. Start the job "
        "with Open MPI's mpirun, which works inside a Slurm allocation too: mpirun -n 2 python train.py. If "
        "they are meant to be independent, set no distribution, or remove that variable from os.environ."));
  }
}

}  // namespace

Job* Job::join() {
  if (runtime::job_place().ranks == 1) {
    refuse_other_launchers();
    return nullptr;
  }
  static auto* const job = new Job;
  if (!job->fork_guard_.is_same_process())
    throw Error("a process forked from a rank cannot take part in its job. Train in the rank itself.");
  return job;
}

Job::Job() {
  if (!api_.library)
    throw Error(text("this is rank ", rank(), " of an MPI job, but ", api_.library.problem(),
                     ". Install Open MPI 3 or newer (Debian: apt-get install openmpi-bin)."));
  int was_started = 0;
  int is_ended = 0;
  int provided = 0;
  api_.is_ended(&is_ended);
  if (is_ended != 0)
    throw Error("MPI has been ended in this rank, and cannot start again. Call MPI_Finalize after training.");
  api_.is_started(&was_started);
  if (was_started == 0) api_.start(nullptr, nullptr, kMpiThreadSerialized, &provided);
  api_.thread_level(&provided);
  if (provided < kMpiThreadSerialized) {
    throw Error(
        "MPI was started for one thread alone, and Stoker may call it from any. Start it with "
        "MPI_Init_thread and MPI_THREAD_SERIALIZED (mpi4py: leave rc.thread_level as it is), or let Stoker "
        "start it.");
  }
  // The world's handler, which a duplicate inherits, may return errors: mpi4py sets it so.
  if (api_.duplicate(api_.world, &ranks_) != 0) abort("MPI could not make a communicator for it.");
  api_.handle_errors(ranks_, api_.end_the_job);
  if (was_started == 0) on_exit([](int status, void* job) { static_cast<Job*>(job)->leave(status); }, this);
}

// mpirun ends the whole job, with an error, when a rank exits without having ended MPI.
void Job::leave(int exit_status) {
  int is_ended = 0;
  if (exit_status != 0 || has_diverged_ || !fork_guard_.is_same_process()) return;
  api_.is_ended(&is_ended);
  if (is_ended != 0) return;
  try {
    if (rank() == 0) pass_on_save();
    agree({kLeaving});
    api_.end();
  } catch (const Error& error) {
    std::fprintf(stderr, "stoker: %s\n", error.what());
  }
}

Job::Proposal Job::agree(const Proposal& proposal) {
  const auto print = static_cast<std::int64_t>(proposal.fingerprint >> 1);
  std::array<std::int64_t, 4> found{print, -print, -proposal.steps, proposal.has_changes ? 1 : 0};
  if (!has_diverged_) take_maxima(found);
  if (!has_diverged_ && found[0] == -found[1]) return {proposal.fingerprint, -found[2], found[3] != 0};
  has_diverged_ = true;
  throw Error(
      found[1] == 0
          ? "a rank has ended while another was still at work. Every rank must make the same calls of fit, "
            "evaluate and predict: for work on one rank alone, leave the distribution's scope first."
          : "the ranks are not at the same step of the same model on batches of the same shape. Give every "
            "rank the same script and data, and make each call of fit, evaluate and predict on all.");
}

void Job::start_sum(const void* values, void* sums, const ArraySpec& spec) {
  if (spec.size() > std::numeric_limits<int>::max())
    throw ValueError(
        text("MPI cannot sum ", spec.size(), " elements at once. Split the largest layer in two."));
  MpiHandle type = spec.dtype == DType::Int32     ? api_.int32
                   : spec.dtype == DType::Int64   ? api_.int64
                   : spec.dtype == DType::Float32 ? api_.float32
                                                  : api_.float64;
  api_.start_all_reduce(values, sums, static_cast<int>(spec.size()), type, api_.sum, ranks_,
                        &under_way_.emplace_back());
  // Open MPI moves data only inside its calls.
  int is_done = 0;
  for (Request& request : under_way_) api_.test(&request, &is_done, nullptr);
}

void Job::finish_sum() {
  wait(under_way_.front());
  under_way_.pop_front();
}

void Job::wait(Request request) const {
  const runtime::Span span(kOthers);
  constexpr std::chrono::milliseconds kSpinning{5};
  const auto start = std::chrono::steady_clock::now();
  for (int is_done = 0; request != nullptr && api_.test(&request, &is_done, nullptr) == 0 && is_done == 0;) {
    if (std::chrono::steady_clock::now() - start > kSpinning)
      std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

void Job::take_maxima(std::span<std::int64_t> values) {
  const std::vector own(values.begin(), values.end());
  Request request = nullptr;
  api_.start_all_reduce(own.data(), values.data(), static_cast<int>(own.size()), api_.int64, api_.max, ranks_,
                        &request);
  wait(request);
}

void Job::take_from_first(void* data, std::size_t bytes) {
  constexpr std::size_t kPiece = std::size_t{1} << 30;
  for (std::size_t done = 0; done < bytes; done += kPiece) {
    Request request = nullptr;
    api_.start_broadcast(static_cast<std::byte*>(data) + done,
                         static_cast<int>(std::min(kPiece, bytes - done)), api_.byte, 0, ranks_, &request);
    wait(request);
  }
}

void Job::pass_on_save() {
  Request request = nullptr;
  if (rank() != 0) api_.start_receiving(nullptr, 0, api_.byte, 0, kSaveTag, ranks_, &request);
  wait(request);
  for (int other = 1; rank() == 0 && other < size(); ++other)
    api_.send(nullptr, 0, api_.byte, other, kSaveTag, ranks_);
}

void Job::abort(const std::string& cause) const {
  std::fprintf(stderr, "stoker: rank %d ends the job: %s\n", rank(), cause.c_str());
  api_.abort(api_.world, 1);
  std::_Exit(1);
}

}  // namespace stoker::collectives
