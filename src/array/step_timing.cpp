#include "array/step_timing.h"

#include <chrono>

#include "array/embedder.h"
#include "array/program_state.h"

namespace stoker::detail {
namespace {

constexpr std::int64_t kMostSteps = 64;
constexpr double kRoundSeconds = 0.02;
constexpr int kRounds = 3;

/// Full batches from the start, so that a GPU does not upload the rest again.
void shorten(Feed& feed) {
  const std::int64_t batches = runtime::BatchReader(feed).row_count() / feed.batch_size;
  if (batches == 0) return;
  const std::int64_t rows = std::min(batches, kMostSteps) * feed.batch_size;
  if (!feed.starts.empty()) feed.starts = feed.starts.first(rows);
  for (Column& column : feed.columns) {
    for (HostView& part : column.parts) part.spec.shape[0] = column.window ? part.spec.shape[0] : rows;
  }
}

double time_rounds(Recording step, const Feed& feed, runtime::Backend& device) {
  for (Capture& capture : step.captures) {
    if (auto* variable = std::get_if<Variable>(&capture)) *variable = Variable(variable->value());
  }
  runtime::BatchReader reader(feed);
  const DeviceScope scope(device);
  ProgramState program(std::move(step), reader.specs_of(0));
  const auto loop = device.make_loop(reader);
  const Arrays outputs = allocate_arrays(device, program.outputs());
  const BoundProgram bound(program, allocate_arrays(device, program.inputs()), outputs);
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < kRounds; ++round) {
    std::int64_t position = 0;
    const auto start = std::chrono::steady_clock::now();
    loop->run({bound.executable(), bound.bindings(), {}, 0, reader.batches(), kRoundSeconds}, position);
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
                              static_cast<double>(position));
  }
  return best;
}

}  // namespace

std::optional<double> seconds_a_step(Recording step, Feed feed, runtime::Backend& device) {
  const LongWork work;
  shorten(feed);
  try {
    return time_rounds(std::move(step), feed, device);
  } catch (const OutOfMemoryError&) {
    return std::nullopt;
  } catch (const OutOfRangeError&) {  // the run itself reports it, when it gets there
    return std::nullopt;
  }
}

}  // namespace stoker::detail
