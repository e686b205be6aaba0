// One trace of a function, in a form that can be compared with its traces at other sizes.
#pragma once

#include <unordered_map>

#include "array/trace.h"
#include "serve/description.h"

namespace stoker::serve {

/// The tensors of an export. Arrays with the same contents are one.
class TensorTable {
 public:
  void add(const Variable& variable, std::string name, Role role);
  int number_of(const detail::Capture& capture);

  /// Keeps the variables that were added, in that order, and whatever else the functions use.
  ModelFile finish(Description description) const;

 private:
  std::vector<Tensor> tensors_;
  std::vector<detail::Capture> sources_;
  std::vector<int> added_;
  std::unordered_map<std::string, int> numbers_;
};

struct Sample {
  Variant variant;  // with no ranges or formulas yet
  bool prefers_tf32 = false;
  /// Equal for two samples that differ in their numbers alone.
  std::vector<std::uint64_t> skeleton;  // a hash for each node
  std::vector<Number> numbers;
};

/// Throws NotImplementedError for what no file can hold, and passes on whatever `function` throws.
Sample take_sample(const ArrayFunction& function, const ir::Specs& inputs, TensorTable& tensors);

/// Calls `visit` on each node, regions too, in the order of a sample's skeleton and numbers.
void for_each_node(const ir::Graph& graph, FunctionRef<void(const ir::Node&)> visit);

/// `graph` with the formula, or kFixed, of each of its numbers, and without what is needless at any size.
ir::Graph with_formulas(const ir::Graph& graph, std::span<const int>& formulas);

/// For each extent of a node's result, its formula or kFixed.
std::vector<int> formulas_of_extents(const ir::Node& node);

/// "the layer 'dense' (train.py:12)"
std::string layer_text(const ir::Node& node);

}  // namespace stoker::serve
