#include "backends/collectives/mpi.h"

#include <array>

#include "backends/collectives/mpi_api.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::collectives {
namespace {

constexpr int kNoticeTag = 1;

template <class Handle>
class LoadedMpi final : public Mpi {
 public:
  LoadedMpi(MpiApi<Handle> api, const runtime::JobPlace& place) : api_(std::move(api)) {
    if (ask(api_.is_ended) != 0)
      throw Error(
          "MPI has been ended in this rank, and cannot start again. Call MPI_Finalize after training.");
    int provided = 0;
    is_ours_ = ask(api_.is_started) == 0;
    if (is_ours_) api_.start(nullptr, nullptr, kMpiThreadSerialized, &provided);
    if (ask(api_.thread_level) < kMpiThreadSerialized) {
      throw Error(
          "MPI was started for one thread alone, and Stoker may call it from any. Start it with "
          "MPI_Init_thread and MPI_THREAD_SERIALIZED (mpi4py: leave rc.thread_level as it is), or let Stoker "
          "start it.");
    }
    // An MPI that cannot talk to the launcher makes a world of each process.
    int ranks = 0;
    api_.size(api_.world, &ranks);
    if (ranks != place.ranks) {
      throw Error(text("the launcher started ", place.ranks, " ranks, but ", api_.library.path(), " sees ",
                       ranks, ". Put the MPI that belongs to this launcher first on LD_LIBRARY_PATH."));
    }
    // The world's handler, which a duplicate inherits, may return errors: mpi4py sets it so.
    if (api_.duplicate(api_.world, &ranks_) != 0)
      throw Error("MPI could not make a communicator for the ranks.");
    api_.handle_errors(ranks_, api_.end_the_job);
  }

  bool is_ours_to_end() const override { return is_ours_ && ask(api_.is_ended) == 0; }
  void end() override { api_.end(); }
  void abort() override { api_.abort(api_.world, 1); }

  Request start_sum(const void* values, void* sums, int count, DType dtype) override {
    const Handle type = dtype == DType::Int32     ? api_.int32
                        : dtype == DType::Int64   ? api_.int64
                        : dtype == DType::Float32 ? api_.float32
                                                  : api_.float64;
    return started(api_.start_all_reduce, values, sums, count, type, api_.sum);
  }

  Request start_maxima(const std::int64_t* values, std::int64_t* maxima, int count) override {
    return started(api_.start_all_reduce, values, maxima, count, api_.int64, api_.max);
  }

  Request start_broadcast(void* data, int bytes) override {
    return started(api_.start_broadcast, data, bytes, api_.byte, 0);
  }

  void notify(int rank) override { api_.send(nullptr, 0, api_.byte, rank, kNoticeTag, ranks_); }
  Request await_notice() override {
    return started(api_.start_receiving, nullptr, 0, api_.byte, 0, kNoticeTag);
  }

 private:
  static int ask(int (*question)(int*)) {
    int answer = 0;
    question(&answer);
    return answer;
  }

  Request started(auto* start, auto... arguments) {
    Handle request{};
    start(arguments..., ranks_, &request);
    return [this, request]() mutable {
      int is_done = 0;
      std::array<std::int64_t, 8> status{};  // larger than either's, which differ in how to ask for none
      api_.test(&request, &is_done, status.data());
      return is_done != 0;
    };
  }

  MpiApi<Handle> api_;
  Handle ranks_{};
  bool is_ours_ = false;
};

template <class Handle>
std::unique_ptr<Mpi> load(std::initializer_list<const char*> files, std::string_view remedy,
                          const runtime::JobPlace& place) {
  for (const char* file : files) {
    if (MpiApi<Handle> api(file); api.library)
      return std::make_unique<LoadedMpi<Handle>>(std::move(api), place);
  }
  throw Error(text("this is rank ", place.rank, " of an MPI job, but ",
                   MpiApi<Handle>(*files.begin()).library.problem(), ". ", remedy));
}

}  // namespace

std::unique_ptr<Mpi> Mpi::join(const runtime::JobPlace& place) {
  if (place.mpi == runtime::JobPlace::Mpi::Open)
    return load<void*>({"libmpi.so.40"}, "Install Open MPI 3 or newer (Debian: apt-get install openmpi-bin).",
                       place);
  // Debian and Cray have names of their own for it.
  return load<int>(
      {"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"},
      "Load the launcher's MPI, or install MPICH (Debian: apt-get install mpich). For Open MPI under "
      "Slurm, use srun --mpi=pmix.",
      place);
}

}  // namespace stoker::collectives
