#include "stoker/step_loop.h"

#include <chrono>

#include "array/embedder.h"
#include "array/program_state.h"
#include "graph/shapes.h"
#include "graph/text.h"

namespace stoker {
namespace {

using Clock = std::chrono::steady_clock;

/// A program with the arrays that its batches and outputs pass through.
struct Step {
  Program program;
  Arrays batch;
  Arrays outputs;

  Step(const StepLoop::Compiler& compiler, const std::vector<ArraySpec>& specs) : program(compiler(specs)) {
    if (program.input_specs() != specs)
      throw ValueError(
          text("the step was compiled for ", program.input_specs(), " but the feed gives ", specs));
    runtime::Backend& backend = detail::ProgramState::of(program).backend();
    for (const ArraySpec& spec : specs) batch.push_back(detail::allocate_array(backend, spec));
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
    runtime::Backend& backend = detail::ProgramState::of(full.program).backend();
    if (ragged && &detail::ProgramState::of(ragged->program).backend() != &backend)
      throw ValueError("the step was compiled for two devices. Compile it in one device scope.");
    loop = backend.make_loop(reader);
  }

  std::int64_t full_batches() const { return reader.batches() - (ragged ? 1 : 0); }

  /// Runs `step` until `position` reaches `end` or `seconds` have passed.
  void run(const Step& step, std::int64_t end, double seconds) {
    const detail::BoundProgram bound(detail::ProgramState::of(step.program), step.batch, step.outputs);
    std::vector<runtime::KeptOutput> kept;
    for (std::size_t i = 0; i < destinations.size(); ++i) {
      const auto binding = static_cast<int>(bound.bindings().size() - 1 - destinations.size() + i);
      kept.push_back({binding, step.outputs[i].spec().bytes(), static_cast<std::byte*>(destinations[i]),
                      full.outputs[i].spec().bytes()});
    }
    latest = nullptr;
    try {
      loop->run({bound.executable(), bound.bindings(), kept, epoch, end, seconds}, position);
    } catch (const runtime::IndexCheckError& error) {
      reader.seek(epoch, position);
      if (error.rows() != std::ssize(reader.rows())) throw;
      throw error.in_data_row(first_row + reader.rows()[error.row()]);
    }
    latest = &step;
  }

  runtime::BatchReader reader;
  std::int64_t first_row;
  Step full;
  std::optional<Step> ragged;
  std::unique_ptr<runtime::Loop> loop;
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
  const std::int64_t end_of_full = std::min(end, state_->full_batches());
  const detail::LongWork work;
  const auto start = Clock::now();
  if (first < end_of_full) state_->run(state_->full, end_of_full, seconds);
  const bool has_time =
      position() == first || std::chrono::duration<double>(Clock::now() - start).count() < seconds;
  if (has_time && position() >= end_of_full && position() < end) state_->run(*state_->ragged, end, seconds);
  return position() - first;
}

Arrays StepLoop::outputs() const {
  Arrays copies;
  if (state_->latest == nullptr) return copies;
  for (const Array& output : state_->latest->outputs) {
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
