#include "stoker/program.h"

#include "array/embedder.h"
#include "array/program_state.h"
#include "array/tape.h"
#include "graph/text.h"
#include "runtime/lru_cache.h"

namespace stoker {

Program::Program(const ArrayFunction& function, const std::vector<ArraySpec>& inputs)
    : state_(std::make_shared<detail::ProgramState>(
          detail::record(function, inputs, detail::TraceKind::Program), inputs)) {}

const std::vector<ArraySpec>& Program::input_specs() const { return state_->inputs(); }

const std::vector<ArraySpec>& Program::output_specs() const { return state_->outputs(); }

std::string Program::describe() const { return compiler::describe(state_->plan()); }

ProgramSummary Program::summarize() const { return state_->summarize(); }

Arrays Program::operator()(const Arrays& inputs) const {
  if (is_tracing())
    throw TraceError(
        "a Program cannot run inside a trace. Call its function instead, or use compile(), which nests.");
  if (const auto given = detail::specs_of(inputs); given != input_specs()) {
    throw ValueError(text("the program was compiled for ", input_specs(), " but was given ", given,
                          ". Use compile() for inputs that vary."));
  }
  Arrays outputs;
  for (const ArraySpec& spec : output_specs())
    outputs.push_back(detail::allocate_array(state_->backend(), spec));
  const detail::LongWork work;
  const detail::BoundProgram bound(*state_, inputs, outputs);
  bound.executable()->run(bound.bindings());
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
