// Many steps with no copy, allocation or wait between them.
//
// Steps are queued in rounds, each as long as the time that is left. Within a round, a group of
// steps is one replay of a recording, and any other step is one of its own. The host looks at the device only
// when a round ends.
//
// A replica's sums stay out of its recordings, so its step is a replay from each sum to the next. Inside a
// graph, NCCL may deadlock with several cards in one process, and needs every rank to record at the same
// step.
#pragma once

#include "backends/gpu/device_feed.h"
#include "backends/gpu/executable.h"
#include "runtime/loop.h"

namespace stoker::gpu {

class Loop final : public runtime::Loop {
 public:
  Loop(Backend& backend, runtime::BatchReader& reader) : backend_(backend), reader_(reader) {}

  void run(const runtime::Steps& steps, std::int64_t& position) override;

 private:
  /// What has been recorded for one set of arrays.
  struct Recordings {
    std::vector<void*> bindings;
    std::int64_t steps = 0;  // queued on them so far
    std::unique_ptr<Recording> group;
    std::optional<std::vector<Sequence::Stretch>> stretches;  // of a single step
  };

  /// A plan with the feed's tasks before it, and the loop's own after.
  struct Step {
    std::shared_ptr<const runtime::Executable> executable;
    std::size_t kept_outputs = 0;
    std::optional<Sequence> sequence;
    std::int64_t longest_round = 0;
    std::vector<std::shared_ptr<runtime::Buffer>> kept;  // each output, for every step of a round
    double seconds = 0;                                  // as last measured
    Recordings recordings;
  };

  Step& step_for(const runtime::Steps& steps, std::int64_t batch);
  void run_round(Step& step, const runtime::Steps& steps, std::int64_t& position, std::int64_t count);
  void queue_group(Step& step, const std::vector<void*>& bindings, std::int64_t count);

  Backend& backend_;
  runtime::BatchReader& reader_;
  std::optional<DeviceFeed> feed_;  // made last, so that the model has its memory first
  std::array<Step, 2> steps_;       // for a full batch and a ragged one
};

}  // namespace stoker::gpu
