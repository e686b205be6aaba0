// The IR: pure functions over arrays of fixed shape.
//
// A node comes after its inputs, so every pass is a loop and none recurses with the graph's depth.
// Variables do not appear: tracing turns reads into parameters and writes into outputs.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/attributes.h"

namespace stoker::ir {

using NodeId = std::int32_t;
inline constexpr NodeId kNoNode = -1;

using Specs = std::vector<ArraySpec>;

/// Where a node came from, in the user's terms.
struct Origin {
  std::string layer;
  std::string source;  // file:line
  bool backward = false;

  bool operator==(const Origin&) const = default;
};

/// A place in a device's memory. OpenCL's allocations are handles, so the offset is kept apart.
struct Place {
  void* allocation = nullptr;
  std::size_t offset = 0;
};

/// Work that the compiler orders but does not look into.
struct OpaqueCall {
  enum class Kind : std::uint8_t { HostCall, UserKernel, Collective };

  Kind kind = Kind::HostCall;
  /// Given dense inputs and results in host memory.
  std::function<void(std::span<void* const> inputs, std::span<void* const> results)> run_on_host;

  // For a user's kernel, which may have no form for the host.
  std::string cuda, opencl;
  std::int64_t threads = 0;
  std::vector<std::int64_t> arguments;

  /// For a collective, which is given them where they lie, and only queues its work.
  std::function<void(std::span<const Place> inputs, std::span<const Place> results)> run_in_place;
};

struct Graph;

struct Node {
  Op op = Op::Parameter;
  ArraySpec spec;
  std::vector<NodeId> inputs;
  Attributes attributes;
  Specs results;  // in place of `spec`, where has_results(op)
  std::vector<std::shared_ptr<const Graph>> regions;
  std::shared_ptr<const OpaqueCall> call;
  std::string label;  // what a CheckIndex checks, or an Opaque's name
  std::shared_ptr<const Origin> origin;
  std::uint64_t remat_group = 0;  // unless 0, the backward pass computes these nodes again

  template <class T>
  const T& get(Key<T> key) const {
    return attributes[key];
  }
  int axis() const { return get(attr::axis); }
  Combine combine() const { return get(attr::combine); }

  /// `results` or `spec`, whichever it has.
  std::span<ArraySpec> result_specs() { return has_results(op) ? std::span(results) : std::span(&spec, 1); }
  std::span<const ArraySpec> result_specs() const { return const_cast<Node*>(this)->result_specs(); }
};

struct Graph {
  std::deque<Node> nodes;  // a deque keeps references valid while a pass appends
  std::vector<NodeId> parameters;
  std::vector<NodeId> outputs;
  std::shared_ptr<const Origin> current_origin;  // given to new nodes that bring none

  NodeId add(Node node);
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }
  Specs input_specs(const Node& node) const;
};

struct ScanAttributes {
  std::int64_t carried = 0, sliced = 0, length = 0;
  bool reverse = false;
  /// Whether the last input, an int32, says how many slices are taken. The rest of what is stacked is then
  /// undefined.
  bool counted = false;

  static ScanAttributes of(const Node& node);
  Attributes list() const;
};

/// How many axes of a Matmul's left operand make up its rows.
inline int row_axes_of(const Node& matmul) {
  return matmul.attributes.contains(attr::row_axes) ? matmul.get(attr::row_axes) : 1;
}

/// Whether it is a Scatter that adds whole float32 rows to one matrix.
inline bool sums_rows(const Node& node, const ArraySpec& indices) {
  return node.op == Op::Scatter && node.combine() == Combine::Sum && node.spec.dtype == DType::Float32 &&
         node.spec.shape[0] == 1 && indices.shape[2] == 1;
}

/// Bytes that are equal for two nodes exactly when they compute the same from the same inputs.
std::string structural_key(const Node& node);
std::string structural_key(const Graph& graph);

}  // namespace stoker::ir
