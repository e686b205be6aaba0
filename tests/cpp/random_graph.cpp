#include "random_graph.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "graph/composites/softmax.h"
#include "graph/shapes.h"

namespace stoker::test {
namespace {

using ir::Combine;
using ir::Op;
using ir::Value;

class Maker {
 public:
  Maker(std::uint32_t seed, bool large) : random_(seed) {
    // Few distinct extents, so that shapes often agree and there is much to fuse.
    extents_ = {1, 2 + below(5), 7 + below(30), large ? 150 + below(200) : 16};
  }

  RandomGraph make() {
    for (std::int64_t i = 3 + below(4); i > 0; --i)
      pool_.push_back(ir::parameter(graph_, {any_dtype(), {pick(extents_), pick(extents_)}}));
    const ir::Values parameters = pool_;
    for (std::int64_t i = 5 + below(50); i > 0; --i) {
      if (const Value made = any_operation(); made.size() < 200000 && made.rank() == 2) pool_.push_back(made);
    }
    for (std::int64_t i = 1 + below(4); i > 0; --i) graph_.outputs.push_back(recent().id);
    std::vector<int> updated;
    for (int i = 0; i < std::ssize(parameters); ++i) {
      if (below(2) == 0) continue;
      const Value parameter = parameters[i];
      const Value change = ir::broadcast(like(parameter), parameter.shape());
      graph_.outputs.push_back(below(2) == 0 ? change.id : (parameter + change).id);
      updated.push_back(i);
    }
    return {std::move(graph_), updated};
  }

 private:
  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random_() % limit); }

  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(std::ssize(choices))];
  }

  DType any_dtype() {
    if (below(3) > 0) return DType::Float32;
    return pick<DType>({DType::Bool, DType::UInt8, DType::Int16, DType::Int32, DType::UInt32, DType::Int64,
                        DType::Float16, DType::BFloat16, DType::Float64});
  }

  Value recent() {
    return pool_[pool_.size() - 1 -
                 below(std::min<std::int64_t>(std::ssize(pool_), below(2) == 0 ? 3 : 100))];
  }

  /// A value of the dtype of `x` that broadcasts to it.
  Value like(Value x) {
    for (int attempt = 0; attempt < 8; ++attempt) {
      Value other = recent();
      if (below(4) == 0) other = ir::transpose_matrices(other);
      if (broadcast_shapes(x.shape(), other.shape()) == x.shape()) return ir::cast(other, x.dtype());
    }
    return ir::constant(graph_, x.dtype(), static_cast<double>(below(4)));
  }

  Value tabled(Value x) {
    const std::vector<Op> common{Op::Add,  Op::Subtract, Op::Multiply, Op::Divide,
                                 Op::Relu, Op::Greater,  Op::Maximum};
    const Op op = below(2) == 0 ? pick(common) : static_cast<Op>(below(static_cast<int>(Op::Copy)));
    if (!ir::accepts(ir::table_row(op).domain, x.dtype())) return x;
    if (ir::table_row(op).arity == 1) return ir::unary(op, x);
    const Value other = like(x);
    return below(2) == 0 ? ir::binary(op, x, other) : ir::binary(op, other, x);
  }

  Value product(Value x) {
    for (int attempt = 0; attempt < 8; ++attempt) {
      const Value other = below(2) == 0 ? recent() : ir::transpose_matrices(recent());
      if (other.shape()[0] == x.shape()[1]) return ir::matmul(x, ir::cast(other, x.dtype()));
    }
    return ir::matmul(x, ir::transpose_matrices(x));
  }

  Value indexed(Value x) {
    const Value rows = ir::reshape(x, {1, x.shape()[0], x.shape()[1]});
    const Value indices = ir::reshape(ir::cast(ir::slice(x, 1, 0, 1), DType::Int32), {1, x.shape()[0], 1});
    const auto combine = static_cast<Combine>(below(5));
    return ir::reshape(below(2) == 0 ? ir::gather(rows, indices) : ir::scatter(rows, indices, rows, combine),
                       x.shape());
  }

  Value any_operation() {
    const Value x = recent();
    const int axis = static_cast<int>(below(2));
    const std::int64_t extent = x.shape()[axis];
    switch (below(32)) {
      case 0: return ir::cast(x, any_dtype());
      case 1: return ir::transpose_matrices(x);
      case 2: return ir::reshape(x, {x.shape()[1], x.shape()[0]});
      case 3: return ir::flip(x, axis);
      case 4: return ir::slice(x, axis, extent / 3, ceil_div(extent - extent / 3, 2), 2);
      case 5: return extent == 1 ? ir::broadcast(x, with_extent(x.shape(), axis, pick(extents_))) : x;
      case 6: return ir::concatenate({x, ir::broadcast(like(x), x.shape())}, axis);
      case 7:
      case 8: return ir::reduce(x, {axis}, static_cast<Combine>(below(4)));
      case 9: return ir::arg_reduce(x, axis, below(2) == 0 ? Combine::Max : Combine::Min);
      case 10: return below(2) == 0 ? ir::cumulate(x, axis, Combine::Sum) : ir::argsort(x, axis);
      case 11: return indexed(x);
      case 12: return ir::softmax(ir::cast(x, DType::Float32));
      case 13:
        return x + ir::cast(ir::iota(graph_, {DType::Int32, below(2) == 0 ? x.shape() : Shape{x.shape()[1]}}),
                            x.dtype());
      case 14:
      case 15: {
        const Value other = like(x);
        return ir::select(ir::greater(x, like(x)), other, x);
      }
      case 16:
      case 17:
      case 18: return product(x);
      default: return tabled(x);
    }
  }

  std::mt19937 random_;
  Shape extents_;
  ir::Graph graph_;
  ir::Values pool_;
};

}  // namespace

RandomGraph make_random_graph(std::uint32_t seed, bool large) { return Maker(seed, large).make(); }

}  // namespace stoker::test
