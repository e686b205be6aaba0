#pragma once

#include <limits>

#include "stoker/feed.h"
#include "stoker/program.h"

namespace stoker {

/// Runs a compiled step on batch after batch, allocating nothing. One thread drives it at a time.
class StepLoop {
 public:
  using Compiler = std::function<Program(const std::vector<ArraySpec>& batch)>;

  /// `step` receives an array per column. It is traced here, for a full batch and for a ragged last one.
  StepLoop(const Feed& feed, const ArrayFunction& step);
  /// The same, for a caller that keeps programs of its own.
  StepLoop(const Feed& feed, const Compiler& compiler);
  StepLoop(StepLoop&&) noexcept;
  StepLoop& operator=(StepLoop&&) noexcept;
  ~StepLoop();

  std::int64_t steps_per_epoch() const;
  /// The steps done in this epoch.
  std::int64_t position() const;

  /// Goes to batch `position`, in the order of epoch `epoch`. A new loop is at the start of epoch 0.
  void start_epoch(std::uint64_t epoch, std::int64_t position = 0);

  /// Runs until the epoch ends, `steps` are done or about `seconds` have passed, and returns the number done.
  /// A step is never cut short, and one that throws has changed no variable.
  std::int64_t run(std::int64_t steps = std::numeric_limits<std::int64_t>::max(),
                   double seconds = std::numeric_limits<double>::infinity());

  /// The shapes and dtypes of the next step's batch.
  std::vector<ArraySpec> next_specs() const;
  /// The next step's batch, and which of the feed's samples it holds.
  Arrays next_batch();
  std::vector<std::int64_t> next_samples();
  /// Has `other` take the next step, in place of the loop's own program, and returns its outputs.
  Arrays run_instead(const ArrayFunction& other);

  /// The outputs of the latest step; none before the first, or after one that threw.
  Arrays outputs() const;

  /// Each output of an epoch's first `steps` steps, joined along its first axis. Scalars are stacked.
  std::vector<ArraySpec> joined_specs(std::int64_t steps) const;
  /// Has each step also write its outputs to their place in such arrays, in host memory.
  void join_outputs_into(std::vector<void*> destinations);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace stoker
