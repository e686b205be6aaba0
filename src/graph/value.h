// Builds graphs with ordinary expressions. Arguments are trusted: src/ops validates the user's.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace stoker::ir {

/// A node of a graph that is being built.
struct Value {
  Graph* graph = nullptr;
  NodeId id = kNoNode;

  explicit operator bool() const { return graph != nullptr; }
  const Node& node() const { return (*graph)[id]; }
  const ArraySpec& spec() const { return node().spec; }
  const Shape& shape() const { return spec().shape; }
  DType dtype() const { return spec().dtype; }
  int rank() const { return static_cast<int>(shape().size()); }
  std::int64_t size() const { return spec().size(); }
  Value input(std::size_t i) const { return {graph, node().inputs[i]}; }
};

using Values = std::vector<Value>;

/// A value, or a number that takes the dtype of the value beside it.
struct Term {
  Term(Value value) : value(value) {}      // NOLINT(google-explicit-constructor)
  Term(double number) : number(number) {}  // NOLINT(google-explicit-constructor)

  Value like(Value other) const;

  Value value;
  double number = 0;
};

std::vector<NodeId> ids_of(const Values& values);
Specs specs_of(const Values& values);
Values inputs_of(Value x);
Value add_node(Op op, ArraySpec spec, const Values& inputs, Attributes attributes = {});

/// Adds a node, and returns its results: one or several.
Values add_with_results(Graph& graph, Node node, const Values& inputs);

/// Copies `source` into `graph`, with `arguments` for its parameters, and returns its outputs.
Values inline_graph(Graph& graph, const Graph& source, const Values& arguments);

Value parameter(Graph& graph, ArraySpec spec);
Value constant(Graph& graph, DType dtype, double number);
Value constant_from_bits(Graph& graph, ArraySpec spec, const void* element);
Value full(Graph& graph, const ArraySpec& spec, double number);
Value iota(Graph& graph, ArraySpec spec);

/// The number that every element of `x` is, if `x` is a real constant or a view of one.
std::optional<double> uniform_value(Value x);

// Elementwise

Value unary(Op op, Value x);
Value binary(Op op, Term a, Term b);
Value cast(Value x, DType dtype);
/// In the dtype that does its arithmetic.
Value widened(Value x);
Value select(Value condition, Term if_true, Term if_false);
Value threefry(Value key0, Value key1, Value counter);
Value uniform(Value key0, Value key1, Value counter);

#define STOKER_UNARY(Name, name, ...) \
  inline Value name(Value x) { return unary(Op::Name, x); }
#define STOKER_BINARY(Name, name, ...) \
  inline Value name(Term a, Term b) { return binary(Op::Name, a, b); }
#include "stoker/elementwise.def"

inline Value operator-(Value x) { return negative(x); }
inline Value operator+(Term a, Term b) { return add(a, b); }
inline Value operator-(Term a, Term b) { return subtract(a, b); }
inline Value operator*(Term a, Term b) { return multiply(a, b); }
inline Value operator/(Term a, Term b) { return divide(a, b); }

// Movement

Value reshape(Value x, const Shape& shape);
Value transpose(Value x, const Axes& order);
Value transpose_matrices(Value x);
Value broadcast(Value x, const Shape& shape);
Value slice(Value x, int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1);
Value flip(Value x, int axis);
Value bitcast(Value x, ArraySpec spec);
Value concatenate(const Values& parts, int axis);
Value gather(Value x, Value indices);
Value scatter(Value x, Value indices, Value updates, Combine combine);
Value check_index(Value x, std::int64_t low, std::int64_t high, std::string what);

// Along axes. Narrow dtypes are widened for the arithmetic, so kernels meet only compute dtypes.

/// Reduced axes stay, with extent 1. `axes` ascend.
Value reduce(Value x, const Axes& axes, Combine combine);
Value arg_reduce(Value x, int axis, Combine combine);
Value cumulate(Value x, int axis, Combine combine);
Value argsort(Value x, int axis);

/// Undoes a broadcast from `shape` by summing.
Value sum_to(Value x, const Shape& shape);

// Products. Narrow operands stay as they are, for the backends that have instructions for them.

/// The result has the dtype of the accumulator: float32 for bfloat16, and int32 for int8. `row_axes` axes of
/// `a` make up its rows, and all that follow make up its columns. It is read in place.
Value wide_matmul(Value a, Value b, int row_axes = 1);
/// Rounded to the operands' dtype.
Value matmul(Value a, Value b);

/// A product's gradient `g` and its operand `x` in one dtype: that of `x` if `g` was widened from it, and
/// otherwise that of `g`.
std::pair<Value, Value> in_one_dtype(Value g, Value x);

}  // namespace stoker::ir
