#include "backends/gpu/loop.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "backends/gpu/backend.h"
#include "runtime/environment.h"
#include "runtime/profile.h"

namespace stoker::gpu {
namespace {

const runtime::Site kLoop{runtime::Activity::Compute, "the step loop"};

using Clock = std::chrono::steady_clock;

constexpr std::size_t kKeptBytes = 16 << 20;
constexpr std::int64_t kStepsBeforeRecording = 4;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

const Checks& checks_of(const runtime::Executable& executable) {
  return static_cast<const Executable&>(executable).checks();
}

Task keep_output_task(const runtime::KeptOutput& output, int binding, const Storage& counter) {
  const auto bytes = static_cast<std::int64_t>(output.bytes);
  const std::int64_t word = std::gcd(bytes, 4);
  const std::string type = text("u", 8 * word);
  const Storage from{output.binding, 0, bytes};
  const Storage to{binding, 0, 1};
  Task task{.reads = {from, counter}, .writes = {to}};
  task.cover(bytes / word, text(pointer_to(to, type), "[*", pointer_to(counter, "i64"), " * ", bytes / word,
                                " + i] = ", pointer_to(from, type), "[i];\n"));
  return task;
}

}  // namespace

Loop::Step& Loop::step_for(const runtime::Steps& steps, std::int64_t batch) {
  const bool is_full = reader_.share_of(batch).rows == reader_.batch_size();
  Step& step = steps_[is_full ? 0 : 1];
  if (step.sequence && step.executable == steps.executable && step.kept_outputs == steps.kept.size())
    return step;
  step = {steps.executable, steps.kept.size()};

  std::size_t kept_bytes = 0;
  for (const runtime::KeptOutput& output : steps.kept) kept_bytes += output.bytes;
  const std::size_t budget = std::min(kKeptBytes, backend_.memory().stats().limit / 16);
  step.longest_round =
      !is_full ? 1
      : kept_bytes == 0
          ? reader_.batches()
          : std::clamp<std::int64_t>(static_cast<std::int64_t>(budget / kept_bytes), 1, reader_.batches());
  for (const runtime::KeptOutput& output : steps.kept)
    step.kept.push_back(backend_.allocate(output.bytes * step.longest_round));
  if (!feed_) feed_.emplace(backend_, reader_);

  const auto& executable = static_cast<const Executable&>(*steps.executable);
  int binding = static_cast<int>(steps.bindings.size());
  const Storage counter = DeviceFeed::counter(binding);
  std::vector<Task> tasks = feed_->gather_tasks(batch, binding);
  tasks.insert(tasks.end(), executable.tasks().begin(), executable.tasks().end());
  binding += static_cast<int>(feed_->bindings().size());
  for (const runtime::KeptOutput& output : steps.kept) {
    if (output.bytes > 0) tasks.push_back(keep_output_task(output, binding, counter));
    ++binding;
  }
  Task& count = tasks.emplace_back(Task{.writes = {counter}});
  count.cover(1,
              text(unless_failed(executable.checks(), count), "*", pointer_to(counter, "i64"), " += 1;\n"));
  step.sequence.emplace(tasks, backend_);
  if (!step.sequence->never_waits()) {
    runtime::warn(
        text("this step has control flow or a host call (while_loop, cond, linear algebra, a CPU kernel), "
             "which the host steers. ",
             backend_.info().name,
             " therefore waits for the host at every step, and a small model may train faster on the device "
             "'cpu'."));
  }
  return step;
}

void Loop::queue_group(Step& step, const std::vector<void*>& bindings, std::int64_t count) {
  Driver& driver = backend_.driver();
  const Sequence& sequence = *step.sequence;
  const auto check = [&] { checks_of(*step.executable).rethrow(driver, bindings); };
  const auto queue_each = [&](std::span<const Sequence::Stretch> recorded) {
    for (std::int64_t i = 0; i < count; ++i) sequence.queue(bindings, check, recorded);
  };
  Recordings& made = step.recordings;
  if (made.bindings != bindings) made = {bindings};
  const std::int64_t earlier = std::exchange(made.steps, made.steps + count);

  // A profile times each launch of such a step.
  if (runtime::is_profiling() && (count == 1 || !sequence.can_be_recorded())) return queue_each({});
  if (sequence.can_be_recorded() && count == feed_->group_steps() && count > 1) {
    if (!made.group) made.group = driver.record([&] { queue_each({}); });
    return made.group ? made.group->replay() : queue_each({});
  }
  // Recording costs as much as queueing several steps, so single ones must first show that their arrays stay.
  if (!made.stretches && (count > 1 || earlier >= kStepsBeforeRecording))
    made.stretches = sequence.record_stretches(bindings);
  made.stretches ? queue_each(*made.stretches) : queue_each({});
}

void Loop::run_round(Step& step, const runtime::Steps& steps, std::int64_t& position, std::int64_t count) {
  Driver& driver = backend_.driver();
  const Checks& checks = checks_of(*step.executable);
  std::vector<void*> bindings(steps.bindings.begin(), steps.bindings.end());
  for (void* address : feed_->bindings()) bindings.push_back(address);
  for (const auto& buffer : step.kept) bindings.push_back(buffer->address());

  feed_->begin(steps.epoch, position);
  checks.reset(driver, bindings);
  try {
    for (std::int64_t queued = 0; queued < count; queued += feed_->group_steps()) {
      const std::int64_t group = std::min(feed_->group_steps(), count - queued);
      feed_->feed_group(group, [&] {
        const auto queue = [&] { queue_group(step, bindings, group); };
        const bool is_timed_whole = count > 1 && step.sequence->can_be_recorded();
        is_timed_whole ? backend_.own_stream()->stopwatch().time_steps(step.sequence->times(), group, queue)
                       : queue();
      });
    }
    if (count > 1) driver.mark(Queue::Compute)->wait();  // leaves the core to others meanwhile
    checks.all.empty() ? driver.finish(Queue::Compute) : checks.rethrow(driver, bindings);
  } catch (const runtime::IndexCheckError&) {
    position += feed_->read_counter();
    throw;
  }
  for (std::size_t i = 0; i < steps.kept.size(); ++i) {
    const runtime::KeptOutput& output = steps.kept[i];
    driver.read(output.destination + position * output.stride, {step.kept[i]->address()},
                count * output.bytes);
  }
  position += count;
}

void Loop::run(const runtime::Steps& steps, std::int64_t& position) {
  const runtime::Span span(kLoop);
  Step& step = step_for(steps, position);
  const auto start = Clock::now();
  // A step whose launches are timed one by one.
  if (runtime::is_profiling() && step.seconds > 0 && position + 1 < steps.end)
    run_round(step, steps, position, 1);
  do {
    // The first round is one step, which gives the time of a step and loads what kernels load lazily.
    const double affordable = step.seconds > 0 ? (steps.seconds - seconds_since(start)) / step.seconds : 1;
    const std::int64_t most = std::min(steps.end - position, step.longest_round);
    auto count = static_cast<std::int64_t>(std::clamp(affordable, 1.0, static_cast<double>(most)));
    if (count > feed_->group_steps() && position + count < steps.end) count -= count % feed_->group_steps();
    const auto round_start = Clock::now();
    run_round(step, steps, position, count);
    step.seconds = seconds_since(round_start) / static_cast<double>(count);
    // A last sliver of time is not worth a round.
  } while (position < steps.end && seconds_since(start) < steps.seconds / 2);
}

}  // namespace stoker::gpu
