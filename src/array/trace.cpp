#include "array/trace.h"

#include <array>
#include <atomic>
#include <utility>

#include "array/embedder.h"
#include "array/tape.h"
#include "backends/registry.h"
#include "graph/text.h"
#include "runtime/profile.h"

namespace stoker::detail {
namespace {

const runtime::Site kTracing{runtime::Activity::Compile, "tracing"};

thread_local Trace* innermost = nullptr;
std::atomic<TraceId> traces_begun{0};

}  // namespace

PauseTracing::PauseTracing() : paused_(std::exchange(innermost, nullptr)) {}

PauseTracing::~PauseTracing() { innermost = paused_; }

Trace* Trace::current() { return innermost; }

Trace::Trace(TraceKind kind) : kind_(kind), id_(++traces_begun), parent_(std::exchange(innermost, this)) {}

Trace::~Trace() { innermost = parent_; }

ir::Graph& Trace::graph() {
  auto& known = recording_.graph.current_origin;
  if (embedder().current_origin != nullptr && makes_program()) {
    ir::Origin origin = embedder().current_origin();
    if (!known || *known != origin) known = std::make_shared<const ir::Origin>(std::move(origin));
  }
  return recording_.graph;
}

bool Trace::can_see(TraceId trace) const {
  return trace == id_ || (kind_ != TraceKind::Program && parent_ != nullptr && parent_->can_see(trace));
}

ir::Value Trace::resolve(const Array& array) {
  const ArrayState& state = ArrayState::of(array);
  if (state.trace == id_) return {&recording_.graph, state.node};
  if (array.is_traced() && !can_see(state.trace)) {
    throw TraceError(text("a traced ", array.spec(),
                          " array was used outside the function that made it. Return it from that function, "
                          "or keep it in a variable."));
  }
  if (!array.is_traced() && array.size() == 1 && !Tape::follows(array) && !can_see(state.trace)) {
    std::array<std::int64_t, 2> bits{};
    array.copy_to(bits.data(), array.dtype());
    return ir::constant_from_bits(recording_.graph, array.spec(), bits.data());
  }
  return {&recording_.graph, entry_for(&state, array.spec(), array).value};
}

Array Trace::wrap(ir::Value value) const {
  return ArrayState::wrap({value.spec(), &runtime::current_backend(), nullptr, id_, value.id});
}

Trace::Entry& Trace::entry_for(const void* identity, const ArraySpec& spec, Capture capture) {
  if (const auto known = entries_.find(identity); known != entries_.end()) return known->second;
  const Entry entry{static_cast<int>(recording_.captures.size()), ir::parameter(recording_.graph, spec).id};
  recording_.captures.push_back(std::move(capture));
  return entries_.emplace(identity, entry).first->second;
}

Trace::Entry& Trace::entry_for(const Variable& variable) {
  return entry_for(&VariableState::of(variable), variable.spec(), variable);
}

bool Trace::records(const Variable& variable) const {
  return makes_program() || entries_.contains(&VariableState::of(variable));
}

ir::Value Trace::read(const Variable& variable) { return {&recording_.graph, entry_for(variable).value}; }

void Trace::write(const Variable& variable, ir::Value value) {
  Entry& entry = entry_for(variable);
  if (!std::exchange(entry.is_written, true)) recording_.written.push_back(entry.capture);
  entry.value = value.id;
}

ir::Value Trace::isolate(const Variable& variable) {
  const ir::Value isolated = ir::unary(ir::Op::Copy, read(variable));
  entry_for(variable).value = isolated.id;
  return isolated;
}

Recording Trace::finish(const Arrays& outputs) {
  for (const Array& output : outputs) recording_.graph.outputs.push_back(resolve(output).id);
  for (const int capture : recording_.written)
    recording_.graph.outputs.push_back(read(std::get<Variable>(recording_.captures[capture])).id);
  return std::move(recording_);
}

Recording record(const ArrayFunction& function, const std::vector<ArraySpec>& arguments, TraceKind kind) {
  const runtime::Span span(kTracing);
  Trace trace(kind);
  Arrays traced;
  for (const ArraySpec& spec : arguments) traced.push_back(trace.wrap(ir::parameter(trace.graph(), spec)));
  return trace.finish(function(traced));
}

Array compute_constant(FunctionRef<Array()> function) {
  const PauseTracing pause;
  const Trace constants(TraceKind::Constants);
  return function();
}

std::vector<ArraySpec> specs_of(const Arrays& arrays) {
  std::vector<ArraySpec> specs;
  for (const Array& array : arrays) specs.push_back(array.spec());
  return specs;
}

std::optional<double> added_constant(const Array& sum, const Array& term) {
  Trace* trace = Trace::current();
  if (trace == nullptr || !sum.is_traced() || !term.is_traced()) return std::nullopt;
  const ir::NodeId known = trace->resolve(term).id;
  const ir::Value total = trace->resolve(sum);
  const ir::Node& node = (*total.graph)[total.id];
  if (node.op != ir::Op::Add || (node.inputs[0] != known && node.inputs[1] != known)) return std::nullopt;
  return ir::uniform_value({total.graph, node.inputs[node.inputs[0] == known ? 1 : 0]});
}

}  // namespace stoker::detail

void stoker::prefer_tf32() {
  if (detail::Trace* trace = detail::Trace::current()) trace->prefer_tf32();
}

bool stoker::is_tracing() {
  const detail::Trace* trace = detail::Trace::current();
  return trace != nullptr && trace->kind() != detail::TraceKind::Constants;
}
