#include "backends/cpu/loop.h"

#include <chrono>
#include <cstring>

#include "backends/cpu/executable.h"

namespace stoker::cpu {

void Loop::run(const runtime::Steps& steps, std::int64_t& position) {
  static const runtime::Site kBetween{runtime::Activity::Compute, "the step loop"};
  const runtime::Span span(kBetween);
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  const auto& executable = static_cast<const Executable&>(*steps.executable);
  std::int64_t sought = -1;
  const auto read_batch = [&](int part, int parts) {
    reader_.read(steps.bindings, part, parts);
    if (parts > 1 || position + 1 == steps.end) return;
    reader_.seek(steps.epoch, sought = position + 1);
    reader_.prefetch();
  };
  do {
    if (sought != position) reader_.seek(steps.epoch, position);
    executable.run_after(read_batch, steps.bindings);
    for (const runtime::KeptOutput& output : steps.kept)
      std::memcpy(output.destination + position * output.stride, steps.bindings[output.binding],
                  output.bytes);
  } while (++position < steps.end &&
           std::chrono::duration<double>(Clock::now() - start).count() < steps.seconds);
}

}  // namespace stoker::cpu
