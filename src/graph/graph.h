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

#include "graph/op.h"
#include "stoker/shape.h"

namespace stoker::ir {

using NodeId = std::int32_t;
inline constexpr NodeId kNoNode = -1;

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
  std::vector<std::int64_t> attributes;
  std::vector<ArraySpec> results;  // in place of `spec`, where has_results(op)
  std::vector<std::shared_ptr<const Graph>> regions;
  std::shared_ptr<const OpaqueCall> call;
  std::string label;  // what a CheckIndex checks, or an Opaque's name
  std::shared_ptr<const Origin> origin;
  std::uint64_t remat_group = 0;  // unless 0, the backward pass computes these nodes again

  int axis() const { return static_cast<int>(attributes.front()); }
  Combine combine() const { return static_cast<Combine>(attributes.back()); }
};

struct Graph {
  std::deque<Node> nodes;  // a deque keeps references valid while a pass appends
  std::vector<NodeId> parameters;
  std::vector<NodeId> outputs;
  std::shared_ptr<const Origin> current_origin;  // given to new nodes that bring none

  NodeId add(Node node);
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }
};

/// The attributes of a Scan, by name.
struct ScanLayout {
  std::int64_t carried, sliced, length;
  bool reverse;

  static ScanLayout of(const Node& node) {
    return {node.attributes[0], node.attributes[1], node.attributes[2], node.attributes[3] != 0};
  }
};

/// The axes that a Fold or an ArgFold reduces.
inline Axes folded_axes(const Node& node) { return {node.attributes.begin(), node.attributes.end() - 1}; }

/// Bytes that are equal for two nodes exactly when they compute the same from the same inputs.
std::string structural_key(const Node& node);
std::string structural_key(const Graph& graph);

}  // namespace stoker::ir
