#include "backends/cpu/stages.h"

#include <algorithm>

#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

/// Bounds the search for conflicts.
constexpr std::ptrdiff_t kJobsLookedBack = 256;
constexpr int kSeveralThreads = -1;
constexpr double kBarrier = 1000;  // nanoseconds

bool must_follow(const Job& later, const Job& earlier) {
  return earlier.can_fail || overlap(earlier.writes, later.reads) || overlap(earlier.writes, later.writes) ||
         overlap(earlier.reads, later.writes);
}

int width_of(const Job& job, int threads) {
  return static_cast<int>(std::min<std::int64_t>(job.tasks, threads_worth(job.nanoseconds, threads)));
}

class Assigner {
 public:
  Assigner(const Machine& machine, int team_size, bool packs)
      : machine_(machine), team_size_(team_size), packs_(packs) {}

  /// A job that leaves threads over goes to the earliest stage that its memory allows, beside other branches.
  void assign(const Job& job) {
    int width = width_of(job, machine_.threads);
    if (packs_ && ceil_div(team_size_, width) <= machine_.kernels_at_once)
      width = team_size_ / static_cast<int>(ceil_div(team_size_, width));
    const bool moves_up = width < team_size_ && machine_.kernels_at_once > 1;
    const auto looked_at = std::span(placed_).last(std::min(std::ssize(placed_), kJobsLookedBack));
    if (const std::size_t older = placed_.size() - looked_at.size(); older > 0)
      earliest_ = std::max(earliest_, placed_[older - 1].stage + 1);
    int stage = std::max(earliest_, moves_up ? 0 : static_cast<int>(stages_.size()) - 1);
    std::optional<int> follows;  // the one thread that has its predecessors in that stage
    double ready_at = 0;
    for (const Placed& earlier : looked_at) {
      if (earlier.stage < stage || !must_follow(job, *earlier.job)) continue;
      follows =
          earlier.stage > stage || !follows || follows == earlier.thread ? earlier.thread : kSeveralThreads;
      stage = earlier.stage;
      ready_at = earlier.done_at;
    }
    // Behind its siblings, it is better off on another thread after a barrier.
    if (follows &&
        (width > 1 || follows == kSeveralThreads ||
         (moves_up && std::min(job.nanoseconds, loads_[stage][*follows] - ready_at) > 4 * kBarrier)))
      ++stage, follows.reset();
    while (std::ssize(stages_) <= stage) stages_.emplace_back(team_size_), loads_.emplace_back(team_size_);

    const int first = follows ? *follows : idlest_place(loads_[stage], width);
    for (int i = 0; i < width; ++i) {
      stages_[stage][first + i].push_back(
          {&job, job.tasks * i / width, job.tasks * (i + 1) / width, width, i});
      loads_[stage][first + i] += job.nanoseconds / width;
    }
    placed_.push_back({&job, stage, width > 1 ? kSeveralThreads : first, loads_[stage][first]});
  }

  std::vector<Stage> stages() && { return std::move(stages_); }

 private:
  struct Placed {
    const Job* job;
    int stage, thread;
    double done_at;
  };

  /// There are only as many places as kernels may run at once.
  int idlest_place(const std::vector<double>& load, int width) const {
    const int apart = std::max(width, static_cast<int>(ceil_div(team_size_, machine_.kernels_at_once)));
    const auto busiest_from = [&](int first) {
      return *std::max_element(&load[first], &load[first] + width);
    };
    int best = 0;
    for (int first = apart; first + width <= team_size_; first += apart) {
      if (busiest_from(first) < busiest_from(best)) best = first;
    }
    return best;
  }

  const Machine& machine_;
  int team_size_;
  bool packs_;  // narrows jobs so that a whole number of them fills the team
  std::vector<Stage> stages_;
  std::vector<std::vector<double>> loads_;
  std::vector<Placed> placed_;
  int earliest_ = 0;  // after every job that is no longer looked at
};

/// By the estimates, with what the barriers cost.
double nanoseconds_of(const std::vector<Stage>& stages) {
  double total = 0;
  for (const Stage& stage : stages) {
    double longest = 0;
    for (const std::vector<Share>& shares : stage) {
      double own = 0;
      for (const Share& share : shares)
        own += share.job->nanoseconds * static_cast<double>(share.last_task - share.first_task) /
               static_cast<double>(share.job->tasks);
      longest = std::max(longest, own);
    }
    total += longest + (stage.size() > 1 ? kBarrier : 0);
  }
  return total;
}

std::vector<Stage> assign_among(std::span<const Job> jobs, const Machine& machine, int team_size,
                                bool packs) {
  if (team_size == 1) {
    Stage only(1);
    for (const Job& job : jobs) only[0].push_back({&job, 0, job.tasks});
    return {only};
  }
  Assigner assigner(machine, team_size, packs);
  for (const Job& job : jobs) assigner.assign(job);
  return std::move(assigner).stages();
}

}  // namespace

std::vector<Stage> assign_jobs(std::span<const Job> jobs, const Machine& machine) {
  int widest = 1;
  double work = 0;
  for (const Job& job : jobs)
    widest = std::max(widest, width_of(job, machine.threads)), work += job.nanoseconds;
  std::vector<Stage> best = assign_among(jobs, machine, widest, false);
  // More threads than any one kernel takes are worth it only for branches that really run side by side.
  constexpr double kShortPlan = 32 * kBarrier;
  const double worthwhile = work < 32 * kShortPlan ? 0.75 : 0.9;
  const auto most = static_cast<int>(
      std::min<std::int64_t>(work < kShortPlan ? 1 : threads_worth(work, machine.all_threads),
                             std::int64_t{widest} * machine.kernels_at_once));
  const auto consider = [&](int team_size) {
    if (auto other = assign_among(jobs, machine, team_size, true);
        nanoseconds_of(other) < worthwhile * nanoseconds_of(best))
      best = std::move(other);
  };
  if (widest > 2) consider(widest);
  for (int team_size = widest; team_size < most;) consider(team_size = std::min(2 * team_size, most));
  return best;
}

}  // namespace stoker::cpu
