#include "stoker/products.h"

#include "ops/arguments.h"
#include "stoker/elementwise.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

using ir::Value;

Shape batch_of(const Array& x) { return {x.shape().begin(), x.shape().end() - 2}; }

}  // namespace

Array matmul(const Array& a, const Array& b) {
  if (a.ndim() == 0 || b.ndim() == 0)
    throw ValueError(text("matmul: shapes ", a.shape(), " and ", b.shape(),
                          " must each have an axis. Use multiply for scalars."));
  const std::int64_t depth = a.shape().back();
  if (const std::int64_t b_depth = b.shape()[std::max(b.ndim() - 2, 0)]; depth != b_depth) {
    throw ValueError(
        text("matmul: shapes ", a.shape(), " and ", b.shape(), " do not align: ", depth, " != ", b_depth));
  }
  if (b.ndim() == 1) return squeeze(matmul(a, expand_dims(b, {1})), Axes{-1});
  if (b.ndim() == 2 && a.ndim() != 2) {
    // One large product is faster than a batch of small ones, and so is its gradient.
    const Shape rows = without_axis(a.shape(), a.ndim() - 1);
    return reshape(matmul(reshape(a, {element_count(rows), depth}), b), joined(rows, {b.shape()[1]}));
  }
  if (a.ndim() == 1) return squeeze(matmul(expand_dims(a, {0}), b), Axes{-2});

  const std::optional<Shape> batch = broadcast_shapes(batch_of(a), batch_of(b));
  if (!batch)
    throw ValueError(
        text("matmul: the batch axes of shapes ", a.shape(), " and ", b.shape(), " do not broadcast"));
  const bool is_quantised = a.dtype() == DType::Int8 && b.dtype() == DType::Int8;
  const DType dtype = result_type(a, b);
  const auto prepared = [&](Value v) {
    return ir::broadcast(ir::cast(v, dtype), joined(*batch, {v.shape().end()[-2], v.shape().back()}));
  };
  return detail::apply(
      [&](Value x, Value y) {
        return ir::cast(ir::wide_matmul(prepared(x), prepared(y)), is_quantised ? DType::Int32 : dtype);
      },
      a, b);
}

Array tensordot(const Array& a, const Array& b, const Axes& a_axes, const Axes& b_axes) {
  const Axes a_summed = detail::checked_axes("tensordot", a_axes, a.ndim());
  const Axes b_summed = detail::checked_axes("tensordot", b_axes, b.ndim());
  const Shape summed = picked(a.shape(), a_summed);
  if (summed != picked(b.shape(), b_summed)) {
    throw ValueError(text("tensordot: shapes ", a.shape(), " and ", b.shape(), " do not align: ", summed,
                          " != ", picked(b.shape(), b_summed)));
  }
  const Axes a_kept = other_axes(a_summed, a.ndim());
  const Axes b_kept = other_axes(b_summed, b.ndim());
  const Shape rows = picked(a.shape(), a_kept);
  const Shape columns = picked(b.shape(), b_kept);
  const Array left =
      reshape(transpose(a, joined(a_kept, a_summed)), {element_count(rows), element_count(summed)});
  const Array right =
      reshape(transpose(b, joined(b_summed, b_kept)), {element_count(summed), element_count(columns)});
  return reshape(matmul(left, right), joined(rows, columns));
}

Array dot(const Array& a, const Array& b) {
  if (a.ndim() == 0 || b.ndim() == 0) return a * b;
  return tensordot(a, b, {-1}, {std::max(b.ndim() - 2, 0)});
}

Array outer(const Array& a, const Array& b) { return reshape(a, {a.size(), 1}) * reshape(b, {1, b.size()}); }

}  // namespace stoker
