#include "array/apply.h"

#include <algorithm>

#include "array/deferring.h"
#include "array/embedder.h"
#include "array/program_state.h"
#include "array/tape.h"
#include "backends/registry.h"
#include "graph/free_sizes.h"
#include "runtime/lru_cache.h"

namespace stoker::detail {
namespace {

constexpr std::size_t kCachedPlans = 2048;
constexpr std::int64_t kLongWorkElements = 1 << 15;

bool has_regions_or_calls(const ir::Graph& graph) {
  return std::ranges::any_of(graph.nodes,
                             [](const ir::Node& node) { return !node.regions.empty() || node.call; });
}

std::int64_t largest_size(const ir::Graph& graph, const std::vector<ir::NodeId>& ids) {
  std::int64_t largest = 0;
  for (const ir::NodeId id : ids) largest = std::max(largest, graph[id].spec.size());
  return largest;
}

/// Inside a trace, arithmetic on known arrays is done at once, so that shapes can be computed with it.
/// What would grow, such as a broadcast, is cheaper left in the graph.
bool is_worth_folding(const ir::Graph& graph) {
  constexpr std::int64_t kAlwaysSmall = 16;
  return !has_regions_or_calls(graph) &&
         largest_size(graph, graph.outputs) <= std::max(kAlwaysSmall, largest_size(graph, graph.parameters));
}

std::shared_ptr<const runtime::Executable> executable_for(const ir::Graph& graph, runtime::Backend& backend) {
  static auto* cache = new LruCache<const runtime::Executable>(kCachedPlans);
  const auto load = [&]() -> std::shared_ptr<const runtime::Executable> {
    return backend.load(compile_for(backend, graph, {}));
  };
  // A cached plan would keep the user's host functions alive.
  if (has_regions_or_calls(graph)) return load();
  return cache->find_or_make(
      ir::structural_key(graph) + std::to_string(runtime::settings_version()) + backend.info().name, load);
}

/// The input whose buffer holds the graph's only output already, or null.
const Array* find_reshaped_input(const ir::Graph& graph, const Arrays& inputs) {
  if (graph.outputs.size() != 1) return nullptr;
  ir::NodeId id = graph.outputs[0];
  while (graph[id].op == ir::Op::Reshape || graph[id].op == ir::Op::StopGradient) id = graph[id].inputs[0];
  return graph[id].op == ir::Op::Parameter
             ? &inputs[std::ranges::find(graph.parameters, id) - graph.parameters.begin()]
             : nullptr;
}

/// Inside a trace it runs on the host, which compiles no kernel for it, and gives portable constants.
Arrays run_now(const ir::Graph& graph, const Arrays& inputs, bool is_folding) {
  const ir::FreeSizes fixed(false);
  if (const Array* same = find_reshaped_input(graph, inputs)) {
    ArrayState state = ArrayState::of(*same);
    state.spec = graph[graph.outputs[0]].spec;
    state.buffer = buffer_of(*same);
    state.deferred = nullptr;
    state.trace = 0;
    return {ArrayState::wrap(std::move(state))};
  }
  runtime::Backend& backend = is_folding ? runtime::host_backend() : backend_for(inputs);
  std::vector<std::shared_ptr<runtime::Buffer>> buffers;
  for (const Array& input : inputs) buffers.push_back(buffer_on(backend, input));
  Arrays outputs;
  for (const ir::NodeId id : graph.outputs) {
    buffers.push_back(backend.allocate(graph[id].spec.bytes()));
    outputs.push_back(ArrayState::wrap(
        {.spec = graph[id].spec, .backend = &backend, .buffer = buffers.back(), .is_portable = is_folding}));
  }
  std::vector<void*> bindings;
  for (const auto& buffer : buffers) bindings.push_back(backend.bind(*buffer, false));
  const auto executable = executable_for(graph, backend);
  const auto workspace = backend.allocate(executable->workspace_bytes());
  bindings.push_back(workspace->address());
  const PauseTracing for_host_calls;
  const LongWork work(has_regions_or_calls(graph) ||
                      largest_size(graph, graph.parameters) + largest_size(graph, graph.outputs) >
                          kLongWorkElements);
  attach_pending_checks(outputs, std::span(buffers).first(inputs.size()), executable->queue(bindings));
  return outputs;
}

Arrays run_or_defer(const ir::Graph& graph, Arrays inputs) {
  if (graph.size() == 2 && inputs.size() == 1 && graph[1].op == ir::Op::Transpose &&
      graph.outputs == std::vector<ir::NodeId>{1} && &backend_for(inputs) == &runtime::host_backend()) {
    if (auto deferred = defer_transpose(inputs[0], graph[1].get(ir::attr::permutation)))
      return {ArrayState::wrap(
          {.spec = graph[1].spec, .backend = &runtime::host_backend(), .deferred = std::move(deferred)})};
  }
  if (std::ranges::none_of(inputs, [](const Array& x) { return ArrayState::of(x).deferred != nullptr; }))
    return run_now(graph, inputs, false);
  ir::Graph whole;
  ir::Values arguments;
  for (Array& input : inputs) {
    const std::shared_ptr<DeferredTranspose> deferred = ArrayState::of(input).deferred;
    const std::optional<Array> source = deferred ? deferred->take_source() : std::nullopt;
    if (source) input = *source;
    const ir::Value given = ir::parameter(whole, input.spec());
    arguments.push_back(source ? ir::transpose(given, deferred->order()) : given);
  }
  whole.outputs = ir::ids_of(ir::inline_graph(whole, graph, arguments));
  return run_now(whole, inputs, false);
}

Arrays record_in(Trace& trace, GraphBuilder build, const Arrays& inputs) {
  ir::Graph& graph = trace.graph();
  ir::Values values;
  for (const Array& input : inputs) values.push_back(trace.resolve(input));
  Arrays outputs;
  for (const ir::Value output : build(graph, values)) outputs.push_back(trace.wrap(output));
  return outputs;
}

/// Arrays whose values Python may read, while the graph keeps how they follow from the sizes.
Arrays known_and_recorded(const Arrays& known, const Arrays& recorded) {
  Arrays both;
  for (const Array& value : known) {
    ArrayState state = ArrayState::of(value);
    state.trace = ArrayState::of(recorded[both.size()]).trace;
    state.node = ArrayState::of(recorded[both.size()]).node;
    both.push_back(ArrayState::wrap(std::move(state)));
  }
  return both;
}

}  // namespace

std::optional<Array> DeferredTranspose::take_source() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(is_taken_, true) ? std::nullopt : source_;
}

const std::shared_ptr<runtime::Buffer>& DeferredTranspose::buffer() {
  std::unique_lock lock(mutex_);
  if (const std::optional<Array> source = source_) {
    lock.unlock();  // the copy lets other Python threads run
    ir::Graph graph;
    graph.outputs = {ir::transpose(ir::parameter(graph, source->spec()), order_).id};
    const Array copy = run_now(graph, {*source}, true)[0];
    lock.lock();
    if (!buffer_) buffer_ = buffer_of(copy);
    source_.reset();
  }
  return buffer_;
}

Arrays apply_graph(GraphBuilder build, const Arrays& inputs) {
  Trace* trace = Trace::current();
  const auto varies = [&](const Array& x) {
    return x.is_traced() || (trace->makes_program() && Tape::follows(x));
  };
  if (trace != nullptr && std::ranges::any_of(inputs, varies)) return record_in(*trace, build, inputs);

  ir::Graph graph;
  ir::Values parameters;
  for (const Array& input : inputs) parameters.push_back(ir::parameter(graph, input.spec()));
  graph.outputs = ir::ids_of(build(graph, parameters));
  if (trace != nullptr && trace->makes_program() && !is_worth_folding(graph))
    return record_in(*trace, build, inputs);
  Arrays outputs = trace != nullptr ? run_now(graph, inputs, true) : run_or_defer(graph, inputs);
  Tape::note(graph, inputs, outputs);
  if (trace != nullptr && trace->makes_program() && ir::FreeSizes::are_on())
    return known_and_recorded(outputs, record_in(*trace, build, inputs));
  return outputs;
}

}  // namespace stoker::detail
