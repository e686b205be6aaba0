// The numbers of a graph that follow from the sizes of its free axes.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "runtime/function_ref.h"

namespace stoker::serve {

/// Arithmetic in float64, on earlier formulas.
struct Formula {
  enum class Kind : std::uint8_t { Number, Axis, Add, Multiply, Divide, FloorDivide, Max, Min, Sqrt };

  Kind kind = Kind::Number;
  int a = 0, b = 0;  // for an Axis, `a` is the axis
  double number = 0;
};

using Formulas = std::vector<Formula>;

double evaluate(Formula::Kind kind, double a, double b);
std::vector<double> evaluate(const Formulas& formulas, std::span<const std::int64_t> sizes);

/// Pairs of (a number's place in its node, its formula), on a node that has any.
inline constexpr ir::Key<Shape> kSizes{"sizes"};

/// Integers count as int64, and reals as float64. A constant has its own dtype.
struct Number {
  DType dtype;
  ir::ElementBits bits{};

  static Number of(double value, DType dtype);
  double value() const;
  bool operator==(const Number&) const = default;
};

/// A copy of `node`, without kSizes, whose numbers are what `replace` makes of them. It meets them in the
/// order of their places: the extents of the results, then what the attributes hold.
ir::Node map_numbers(ir::Node node, FunctionRef<Number(const Number&)> replace);

/// Whether a node of one input gives that input back.
bool is_identity(const ir::Node& node, const ArraySpec& input);

/// `graph` with the values of its formulas, and without the nodes that those make needless.
ir::Graph specialized(const ir::Graph& graph, std::span<const double> values);

}  // namespace stoker::serve
