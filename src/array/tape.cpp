#include "array/tape.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "array/apply.h"
#include "array/trace.h"
#include "autodiff/backward.h"
#include "stoker/error.h"

namespace stoker::detail {
namespace {

thread_local std::vector<Tape*> tapes_on;

TraceId current_trace() { return is_tracing() ? Trace::current()->id() : 0; }

/// Extends `leads`, which says for each node whether a gradient can pass from it to a source.
void mark_leading(const ir::Graph& graph, const auto& is_source, std::vector<bool>& leads) {
  for (auto id = static_cast<ir::NodeId>(leads.size()); id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    const bool passes =
        node.op != ir::Op::StopGradient && (!node.results.empty() || is_inexact(node.spec.dtype));
    leads.push_back(
        is_source(id) ||
        (passes && std::ranges::any_of(node.inputs, [&](ir::NodeId input) -> bool { return leads[input]; })));
  }
}

}  // namespace

Tape::Tape() : trace_(current_trace()) { turn_on(); }
Tape::~Tape() { std::erase(tapes_on, this); }

void Tape::require_own_trace() const {
  if (trace_ != current_trace())
    throw ValueError(
        "a gradient tape was used outside the compiled function, branch or loop body that it began in. "
        "Make the tape and take its gradient in the same one.");
}

void Tape::turn_on() {
  require_own_trace();
  if (std::exchange(is_on_, true)) return;
  turns_.push_back(graph().size());
  tapes_on.push_back(this);
}

void Tape::turn_off() {
  std::erase(tapes_on, this);
  if (std::exchange(is_on_, false))
    turns_.push_back(trace_ == current_trace() ? graph().size() : turns_.back());
}

bool Tape::is_on() {
  return std::ranges::any_of(tapes_on, [](const Tape* tape) { return tape->trace_ == 0; });
}

bool Tape::follows(const Array& array) {
  return std::ranges::any_of(
      tapes_on, [&](const Tape* tape) { return tape->followed_.contains(&ArrayState::of(array)); });
}

void Tape::note(const ir::Graph& piece, const Arrays& inputs, const Arrays& outputs) {
  for (Tape* tape : tapes_on) {
    const auto is_followed = [&](const Array& input) {
      return tape->followed_.contains(&ArrayState::of(input));
    };
    if (tape->trace_ != 0 || std::ranges::none_of(inputs, is_followed)) continue;
    ir::Values arguments;
    for (const Array& input : inputs) arguments.push_back(tape->value_of(input));
    const ir::Values values = ir::inline_graph(tape->own_graph_, piece, arguments);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (is_inexact(outputs[i].dtype())) tape->remember(outputs[i], values[i]);
    }
  }
}

Array Tape::note_read(const Variable& variable, Array value) {
  if (!is_float(value.dtype())) return value;
  const TraceId reader = value.is_traced() ? current_trace() : 0;
  const auto listens = [reader](const Tape* tape) { return tape->trace_ == reader; };
  // A node of its own, so that a gradient counts this read and stops at it.
  if (reader != 0 && std::ranges::any_of(tapes_on, listens))
    value = Trace::current()->wrap(ir::unary(ir::Op::Copy, Trace::current()->resolve(value)));
  for (Tape* tape : tapes_on) {
    if (!listens(tape)) continue;
    if (reader == 0) tape->remember(value, tape->new_source(value.spec()));
    Reads& reads = tape->reads_.try_emplace(&VariableState::of(variable), Reads{variable}).first->second;
    reads.nodes.push_back(tape->value_of(value).id);
  }
  return value;
}

void Tape::watch(const Array& array) {
  require_own_trace();
  // Followed first, or the trace would make a number a new constant at each use.
  if (followed_.try_emplace(&ArrayState::of(array)).second)
    remember(array, trace_ != 0 ? Trace::current()->resolve(array) : new_source(array.spec()));
}

ir::Value Tape::new_source(const ArraySpec& spec) {
  const ir::Value source = ir::parameter(own_graph_, spec);
  watched_.push_back(source.id);
  return source;
}

bool Tape::leads_to_watched(const Array& array) const {
  const auto found = followed_.find(&ArrayState::of(array));
  if (trace_ != 0 || found == followed_.end()) return false;
  mark_leading(
      own_graph_, [&](ir::NodeId id) { return std::ranges::binary_search(watched_, id); }, leads_to_watched_);
  return leads_to_watched_[found->second];
}

bool Tape::differentiates(const Array& array) {
  return std::ranges::any_of(tapes_on, [&](const Tape* tape) { return tape->leads_to_watched(array); });
}

void Tape::note_host_read(const Array& array, const std::string& refusal) {
  for (Tape* tape : tapes_on) {
    if (tape->leads_to_watched(array))
      tape->host_reads_.push_back({tape->value_of(array).id, refusal, tape->host_values_.size()});
  }
}

bool Tape::has_host_reads() {
  return std::ranges::any_of(tapes_on, [](const Tape* tape) { return !tape->host_reads_.empty(); });
}

void Tape::note_host_value(const Array& array) {
  for (Tape* tape : tapes_on) {
    if (tape->host_reads_.empty()) continue;
    const ir::Value returned = ir::parameter(tape->own_graph_, array.spec());
    tape->remember(array, returned);
    tape->host_values_.push_back(returned.id);
  }
}

std::vector<bool> Tape::leading_to(const std::vector<ir::NodeId>& sources) const {
  const std::unordered_set<ir::NodeId> all(sources.begin(), sources.end());
  std::vector<bool> leads;
  mark_leading(own_graph_, [&](ir::NodeId id) { return all.contains(id); }, leads);
  return leads;
}

void Tape::require_unbroken(const ir::Values& ends, const ir::Values& sources) const {
  if (host_values_.empty()) return;
  const std::vector<bool> leads_to_source = leading_to(ir::ids_of(sources));
  std::size_t cleared = host_values_.size();
  // The latest first, since it is the likeliest origin of what came back.
  for (const HostRead& read : std::views::reverse(host_reads_)) {
    if (!leads_to_source[read.node] || read.values_before >= cleared) continue;
    cleared = read.values_before;
    const std::vector<bool> leads_back =
        leading_to({host_values_.begin() + static_cast<std::ptrdiff_t>(cleared), host_values_.end()});
    if (std::ranges::any_of(ends, [&](ir::Value end) { return leads_back[end.id]; }))
      throw NotImplementedError(read.refusal);
  }
}

ir::Graph& Tape::graph() { return trace_ != 0 ? Trace::current()->graph() : own_graph_; }

ir::Value Tape::value_of(const Array& array) {
  if (const auto found = followed_.find(&ArrayState::of(array)); found != followed_.end())
    return {&graph(), found->second};
  if (trace_ != 0) return Trace::current()->resolve(array);
  const ir::Value constant = ir::parameter(own_graph_, array.spec());
  known_.emplace(constant.id, array);
  return constant;
}

void Tape::remember(const Array& array, ir::Value value) {
  followed_[&ArrayState::of(array)] = value.id;
  known_.emplace(value.id, array);
}

std::vector<bool> Tape::find_noted(std::vector<bool>& is_watched) {
  const ir::Graph& all = graph();
  std::vector<bool> is_read(all.size());
  for (const auto& [address, reads] : reads_) {
    for (const ir::NodeId id : reads.nodes) is_watched[id] = is_read[id] = true;
  }
  for (const auto& [address, id] : followed_) is_watched[id] = true;
  std::vector<bool> is_noted(all.size());
  for (std::size_t turn = 0; turn < turns_.size(); turn += 2) {
    for (ir::NodeId id = turns_[turn]; id < turns_[turn + 1]; ++id) {
      is_noted[id] = !is_read[id] &&
                     std::ranges::any_of(all[id].inputs, [&](ir::NodeId input) { return is_watched[input]; });
      if (is_noted[id]) is_watched[id] = true;
    }
  }
  return is_noted;
}

std::vector<std::optional<Array>> Tape::gradients(const Arrays& targets, const Arrays& seeds,
                                                  const Arrays& arrays, const Variables& variables) {
  require_own_trace();
  const bool was_on = is_on_;
  turn_off();
  const auto values_of = [this](const Arrays& some) {
    ir::Values values;
    for (const Array& array : some) values.push_back(value_of(array));
    return values;
  };
  const ir::Values ends = values_of(targets);
  const ir::Values weights = values_of(seeds);
  const ir::Values asked = values_of(arrays);
  std::vector<bool> is_watched(graph().size());
  const std::vector<bool> is_noted = find_noted(is_watched);

  ir::Values sources;
  std::vector<std::size_t> owners;
  for (std::size_t i = 0; i < asked.size(); ++i) {
    if (is_watched[asked[i].id]) sources.push_back(asked[i]), owners.push_back(i);
  }
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const auto reads = reads_.find(&VariableState::of(variables[i]));
    if (reads == reads_.end()) continue;
    for (const ir::NodeId id : reads->second.nodes)
      sources.push_back({&graph(), id}), owners.push_back(asked.size() + i);
  }
  require_unbroken(ends, sources);
  const ir::Values parts = ir::backward(ends, weights, sources, &is_noted);
  ir::Values totals(asked.size() + variables.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    ir::Value& total = totals[owners[i]];
    if (parts[i]) total = total ? total + parts[i] : parts[i];
  }

  ir::Values wanted = totals;
  std::erase_if(wanted, [](ir::Value total) { return !total; });
  const DeviceScope scope(backend_for(targets));
  const Arrays computed = trace_ == 0 ? compute(wanted) : Arrays{};
  std::vector<std::optional<Array>> found(totals.size());
  for (std::size_t i = 0, next = 0; i < totals.size(); ++i) {
    if (totals[i]) found[i] = trace_ == 0 ? computed[next++] : Trace::current()->wrap(totals[i]);
  }
  if (was_on) turn_on();
  return found;
}

Arrays Tape::compute(const ir::Values& wanted) const {
  if (wanted.empty()) return {};
  std::vector<bool> is_needed(own_graph_.size());
  for (const ir::Value value : wanted) is_needed[value.id] = true;
  for (ir::NodeId id = own_graph_.size() - 1; id >= 0; --id) {
    if (!is_needed[id] || known_.contains(id)) continue;
    for (const ir::NodeId input : own_graph_[id].inputs) is_needed[input] = true;
  }
  ir::Graph piece;
  Arrays inputs;
  std::vector<ir::NodeId> copies(own_graph_.size());
  for (ir::NodeId id = 0; id < own_graph_.size(); ++id) {
    if (!is_needed[id]) continue;
    if (const auto known = known_.find(id); known != known_.end()) {
      copies[id] = ir::parameter(piece, inputs.emplace_back(known->second).spec()).id;
    } else {
      ir::Node node = own_graph_[id];
      for (ir::NodeId& input : node.inputs) input = copies[input];
      copies[id] = piece.add(std::move(node));
    }
  }
  for (const ir::Value value : wanted) piece.outputs.push_back(copies[value.id]);
  return apply_graph(
      [&](ir::Graph& graph, const ir::Values& values) { return ir::inline_graph(graph, piece, values); },
      inputs);
}

}  // namespace stoker::detail
