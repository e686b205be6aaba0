#include "stoker/program.h"

#include <algorithm>

#include "array/embedder.h"
#include "array/replicated_program.h"
#include "array/tape.h"
#include "graph/text.h"
#include "runtime/lru_cache.h"

namespace stoker {

Program::Program(const ArrayFunction& function, const std::vector<ArraySpec>& inputs)
    : state_(std::make_shared<detail::ProgramState>(
          detail::record(function, inputs, detail::TraceKind::Program), inputs)) {}

Program::Program(const ArrayFunction& function, const std::vector<ArraySpec>& inputs,
                 const Replicas& replicas)
    : replicated_(std::make_shared<detail::ReplicatedProgram>(function, inputs, replicas)),
      state_(replicated_->parts()[0]) {}

const std::vector<ArraySpec>& Program::input_specs() const {
  return replicated_ ? replicated_->inputs() : state_->inputs();
}

const std::vector<ArraySpec>& Program::output_specs() const {
  return replicated_ ? replicated_->outputs() : state_->outputs();
}

Program Program::with_last_inputs(const Arrays& last) const {
  const std::vector<ArraySpec>& all = input_specs();
  const auto given = detail::specs_of(last);
  if (given.size() > all.size() || !std::equal(given.rbegin(), given.rend(), all.rbegin()))
    throw ValueError(text("the program was compiled for ", all, ", which do not end with ", given));
  Program program = *this;
  if (replicated_) program.replicated_ = std::make_shared<detail::ReplicatedProgram>(*replicated_, last);
  program.state_ =
      replicated_ ? program.replicated_->parts()[0] : std::make_shared<detail::ProgramState>(state_, last);
  return program;
}

std::string Program::describe() const { return compiler::describe(state_->compiled().plan()); }

ProgramSummary Program::summarize() const { return state_->compiled().summarize(); }

Arrays Program::operator()(const Arrays& inputs) const {
  if (is_tracing())
    throw TraceError(
        "a Program cannot run inside a trace. Call its function instead, or use compile(), which nests.");
  if (const auto given = detail::specs_of(inputs); given != input_specs()) {
    throw ValueError(text("the program was compiled for ", input_specs(), " but was given ", given,
                          ". Use compile() for inputs that vary."));
  }
  if (replicated_) return (*replicated_)(inputs);
  Arrays outputs = detail::allocate_arrays(state_->backend(), output_specs());
  const detail::LongWork work;
  detail::BoundProgram(*state_, inputs, outputs).run(outputs);
  return outputs;
}

ArrayFunction compile(ArrayFunction function) {
  constexpr std::size_t kCachedPrograms = 32;
  return [function = std::move(function),
          programs = std::make_shared<LruCache<Program>>(kCachedPrograms)](const Arrays& inputs) {
    if (is_tracing() || detail::Tape::is_on()) return function(inputs);
    const DeviceScope scope(detail::backend_for(inputs));
    const auto specs = detail::specs_of(inputs);
    return (*programs->find_or_make(text(specs, current_device()),
                                    [&] { return std::make_shared<Program>(function, specs); }))(inputs);
  };
}

}  // namespace stoker
