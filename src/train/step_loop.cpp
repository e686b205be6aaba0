#include "stoker/step_loop.h"

#include <algorithm>
#include <chrono>
#include <deque>

#include "array/embedder.h"
#include "array/replicated_program.h"
#include "backends/registry.h"
#include "graph/shapes.h"
#include "graph/text.h"

namespace stoker {
namespace {

using Clock = std::chrono::steady_clock;

/// A program, or a replica's part of one, with the arrays that its batches and outputs pass through.
struct Part {
  detail::ProgramState* program;
  Arrays batch = detail::allocate_arrays(program->backend(), program->inputs());
  Arrays outputs = detail::allocate_arrays(program->backend(), program->outputs());
};

struct Step {
  Program program;
  detail::ReplicatedProgram* replicated = detail::ReplicatedProgram::of(program);
  std::vector<Part> parts;

  Step(const StepLoop::Compiler& compiler, const std::vector<ArraySpec>& specs) : program(compiler(specs)) {
    if (program.input_specs() != specs)
      throw ValueError(
          text("the step was compiled for ", program.input_specs(), " but the feed gives ", specs));
    if (replicated == nullptr) {
      parts.push_back({&detail::ProgramState::of(program)});
      return;
    }
    for (const auto& part : replicated->parts()) parts.push_back({part.get()});
  }

  std::span<const Array> outputs() const {
    return std::span(parts[0].outputs).last(program.output_specs().size());
  }

  std::vector<runtime::Backend*> devices() const {
    std::vector<runtime::Backend*> backends;
    for (const Part& part : parts) backends.push_back(&part.program->backend());
    return backends;
  }
};

/// What takes one device through the feed.
struct DeviceLoop {
  runtime::BatchReader reader;
  std::unique_ptr<runtime::Loop> loop;

  DeviceLoop(const Feed& feed, const compiler::Share& share, runtime::Backend& device)
      : reader(feed, share.part, share.parts), loop(device.make_loop(reader)) {}
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

ArraySpec with_rows(const ArraySpec& spec) {
  return {spec.dtype, spec.shape.empty() ? Shape{1} : spec.shape};
}

}  // namespace

class StepLoop::State {
 public:
  State(Feed feed, const Compiler& compiler) : reader(feed), full(compiler, reader.specs_of(0)) {
    const std::int64_t last = reader.batches() - 1;
    if (reader.rows_in(last) != reader.rows_in(0)) ragged.emplace(compiler, reader.specs_of(last));
    if (ragged && ragged->devices() != full.devices())
      throw ValueError("the step was compiled for two devices. Compile it in one device scope.");
    if (full.replicated != nullptr) {
      feed.seed = full.replicated->agreed_seed(feed.seed);
      reader = runtime::BatchReader(feed);
    }
    for (int i = 0; i < std::ssize(full.parts); ++i)
      device_loops.emplace_back(feed,
                                full.replicated != nullptr ? full.replicated->share_of(i) : compiler::Share{},
                                *full.devices()[i]);
  }

  std::int64_t full_batches() const { return reader.batches() - (ragged ? 1 : 0); }

  /// Runs `step` until `position` reaches `end` or `seconds` have passed.
  void run(const Step& step, std::int64_t end, double seconds) {
    latest = nullptr;
    try {
      step.replicated != nullptr ? run_replicas(step, end, seconds)
                                 : run_part(step, 0, end, seconds, position);
    } catch (const runtime::IndexCheckError& error) {
      rethrow_in_data_row(error);
    }
    latest = &step;
  }

  void seek_next() {
    if (position == reader.batches()) throw ValueError("the epoch has no step left. Start another first.");
    reader.seek(epoch, position);
  }

  [[noreturn]] void rethrow_in_data_row(const runtime::IndexCheckError& error) {
    reader.seek(epoch, position);
    if (error.rows() != std::ssize(reader.rows())) throw error;
    const Feed& feed = reader.feed();
    const std::int64_t sample = reader.rows()[error.row()];
    const bool picks_rows = std::ranges::all_of(feed.columns, [](const Column& column) {
      return column.window && !column.window->length && column.window->offset == 0;
    });
    throw error.in_data_row(feed.first_row + (picks_rows ? feed.starts[sample] : sample));
  }

  runtime::BatchReader reader;  // of whole batches
  Step full;
  std::optional<Step> ragged;
  std::deque<DeviceLoop> device_loops;
  const Step* latest = nullptr;
  std::uint64_t epoch = 0;
  std::int64_t position = 0;
  std::vector<void*> destinations;

 private:
  void run_part(const Step& step, int number, std::int64_t end, double seconds, std::int64_t& reached) {
    const Part& part = step.parts[number];
    const detail::BoundProgram bound(*part.program, part.batch, part.outputs);
    std::vector<runtime::KeptOutput> kept;
    for (std::size_t i = 0; number == 0 && i < destinations.size(); ++i) {
      const auto binding = static_cast<int>(bound.bindings().size() - 1 - destinations.size() + i);
      kept.push_back({binding, step.outputs()[i].spec().bytes(), static_cast<std::byte*>(destinations[i]),
                      full.outputs()[i].spec().bytes()});
    }
    device_loops[number].loop->run({bound.executable(), bound.bindings(), kept, epoch, end, seconds},
                                   reached);
  }

  /// The replicas must take the same number of steps, so that is settled before each run.
  void run_replicas(const Step& step, std::int64_t end, double seconds) {
    const auto start = Clock::now();
    do {
      const std::int64_t first = position;
      std::vector<std::int64_t> reached(device_loops.size(), first);
      const std::string place = text(reader.row_count(), " ", epoch, " ", first);
      try {
        position += step.replicated->run(
            end - first, seconds - seconds_since(start), place, [&](int replica, std::int64_t steps) {
              run_part(step, replica, first + steps, std::numeric_limits<double>::infinity(),
                       reached[replica]);
            });
      } catch (const std::exception&) {
        position = std::ranges::max(reached);
        throw;
      }
    } while (position < end && seconds_since(start) < seconds / 2);
    if (&step == &full && step.replicated->is_due_for_comparison(position == full_batches()))
      step.replicated->compare_with_one_device(reader.feed());
  }
};

StepLoop::StepLoop(const Feed& feed, const Compiler& compiler)
    : state_(std::make_unique<State>(feed, compiler)) {}

StepLoop::StepLoop(const Feed& feed, const ArrayFunction& step)
    : StepLoop(feed, Compiler([&](const std::vector<ArraySpec>& batch) { return Program(step, batch); })) {}

StepLoop::StepLoop(StepLoop&&) noexcept = default;
StepLoop& StepLoop::operator=(StepLoop&&) noexcept = default;
StepLoop::~StepLoop() = default;

std::int64_t StepLoop::steps_per_epoch() const { return state_->reader.batches(); }

std::int64_t StepLoop::position() const { return state_->position; }

void StepLoop::start_epoch(std::uint64_t epoch, std::int64_t position) {
  if (position < 0 || position > steps_per_epoch())
    throw ValueError(text("the position is ", position, ", but an epoch has ", steps_per_epoch(), " steps"));
  state_->epoch = epoch;
  state_->position = position;
}

std::int64_t StepLoop::run(std::int64_t steps, double seconds) {
  if (is_tracing())
    throw TraceError("a step loop cannot run inside a trace. Call the step's function instead.");
  const std::int64_t first = position();
  const std::int64_t end = first + std::min(steps, steps_per_epoch() - first);
  const std::int64_t end_of_full = std::min(end, state_->full_batches());
  const detail::LongWork work;
  const auto start = Clock::now();
  if (first < end_of_full) state_->run(state_->full, end_of_full, seconds);
  const bool has_time = position() == first || seconds_since(start) < seconds;
  if (has_time && position() >= end_of_full && position() < end) state_->run(*state_->ragged, end, seconds);
  return position() - first;
}

std::vector<ArraySpec> StepLoop::next_specs() const { return state_->reader.specs_of(position()); }

std::vector<std::int64_t> StepLoop::next_samples() {
  state_->seek_next();
  return {state_->reader.rows().begin(), state_->reader.rows().end()};
}

Arrays StepLoop::next_batch() {
  state_->seek_next();
  Arrays batch = detail::allocate_arrays(runtime::host_backend(), next_specs());
  std::vector<void*> places;
  for (const Array& column : batch) places.push_back(detail::buffer_of(column)->address());
  state_->reader.read(places, 0, 1);
  for (Array& column : batch) column = detail::moved_to(*state_->full.devices()[0], column);
  return batch;
}

Arrays StepLoop::run_instead(const ArrayFunction& other) {
  State& state = *state_;
  const Arrays batch = next_batch();
  state.latest = nullptr;
  try {
    Arrays outputs = other(batch);
    ++state.position;
    return outputs;
  } catch (const runtime::IndexCheckError& error) {
    state.rethrow_in_data_row(error);
  }
}

Arrays StepLoop::outputs() const {
  Arrays copies;
  if (state_->latest == nullptr) return copies;
  for (const Array& output : state_->latest->outputs()) {
    detail::ArrayState state = detail::ArrayState::of(output);
    state.buffer = detail::copy_buffer(*state.backend, *state.backend, *state.buffer, state.spec.bytes());
    copies.push_back(detail::ArrayState::wrap(std::move(state)));
  }
  return copies;
}

std::vector<ArraySpec> StepLoop::joined_specs(std::int64_t steps) const {
  const std::vector<ArraySpec>& of_full = state_->full.program.output_specs();
  const bool has_ragged = state_->ragged && steps >= steps_per_epoch();
  const std::vector<ArraySpec>& of_last = state_->ragged ? state_->ragged->program.output_specs() : of_full;
  std::vector<ArraySpec> joined;
  for (std::size_t i = 0; i < of_full.size(); ++i) {
    ArraySpec spec = with_rows(of_full[i]);
    ArraySpec last =
        of_last.size() == of_full.size() ? with_rows(of_last[i]) : ArraySpec{spec.dtype, {0, -1}};
    spec.shape[0] = spec.shape[0] * std::clamp<std::int64_t>(steps, 0, state_->full_batches()) +
                    (has_ragged ? last.shape[0] : 0);
    last.shape[0] = spec.shape[0];
    if (last != spec)
      throw ValueError(text("the outputs of a full batch, ", of_full, ", and of the last batch, ", of_last,
                            ", cannot be joined. Only their first axes may differ."));
    joined.push_back(std::move(spec));
  }
  return joined;
}

void StepLoop::join_outputs_into(std::vector<void*> destinations) {
  if (const std::size_t outputs = joined_specs(steps_per_epoch()).size(); destinations.size() != outputs) {
    throw ValueError(
        text("the step has ", outputs, " outputs, but ", destinations.size(), " destinations were given"));
  }
  state_->destinations = std::move(destinations);
}

}  // namespace stoker
