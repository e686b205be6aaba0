#include "array/program_state.h"

#include <algorithm>

#include "backends/registry.h"
#include "compile/blocking.h"
#include "compile/compile.h"
#include "compile/costs.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "runtime/environment.h"
#include "runtime/profile.h"

namespace stoker::detail {
namespace {

const runtime::Site kCompiling{runtime::Activity::Compile, "compiling"};

/// A block's kernels stand for all the `blocks`.
void summarize_kernels(const compiler::Plan& plan, std::int64_t blocks, ProgramSummary& summary) {
  for (const compiler::Kernel& kernel : plan.kernels) {
    if (kernel.node && kernel.node->label == compiler::kBlocksOfRows) {
      summarize_kernels(kernel.regions[0], kernel.node->get(ir::attr::length), summary);
      continue;
    }
    const auto runs = static_cast<double>(blocks);
    KernelSummary& line =
        summary.kernels.emplace_back(KernelSummary{.operations = compiler::describe_operations(kernel),
                                                   .flops = runs * compiler::flops_of(kernel),
                                                   .bytes = runs * compiler::bytes_of(kernel, plan)});
    for (const compiler::View& view : kernel.writes()) line.results.push_back(view.spec);
    for (const ir::Origin& origin : kernel.origins) {
      const std::string layer = origin.layer + (origin.backward ? " (backward)" : "");
      if (!origin.layer.empty() && std::ranges::count(line.layers, layer) == 0) line.layers.push_back(layer);
    }
  }
}

}  // namespace

const compiler::DebugOptions& debug_options() {
  // Never destroyed: other threads may compile while the process exits.
  static const auto* options = new compiler::DebugOptions{runtime::environment_flag("STOKER_VERIFY"),
                                                          runtime::environment("STOKER_DUMP").value_or("")};
  return *options;
}

compiler::Options options_for(const runtime::Backend& backend, std::size_t inputs, bool prefers_tf32) {
  return {.claims = [&](const ir::Node& node, const ir::Specs& specs) { return backend.claims(node, specs); },
          .multiplies = [&](DType narrow) { return backend.multiplies(narrow); },
          .narrow_elements = backend.narrow_elements(),
          .abilities = backend.abilities(),
          .inputs = inputs,
          .allows_tf32 = runtime::tf32_setting().value_or(prefers_tf32),
          .debug = debug_options()};
}

compiler::Plan compile_for(const runtime::Backend& backend, const ir::Graph& graph,
                           const std::vector<int>& updated, std::size_t inputs, bool prefers_tf32) {
  const runtime::Span span(kCompiling);
  return compiler::compile(graph, updated, options_for(backend, inputs, prefers_tf32));
}

Arrays allocate_arrays(runtime::Backend& backend, const std::vector<ArraySpec>& specs) {
  Arrays arrays;
  for (const ArraySpec& spec : specs)
    arrays.push_back(ArrayState::wrap({spec, &backend, backend.allocate(spec.bytes())}));
  return arrays;
}

void attach_pending_checks(const Arrays& outputs, std::span<const std::shared_ptr<runtime::Buffer>> sources,
                           const std::shared_ptr<runtime::PendingCheck>& check) {
  for (const Array& output : outputs) {
    runtime::Buffer& buffer = *buffer_of(output);
    for (const auto& source : sources) buffer.inherit_pending_checks(*source);
    if (check) buffer.pending_checks.push_back(check);
  }
}

ProgramState::ProgramState(Recording recording, std::vector<ArraySpec> inputs)
    : backend_(&runtime::current_backend()),
      inputs_(std::move(inputs)),
      captures_(std::move(recording.captures)) {
  for (std::size_t i = 0; i < recording.own_outputs(); ++i)
    outputs_.push_back(recording.graph[recording.graph.outputs[i]].spec);
  const int first_capture = static_cast<int>(inputs_.size());
  std::vector<bool> is_written(captures_.size());
  for (const int capture : recording.written) {
    updated_.push_back(first_capture + capture);
    is_written[capture] = true;
  }
  for (int i = 0; i < std::ssize(captures_); ++i) {
    if (const auto* variable = std::get_if<Variable>(&captures_[i]))
      variables_.push_back({&VariableState::of(*variable), first_capture + i, is_written[i]});
  }
  for (Capture& capture : captures_) {
    if (auto* array = std::get_if<Array>(&capture)) {
      *array = moved_to(*backend_, *array);
      buffer_of(*array)->require_valid();
    }
  }
  std::ranges::sort(variables_, {}, &BoundVariable::variable);
  graph_ = std::move(recording.graph);
  prefers_tf32_ = recording.prefers_tf32;
  plan_ = compile_for(*backend_, graph_, updated_, inputs_.size(), prefers_tf32_);
}

ProgramState::ProgramState(const std::shared_ptr<ProgramState>& other, const Arrays& last_inputs)
    : backend_(other->backend_),
      inputs_(other->inputs_.begin(), other->inputs_.end() - std::ssize(last_inputs)),
      outputs_(other->outputs_),
      compiled_(other->compiled_ ? other->compiled_ : other),
      last_inputs_(joined(last_inputs, other->last_inputs_)) {
  for (Array& input : last_inputs_) input = moved_to(*backend_, input);
}

ProgramState::Loaded ProgramState::borrow() {
  const std::scoped_lock lock(mutex_);
  if (const std::uint64_t version = runtime::settings_version(); loaded_.settings_version != version) {
    const runtime::Span span(kCompiling);
    // Any plan of the graph has the same bindings.
    loaded_ = {version,
               version == planned_version_
                   ? backend_->load(plan_)
                   : backend_->load(compile_for(*backend_, graph_, updated_, inputs_.size(), prefers_tf32_))};
  }
  Loaded borrowed{loaded_.settings_version, loaded_.executable, std::move(loaded_.workspace)};
  if (!borrowed.workspace.buffer)
    borrowed.workspace = take_workspace(*backend_, borrowed.executable->workspace_bytes());
  return borrowed;
}

void ProgramState::give_back(Loaded loaded) {
  if (backend_->memory().keeps_freed_blocks()) return;
  const std::scoped_lock lock(mutex_);
  if (loaded.executable != loaded_.executable) return;
  if (loaded.workspace.bytes < kSmallestSharedWorkspace) {
    loaded_.workspace = std::move(loaded.workspace);
  } else {
    keep_workspace(*backend_, std::move(loaded.workspace));
  }
}

ProgramState::~ProgramState() {
  if (loaded_.executable) drop_workspaces(*backend_, loaded_.executable->workspace_bytes());
}

bool ProgramState::writes_variables() const {
  return std::ranges::any_of(variables_, &BoundVariable::is_written);
}

ProgramSummary ProgramState::summarize() {
  const auto executable = backend_->load(plan_);
  ProgramSummary summary{.device = backend_->info().name,
                         .workspace_bytes = executable->workspace_bytes(),
                         .source = executable->source()};
  for (const BoundVariable& bound : variables_) summary.variable_bytes += bound.variable->spec.bytes();
  summarize_kernels(plan_, 1, summary);
  return summary;
}

BoundProgram::BoundProgram(ProgramState& program, const Arrays& inputs, const Arrays& outputs)
    : program_(program.compiled()), loaded_(program_.borrow()) {
  bindings_.reserve(program_.plan_.arena_binding + 1);
  runtime::Backend& backend = program_.backend();
  const auto bind_input = [&](const Array& input) {
    const runtime::Buffer& buffer = *snapshots_.emplace_back(buffer_on(backend, input));
    if (!buffer.pending_checks.empty() && program_.writes_variables()) buffer.require_valid();
    bindings_.push_back(backend.bind(buffer, false));
  };
  std::ranges::for_each(inputs, bind_input);
  std::ranges::for_each(program.last_inputs_, bind_input);
  for (const Capture& capture : program_.captures_) {
    const auto* array = std::get_if<Array>(&capture);
    bindings_.push_back(array != nullptr ? backend.bind(*buffer_of(*array), false) : nullptr);
  }
  for (const Array& output : outputs) bindings_.push_back(backend.bind(*buffer_of(output), true));
  bindings_.push_back(loaded_.workspace.buffer->address());

  locks_.reserve(program_.variables_.size());
  for (const auto& [variable, binding, is_written] : program_.variables_) {
    locks_.push_back(variable->lock());
    const bool moves = variable->backend != &program_.backend();
    if (variable->is_lent()) {
      if (moves)
        throw ValueError(text("a variable on ", variable->backend->info().name, " cannot move to ",
                              program_.backend().info().name,
                              " while another library holds its memory. Delete that view first."));
      if (!std::exchange(has_lent_variables_, true)) program_.backend().synchronize_with_others();
    } else if (moves || is_written) {
      variable->own_buffer_on(program_.backend());
    }
    if (is_written) ++variable->version;
    // Also keeps the buffer alive if a host call assigns the variable meanwhile.
    snapshots_.push_back(variable->buffer);
    bindings_[binding] = backend.bind(*variable->buffer, is_written);
  }
  // Released only now, so that what is read comes from between two steps of any other thread.
  for (std::size_t i = 0; i < locks_.size(); ++i) {
    if (!program_.variables_[i].is_written) locks_[i].unlock();
  }
}

void BoundProgram::run(const Arrays& outputs) const {
  if (program_.writes_variables()) return executable()->run(bindings_);
  attach_pending_checks(outputs, snapshots_, executable()->queue(bindings_));
}

BoundProgram::~BoundProgram() {
  try {
    if (has_lent_variables_) program_.backend().synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next use of a failed device reports it
  }
  snapshots_.clear();
  program_.give_back(std::move(loaded_));
}

}  // namespace stoker::detail
