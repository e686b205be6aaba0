#include "array/tape.h"

#include <algorithm>
#include <utility>

#include "array/apply.h"
#include "autodiff/backward.h"

namespace stoker::detail {
namespace {

thread_local Tape* innermost = nullptr;

}  // namespace

Tape::Tape() : outer_(std::exchange(innermost, this)) {}
Tape::~Tape() { innermost = outer_; }

bool Tape::is_on() { return innermost != nullptr; }

bool Tape::follows(const Array& array) {
  for (const Tape* tape = innermost; tape != nullptr; tape = tape->outer_) {
    if (tape->followed_.contains(&ArrayState::of(array))) return true;
  }
  return false;
}

void Tape::note(const ir::Graph& piece, const Arrays& inputs, const Arrays& outputs) {
  for (Tape* tape = innermost; tape != nullptr; tape = tape->outer_) {
    const auto is_followed = [&](const Array& input) {
      return tape->followed_.contains(&ArrayState::of(input));
    };
    if (!tape->is_noting_ || std::ranges::none_of(inputs, is_followed)) continue;
    ir::Values arguments;
    for (const Array& input : inputs) arguments.push_back(tape->value_of(input));
    const ir::Values values = ir::inline_graph(tape->graph_, piece, arguments);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (is_inexact(outputs[i].dtype())) tape->remember(outputs[i], values[i]);
    }
  }
}

void Tape::note_read(const Variable& variable, const Array& value) {
  for (Tape* tape = innermost; tape != nullptr; tape = tape->outer_) {
    const auto reads = tape->reads_.find(&VariableState::of(variable));
    if (reads != tape->reads_.end())
      tape->remember(value, reads->second.emplace_back(ir::parameter(tape->graph_, value.spec())));
  }
}

Array Tape::watch(const Array& array) {
  Array alias = apply([](ir::Value same) { return same; }, array);
  remember(alias, ir::parameter(graph_, alias.spec()));
  return alias;
}

void Tape::watch(const Variable& variable) { reads_[&VariableState::of(variable)]; }

ir::Value Tape::value_of(const Array& array) {
  if (const auto found = followed_.find(&ArrayState::of(array)); found != followed_.end())
    return {&graph_, found->second};
  const ir::Value constant = ir::parameter(graph_, array.spec());
  known_.emplace(constant.id, array);
  return constant;
}

void Tape::remember(const Array& array, ir::Value value) {
  followed_[&ArrayState::of(array)] = value.id;
  known_.emplace(value.id, array);
}

std::vector<std::optional<Array>> Tape::gradients(const Array& loss, const Arrays& inputs,
                                                  const Variables& variables) {
  is_noting_ = false;
  std::vector<ir::Values> groups;
  for (const Array& input : inputs) groups.push_back({value_of(input)});
  for (const Variable& variable : variables) groups.push_back(reads_.at(&VariableState::of(variable)));
  ir::Values sources;
  for (const ir::Values& group : groups) sources.insert(sources.end(), group.begin(), group.end());
  const ir::Values parts = ir::backward({value_of(loss)}, {ir::full(graph_, loss.spec(), 1)}, sources);

  ir::Values wanted;
  std::vector<std::size_t> owners;
  auto part = parts.begin();
  for (std::size_t i = 0; i < groups.size(); ++i) {
    ir::Value total;
    for (const auto end = part + std::ssize(groups[i]); part != end; ++part) {
      if (*part) total = total ? total + *part : *part;
    }
    if (total) wanted.push_back(total), owners.push_back(i);
  }
  const DeviceScope scope(backend_for({loss}));
  const Arrays found = compute(wanted);
  std::vector<std::optional<Array>> gradients(groups.size());
  for (std::size_t i = 0; i < found.size(); ++i) gradients[owners[i]] = found[i];
  return gradients;
}

Arrays Tape::compute(const ir::Values& wanted) const {
  std::vector<bool> is_needed(graph_.size());
  for (const ir::Value value : wanted) is_needed[value.id] = true;
  for (ir::NodeId id = graph_.size() - 1; id >= 0; --id) {
    if (!is_needed[id] || known_.contains(id)) continue;
    for (const ir::NodeId input : graph_[id].inputs) is_needed[input] = true;
  }
  ir::Graph piece;
  Arrays inputs;
  std::vector<ir::NodeId> copies(graph_.size());
  for (ir::NodeId id = 0; id < graph_.size(); ++id) {
    if (!is_needed[id]) continue;
    if (const auto known = known_.find(id); known != known_.end()) {
      copies[id] = ir::parameter(piece, inputs.emplace_back(known->second).spec()).id;
    } else {
      ir::Node node = graph_[id];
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
