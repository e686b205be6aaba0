#include "stoker/step_loop.h"

#include <chrono>

#include "array/embedder.h"
#include "array/program_state.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "train/batch_reader.h"

namespace stoker {
namespace {

using Clock = std::chrono::steady_clock;

/// A program with the arrays that its batches and outputs pass through.
struct Step {
  Program program;
  Arrays batch;
  Arrays outputs;
  std::vector<void*> batch_addresses;

  Step(const StepLoop::Compiler& compiler, const std::vector<ArraySpec>& specs) : program(compiler(specs)) {
    if (program.input_specs() != specs)
      throw ValueError(
          text("the step was compiled for ", program.input_specs(), " but the feed gives ", specs));
    runtime::Backend& backend = detail::ProgramState::of(program).backend();
    for (const ArraySpec& spec : specs) {
      batch.push_back(detail::allocate_array(backend, spec));
      batch_addresses.push_back(detail::buffer_of(batch.back())->address());
    }
    for (const ArraySpec& spec : program.output_specs())
      outputs.push_back(detail::allocate_array(backend, spec));
  }
};

ArraySpec with_rows(const ArraySpec& spec) {
  return {spec.dtype, spec.shape.empty() ? Shape{1} : spec.shape};
}

}  // namespace

class StepLoop::State {
 public:
  State(const Feed& feed, const Compiler& compiler)
      : reader(feed), first_row(feed.first_row), full(compiler, reader.specs_of(0)) {
    const std::int64_t last = reader.batches() - 1;
    if (reader.rows_in(last) != reader.rows_in(0)) ragged.emplace(compiler, reader.specs_of(last));
  }

  std::int64_t full_batches() const { return reader.batches() - (ragged ? 1 : 0); }

  /// Runs `step` until `position` reaches `end` or `is_late` says to stop. Returns false in that case.
  bool run_until(const Step& step, std::int64_t end, FunctionRef<bool()> is_late) {
    if (position >= end) return true;
    const detail::BoundProgram bound(detail::ProgramState::of(step.program), step.batch, step.outputs);
    const auto read_batch = [&](int part, int parts) { reader.read(step.batch_addresses, part, parts); };
    while (position < end) {
      reader.seek(epoch, position);
      try {
        bound.run(read_batch);
      } catch (const runtime::IndexCheckError& error) {
        if (error.rows() != std::ssize(reader.rows())) throw;
        throw error.in_data_row(first_row + reader.rows()[error.row()]);
      }
      for (std::size_t i = 0; i < destinations.size(); ++i) {
        step.outputs[i].copy_to(
            static_cast<std::byte*>(destinations[i]) + position * full.outputs[i].spec().bytes(),
            step.outputs[i].dtype());
      }
      latest = &step;
      ++position;
      if (is_late()) return false;
    }
    return true;
  }

  detail::BatchReader reader;
  std::int64_t first_row;
  Step full;
  std::optional<Step> ragged;
  const Step* latest = nullptr;
  std::uint64_t epoch = 0;
  std::int64_t position = 0;
  std::vector<void*> destinations;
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

void StepLoop::start_epoch(std::uint64_t epoch) {
  state_->epoch = epoch;
  state_->position = 0;
}

std::int64_t StepLoop::run(std::int64_t steps, double seconds) {
  if (is_tracing())
    throw TraceError("a step loop cannot run inside a trace. Call the step's function instead.");
  const std::int64_t first = position();
  const std::int64_t end = first + std::min(steps, steps_per_epoch() - first);
  const auto is_late = [seconds, start = Clock::now()] {
    return std::chrono::duration<double>(Clock::now() - start).count() >= seconds;
  };
  const detail::LongWork work;
  if (state_->run_until(state_->full, std::min(end, state_->full_batches()), is_late) && state_->ragged) {
    state_->run_until(*state_->ragged, end, is_late);
  }
  return position() - first;
}

Arrays StepLoop::outputs() const {
  Arrays copies;
  if (state_->latest == nullptr) return copies;
  for (const Array& output : state_->latest->outputs) {
    const auto& [spec, backend, buffer, trace, node] = detail::ArrayState::of(output);
    copies.push_back(
        detail::ArrayState::wrap({spec, backend, detail::copy_buffer(*backend, *buffer, spec.bytes())}));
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
