#include "backends/cpu/stages.h"

#include <algorithm>

namespace stoker::cpu {
namespace {

/// Bounds the search for conflicts.
constexpr std::size_t kMostJobsInStage = 64;
constexpr int kSeveralThreads = -1;

bool must_follow(const Job& later, const Job& earlier) {
  return earlier.can_fail || overlap(earlier.writes, later.reads) || overlap(earlier.writes, later.writes) ||
         overlap(earlier.reads, later.writes);
}

int width_of(const Job& job, int threads) {
  return static_cast<int>(std::min<std::int64_t>(job.tasks, threads_worth(job.nanoseconds, threads)));
}

class Dealer {
 public:
  explicit Dealer(int threads) : threads_(threads) { open_stage(); }

  void deal(const Job& job) {
    const int width = width_of(job, threads_);
    std::vector<int> predecessors;
    for (const auto& [earlier, thread] : placed_) {
      if (must_follow(job, *earlier)) predecessors.push_back(thread);
    }
    const bool follows_one_thread =
        width == 1 && !predecessors.empty() && predecessors[0] != kSeveralThreads &&
        std::ranges::count(predecessors, predecessors[0]) == std::ssize(predecessors);
    const bool joins_stage =
        placed_.size() < kMostJobsInStage && (predecessors.empty() || follows_one_thread);
    if (!joins_stage) open_stage();

    const int first = width > 1 ? 0 : joins_stage && follows_one_thread ? predecessors[0] : idlest_thread();
    for (int i = 0; i < width; ++i) {
      stages_.back()[first + i].push_back({&job, job.tasks * i / width, job.tasks * (i + 1) / width});
      load_[first + i] += job.nanoseconds / width;
    }
    placed_.emplace_back(&job, width > 1 ? kSeveralThreads : first);
  }

  std::vector<Stage> stages() && { return std::move(stages_); }

 private:
  void open_stage() {
    stages_.emplace_back(threads_);
    load_.assign(threads_, 0);
    placed_.clear();
  }

  int idlest_thread() const { return static_cast<int>(std::ranges::min_element(load_) - load_.begin()); }

  int threads_;
  std::vector<Stage> stages_;
  std::vector<double> load_;
  std::vector<std::pair<const Job*, int>> placed_;
};

}  // namespace

std::vector<Stage> deal_jobs(std::span<const Job> jobs, int threads) {
  int team_size = 1;
  for (const Job& job : jobs) team_size = std::max(team_size, width_of(job, threads));
  if (team_size == 1) {
    Stage only(1);
    for (const Job& job : jobs) only[0].push_back({&job, 0, job.tasks});
    return {only};
  }
  Dealer dealer(team_size);
  for (const Job& job : jobs) dealer.deal(job);
  return std::move(dealer).stages();
}

}  // namespace stoker::cpu
