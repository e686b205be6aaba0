// A scan that carries nothing and cannot fail. Its iterations run side by side, each in its thread's own
// memory.
#include <algorithm>
#include <atomic>

#include "backends/cpu/executable.h"
#include "backends/cpu/first_failure.h"
#include "backends/cpu/pointers.h"
#include "compile/memory.h"
#include "graph/shapes.h"
#include "runtime/thread_pool.h"

namespace stoker::cpu {
namespace {

/// How many of the `threads` should share each iteration. Sharing one is less efficient than taking one each.
int threads_for_an_iteration(std::int64_t length, int threads) {
  const auto time_with = [&](int sharing) {
    return static_cast<double>(ceil_div(length, threads / sharing)) / (sharing == 1 ? 1 : 0.75 * sharing);
  };
  int best = 1;
  for (int sharing = 2; sharing <= threads; ++sharing) {
    if (time_with(sharing) < time_with(best)) best = sharing;
  }
  return best;
}

class ParallelMap {
 public:
  ParallelMap(const compiler::Kernel& kernel, JobContext& context)
      : length_(kernel.node->get(ir::attr::length)),
        arrays_(joined(context.addresses_of(kernel.inputs), context.addresses_of(kernel.outputs))) {
    const std::int64_t sliced = kernel.node->get(ir::attr::sliced);
    for (const compiler::View& input : kernel.inputs)
      steps_.push_back(std::ssize(steps_) < sliced ? input.spec.bytes() / length_ : 0);
    for (const compiler::View& output : kernel.outputs) steps_.push_back(output.spec.bytes() / length_);

    const Machine& machine = context.machine();
    const auto load = [&](int threads) {
      return std::make_unique<Executable>(
          kernel.regions[0], Machine{sharing_, machine.simd, sharing_, sharing_, threads / sharing_});
    };
    body_ = load(machine.threads);
    const int threads = threads_worth(static_cast<double>(length_) * body_->nanoseconds(), machine.threads);
    sharing_ = threads_for_an_iteration(length_, threads);
    teams_ = static_cast<int>(std::min<std::int64_t>(threads / sharing_, length_));
    if (sharing_ > 1 || teams_ != machine.threads) body_ = load(teams_ * sharing_);
    constexpr double kLeastTaken = 5000;  // nanoseconds
    taken_at_once_ = static_cast<std::int64_t>(1 + kLeastTaken / (1 + body_->nanoseconds()));
    team_bytes_ = round_up(static_cast<std::int64_t>(body_->workspace_bytes()), compiler::kArenaAlignment);
    const compiler::Storage borrowed = context.borrow_workspace(teams_ * team_bytes_);
    workspace_ = {borrowed.binding, borrowed.offset};
  }

  double nanoseconds() const { return static_cast<double>(length_) * body_->nanoseconds(); }

  void run(Bindings bindings) const {
    std::atomic<std::int64_t> taken{0};
    FirstFailure failure;
    runtime::run_team(teams_, [&](const runtime::TeamMember& me) {
      failure.attempt([&] {
        std::optional<runtime::OwnTeam> own;
        if (sharing_ > 1 && me.team_size() > 1) own.emplace(sharing_);
        Pointers pointers(arrays_.size() + 1);
        pointers.add(arrays_, bindings);
        pointers.add(workspace_.in(bindings) + me.index() * team_bytes_);
        for (std::int64_t first = 0; (first = taken.fetch_add(taken_at_once_)) < length_;) {
          for (std::int64_t i = first; i < std::min(length_, first + taken_at_once_); ++i) {
            for (std::size_t n = 0; n < arrays_.size(); ++n)
              pointers[n] = arrays_[n].in(bindings) + i * steps_[n];
            body_->run(pointers.all());
          }
        }
      });
    });
    failure.rethrow();
  }

 private:
  std::int64_t length_, taken_at_once_ = 1, team_bytes_ = 0;
  std::vector<Address> arrays_;     // the inputs and the results
  std::vector<std::size_t> steps_;  // bytes from one iteration to the next
  Address workspace_;
  int teams_ = 1, sharing_ = 1;
  std::unique_ptr<Executable> body_;
};

}  // namespace

Job map_job(const compiler::Kernel& kernel, JobContext& context) {
  const auto map = std::make_shared<const ParallelMap>(kernel, context);
  Job job = context.job_for(kernel);
  job.runs_alone = true;
  job.nanoseconds = map->nanoseconds();
  job.run = [map](Bindings bindings, std::int64_t, std::int64_t) { map->run(bindings); };
  return job;
}

}  // namespace stoker::cpu
