// The ranks that a launcher started. One thread calls it at a time.
#pragma once

#include <atomic>
#include <deque>
#include <span>
#include <utility>

#include "backends/collectives/mpi.h"
#include "runtime/environment.h"
#include "stoker/shape.h"

namespace stoker::collectives {

class Job {
 public:
  /// Waits for every rank to join, the first time. Null if this process is not one of several ranks.
  static Job* join();

  int rank() const { return place_.rank; }
  int size() const { return place_.ranks; }

  /// What a rank is about to do. Every joint action starts with one, so ranks that part ways get an error,
  /// not a hang.
  struct Proposal {
    std::uint64_t fingerprint;
    std::int64_t steps = 1;
    bool has_changes = false;
    bool has_new_device = false;
  };
  /// The fewest steps, and each flag that any rank has set. Throws unless the fingerprints are the same.
  Proposal agree(const Proposal& proposal);

  /// A rank that is told to stop says so with its next proposal, so that all stop after the same step.
  void wish_to_stop(bool wishes) { wishes_to_stop_ = wishes; }
  /// Whether the ranks have learnt of such a wish since the last call.
  bool take_stop() { return std::exchange(must_stop_, false); }

  /// Of ints or floats of 32 or 64 bits. Sums are finished in the order in which they were started.
  void start_sum(const void* values, void* sums, const ArraySpec& spec);
  void finish_sum();
  void take_maxima(std::span<std::int64_t> values);
  void take_from_first(void* data, std::size_t bytes);

  /// Rank 0 tells the others that it has saved a file, and they wait to be told. Rank 0 never waits.
  void pass_on_save();

  /// For a failure that the other ranks cannot know of, and would wait for.
  [[noreturn]] void abort(const std::string& cause) const;

 private:
  Job();
  void leave(int exit_status);

  runtime::JobPlace place_ = runtime::job_place();
  runtime::ForkGuard fork_guard_;
  std::unique_ptr<Mpi> mpi_ = Mpi::join(place_);
  std::deque<Mpi::Request> under_way_;
  std::atomic<bool> wishes_to_stop_ = false;
  bool must_stop_ = false;
  bool has_diverged_ = false;
};

}  // namespace stoker::collectives
