#include "graph/verify.h"

#include <algorithm>

#include "graph/composite.h"
#include "graph/convert.h"
#include "graph/print.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::ir {
namespace {

void require(bool holds, std::string_view rule) {
  if (!holds) throw Error(text(rule));
}

void require_specs(std::string_view what, const Specs& found, const Specs& expected) {
  if (found != expected) throw Error(text(what, " should be ", expected, ", not ", found));
}

Specs specs_at(const Graph& graph, const std::vector<NodeId>& ids) {
  Specs specs;
  for (const NodeId id : ids) specs.push_back(graph[id].spec);
  return specs;
}

Specs between(const Specs& specs, std::int64_t first, std::int64_t last) {
  require(0 <= first && first <= last && last <= std::ssize(specs),
          "an attribute counts more arrays than it has");
  return {specs.begin() + first, specs.begin() + last};
}

/// Works out a node's results from its inputs. What only the node says, such as the shape of a Reshape, is
/// held to its limits.
class NodeVerifier {
 public:
  NodeVerifier(const Graph& graph, const Node& node)
      : graph_(graph), node_(node), spec_(node.spec), in_(graph.input_specs(node)) {}

  void run() const {
    require(is_composite(node_.op) || has_results(node_.op) || node_.results.empty(), "it has one result");
    require_specs("its results", {node_.result_specs().begin(), node_.result_specs().end()}, results());
  }

 private:
  /// The first of exactly `count` inputs.
  const ArraySpec& takes(std::size_t count) const {
    if (in_.size() != count) throw Error(text("it takes ", count, " inputs"));
    return count > 0 ? in_[0] : spec_;
  }

  static int checked(int axis, const ArraySpec& x) {
    require(axis >= 0 && axis < rank_of(x.shape), "an axis is out of range");
    return axis;
  }

  /// The dtype that the inputs from `first` on share.
  DType shared_dtype(std::size_t first = 0) const {
    require(first < in_.size(), "it needs an input");
    for (std::size_t i = first; i < in_.size(); ++i)
      require(in_[i].dtype == in_[first].dtype, "its operands must share a dtype");
    return in_[first].dtype;
  }

  static DType wide(DType dtype) {
    require(dtype == compute_dtype(dtype), "its operands must be widened first");
    return dtype;
  }

  Shape joint_shape() const {
    Shape shape;
    for (const ArraySpec& input : in_) {
      const std::optional<Shape> joint = broadcast_shapes(shape, input.shape);
      require(joint.has_value(), "its operands do not broadcast");
      shape = *joint;
    }
    return shape;
  }

  Specs results() const {
    if (is_composite(node_.op)) return definition_of(node_.op).infer(node_, in_);
    if (is_tabled(node_.op)) return {tabled()};
    if (has_results(node_.op)) return control_flow();
    return {is_view(node_.op) ? view() : primitive()};
  }

  ArraySpec tabled() const {
    const TableRow& row = table_row(node_.op);
    takes(row.arity);
    require(accepts(row.domain, shared_dtype()), "it is not defined for that dtype");
    return {row.gives_bool ? DType::Bool : shared_dtype(), joint_shape()};
  }

  ArraySpec view() const {
    const ArraySpec& x = takes(1);
    if (node_.op == Op::Transpose) {
      const Axes& order = node_.get(attr::permutation);
      require(std::ranges::is_permutation(order, other_axes({}, rank_of(x.shape))),
              "it must name each axis once");
      return {x.dtype, picked(x.shape, order)};
    }
    if (node_.op == Op::Slice || node_.op == Op::Window) return strided(x);
    require(node_.op == Op::Reshape ? x.size() == spec_.size()
                                    : broadcast_shapes(x.shape, spec_.shape) == spec_.shape,
            "its input does not fit its shape");
    return {x.dtype, spec_.shape};
  }

  ArraySpec strided(const ArraySpec& x) const {
    const int axis = checked(node_.axis(), x);
    const std::int64_t count = spec_.shape.at(axis);
    Shape shape = with_extent(x.shape, axis, count);
    std::int64_t first = 0;
    std::int64_t last = 0;
    if (node_.op == Op::Slice) {
      first = node_.get(attr::start);
      last = first + (count - 1) * node_.get(attr::step);
    } else {
      shape = with_new_axis(shape, axis + 1, spec_.shape.at(axis + 1));
      last = (count - 1) * node_.get(attr::stride) + (shape[axis + 1] - 1) * node_.get(attr::dilation);
    }
    require(spec_.size() == 0 || (std::min(first, last) >= 0 && std::max(first, last) < x.shape[axis]),
            "it reads outside its input");
    return {x.dtype, shape};
  }

  ArraySpec primitive() const {
    switch (node_.op) {
      case Op::Parameter:
      case Op::Iota: return takes(0);
      case Op::Constant:
        node_.get(attr::value);
        require(spec_.size() == 1, "it holds one element");
        return takes(0);
      case Op::Copy:
      case Op::StopGradient: return takes(1);
      case Op::Cast: return {spec_.dtype, takes(1).shape};
      case Op::Select:
        require(takes(3).dtype == DType::Bool, "its condition must be boolean");
        return {shared_dtype(1), joint_shape()};
      case Op::Threefry:
      case Op::Uniform:
        require(takes(3).dtype == DType::UInt32, "its operands must be uint32");
        shared_dtype();
        return {node_.op == Op::Uniform ? DType::Float32 : DType::UInt32, joint_shape()};
      case Op::Concatenate: return concatenate();
      case Op::Pad: return pad();
      case Op::Bitcast: require(takes(1).bytes() == spec_.bytes(), "it must keep every byte"); return spec_;
      case Op::Reduce:
      case Op::ArgReduce:
      case Op::Cumulate:
      case Op::ArgSort: return along_axis();
      case Op::Fold:
      case Op::ArgFold: return fold();
      case Op::Matmul: return matmul();
      case Op::Gather:
      case Op::Scatter: return indexed();
      case Op::CheckIndex:
        wide(takes(1).dtype), node_.get(attr::low), node_.get(attr::high);
        return {DType::Int32, in_[0].shape};
      case Op::WinogradWeights: return {wide(takes(1).dtype), spec_.shape};
      case Op::WinogradConv: takes(in_.size() == 3 ? 3 : 2); return {wide(shared_dtype()), spec_.shape};
      case Op::WinogradKernelGradient:
      case Op::SparseInputGradient:
      case Op::SparseKernelGradient: takes(2); return {wide(shared_dtype()), spec_.shape};
      case Op::Result: takes(1); return graph_[node_.inputs[0]].results.at(node_.get(attr::index));
      default: throw Error("the verifier has no rule for it");
    }
  }

  ArraySpec concatenate() const {
    const DType dtype = shared_dtype();
    const int axis = checked(node_.axis(), in_[0]);
    std::int64_t extent = 0;
    for (const ArraySpec& part : in_) {
      extent += part.shape[checked(axis, part)];
      require(without_axis(part.shape, axis) == without_axis(in_[0].shape, axis),
              "its parts differ on another axis");
    }
    return {dtype, with_extent(in_[0].shape, axis, extent)};
  }

  ArraySpec pad() const {
    const Shape& inner = takes(2).shape;
    const Shape& before = node_.get(attr::before);
    const Shape& steps = node_.get(attr::steps);
    require(in_[1].size() == 1, "it fills with one value");
    for (const Shape* list : {&before, &steps, &spec_.shape})
      require(list->size() == inner.size(), "it must place each axis of its input");
    for (std::size_t i = 0; i < inner.size() && in_[0].size() > 0; ++i)
      require(before[i] >= 0 && steps[i] > 0 && before[i] + (inner[i] - 1) * steps[i] < spec_.shape[i],
              "it writes outside its result");
    return {shared_dtype(), spec_.shape};
  }

  ArraySpec along_axis() const {
    const ArraySpec& x = takes(1);
    const DType dtype = wide(x.dtype);
    const int axis = checked(node_.axis(), x);
    if (node_.op == Op::ArgSort) return {DType::Int32, x.shape};
    require(node_.combine() != Combine::Replace, "only a scatter replaces");
    if (node_.op == Op::Cumulate) return x;
    return {node_.op == Op::Reduce ? dtype : DType::Int32, with_extent(x.shape, axis, 1)};
  }

  ArraySpec fold() const {
    const DType dtype = wide(shared_dtype());
    require(in_.size() <= 2 && in_.back() == in_[0], "its weights must be like its input");
    require(node_.combine() == Combine::Sum || node_.combine() == Combine::Max,
            "it takes a sum or a maximum");
    Shape shape = in_[0].shape;
    for (const int axis : node_.get(attr::axes)) shape[checked(axis, in_[0])] = 1;
    return {node_.op == Op::Fold ? dtype : DType::Int32, shape};
  }

  ArraySpec matmul() const {
    const Shape& a = takes(2).shape;
    const Shape& b = in_[1].shape;
    const int first_row = rank_of(b) - 2;
    const int first_depth = first_row + row_axes_of(node_);
    require(first_row >= 0 && first_depth > first_row && first_depth < rank_of(a),
            "its operands must be matrices");
    require(std::equal(b.begin(), b.begin() + first_row, a.begin()), "its operands' batches differ");
    require(element_count({a.begin() + first_depth, a.end()}) == b[first_row], "its operands do not align");
    return {compute_dtype(shared_dtype()),
            with_extent(b, first_row, element_count({a.begin() + first_row, a.begin() + first_depth}))};
  }

  ArraySpec indexed() const {
    const bool gathers = node_.op == Op::Gather;
    const ArraySpec& x = takes(gathers ? 2 : in_.size() > 4 ? 6 : std::max<std::size_t>(in_.size(), 3));
    const bool is_one_value = !gathers && x.shape == Shape{1, 1, 1};
    const Shape& whole = is_one_value ? spec_.shape : x.shape;
    const ArraySpec& indices = in_[1];
    require(whole.size() == 3 && indices.shape.size() == 3, "its operands must have three axes");
    ArraySpec rows{x.dtype, with_extent(whole, 1, indices.shape[1])};
    require(indices.dtype == DType::Int32, "its indices must be int32");
    require(broadcast_shapes(indices.shape, rows.shape) == rows.shape, "its indices do not broadcast");
    if (gathers) return rows;
    node_.combine();
    const bool picks = in_.size() >= 4;
    require(!picks || in_[3] == indices, "it must pick a row for each index");
    if (in_.size() > 4)
      require_specs("its factors and their count", {in_[4], in_[5]},
                    {{x.dtype, indices.shape}, {DType::Int32, {1, 1, 1}}});
    require_specs("its updates",
                  {{in_[2].dtype, picks ? with_extent(in_[2].shape, 1, rows.shape[1]) : in_[2].shape}},
                  {rows});
    return {wide(x.dtype), whole};
  }

  void require_region(std::size_t number, const Specs& parameters, const Specs& outputs) const {
    require(number < node_.regions.size(), "a region is missing");
    const Graph& region = *node_.regions[number];
    verify(region);
    require_specs("a region's parameters", specs_at(region, region.parameters), parameters);
    require_specs("a region's outputs", specs_at(region, region.outputs), outputs);
  }

  Specs control_flow() const {
    const Specs& results = node_.results;
    const std::int64_t count = std::ssize(in_);
    switch (node_.op) {
      case Op::Cond:
        require_specs("its index", between(in_, 0, 1), {{DType::Int32, {}}});
        for (std::size_t i = 0; i < std::max<std::size_t>(node_.regions.size(), 1); ++i)
          require_region(i, between(in_, 1, count), results);
        return results;
      case Op::While:
        require_region(0, in_, {{DType::Bool, {}}});
        require_region(1, in_, results);
        return between(in_, 0, node_.get(attr::carried));
      case Op::Scan: return scan();
      case Op::Custom: {
        const std::int64_t first_constant = std::ssize(results) + node_.get(attr::sources);
        require_region(0, joined(results, between(in_, first_constant, count)),
                       between(in_, std::ssize(results), first_constant));
        return between(in_, 0, std::ssize(results));
      }
      default: require(node_.call != nullptr, "it has nothing to call"); return results;
    }
  }

  Specs scan() const {
    const ScanAttributes loop = ScanAttributes::of(node_);
    const auto one_slice = [&](Specs stacks) {
      for (ArraySpec& stack : stacks) {
        require(!stack.shape.empty() && stack.shape[0] == loop.length, "a stack does not have its length");
        stack.shape = without_axis(stack.shape, 0);
      }
      return stacks;
    };
    const Specs carried = between(in_, 0, loop.carried);
    const Specs stacked = between(node_.results, loop.carried, std::ssize(node_.results));
    const std::int64_t first_constant = loop.carried + loop.sliced;
    require(!loop.counted || (!in_.empty() && in_.back() == ArraySpec{DType::Int32, {}}),
            "its count must be an int32");
    require_region(0,
                   joined(carried, one_slice(between(in_, loop.carried, first_constant)),
                          between(in_, first_constant, std::ssize(in_))),
                   joined(carried, one_slice(stacked)));
    return joined(carried, stacked);
  }

  const Graph& graph_;
  const Node& node_;
  const ArraySpec& spec_;
  Specs in_;
};

}  // namespace

void verify(const Graph& graph) {
  std::vector<NodeId> parameters;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::Parameter) parameters.push_back(id);
    try {
      for (const NodeId input : node.inputs) {
        require(input >= 0 && input < id, "it must come after its inputs");
        require(has_results(graph[input].op) == (node.op == Op::Result),
                "a Result, and nothing else, reads a node with several results");
      }
      NodeVerifier(graph, node).run();
    } catch (const std::exception& fault) {
      throw Error(text("%", id, " = ", node_text(node), ": ", fault.what()));
    }
  }
  require(parameters == graph.parameters, "the graph's list of parameters is wrong");
  for (const NodeId output : graph.outputs)
    require(output >= 0 && output < graph.size() && !has_results(graph[output].op),
            "an output is no array of the graph");
}

}  // namespace stoker::ir
