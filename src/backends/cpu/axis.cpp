// Kernels that walk along one axis: reductions, running totals and sorting.
#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/combine.h"
#include "backends/cpu/job.h"
#include "backends/cpu/memory.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

using ir::Combine;
using ir::Op;

constexpr std::int64_t kStripWidth = 256;

/// Up to kStripWidth adjacent lines along the axis, which make one task.
template <class In, class Out>
struct Strip {
  const In* in;
  Out* out;
  std::int64_t extent, stride, width;
};

struct Walk {
  Address in, out;
  AxisSplit split;
  std::int64_t out_extent;

  std::int64_t strips() const { return ceil_div(split.inner, kStripWidth); }

  template <class In, class Out>
  auto over_strips(const auto& work) const {
    return [*this, work](Bindings bindings, std::int64_t first, std::int64_t last) {
      const auto [outer, extent, inner] = split;
      std::int64_t row = first / strips();
      std::int64_t column = first % strips() * kStripWidth;
      for (std::int64_t task = first; task < last; ++task) {
        work(Strip<In, Out>{in.in<In>(bindings) + row * extent * inner + column,
                            out.in<Out>(bindings) + row * out_extent * inner + column, extent, inner,
                            std::min(kStripWidth, inner - column)});
        column += kStripWidth;
        if (column >= inner) column = 0, ++row;
      }
    };
  }
};

/// With `keep_steps`, every running value is kept rather than just the last.
template <class T>
void fold(const Strip<T, T>& s, const auto& combine, T if_empty, bool keep_steps) {
  if (s.extent == 0) {
    std::fill_n(s.out, s.width, if_empty);
    return;
  }
  std::copy_n(s.in, s.width, s.out);
  const std::int64_t step = keep_steps ? s.stride : 0;
  for (std::int64_t i = 1; i < s.extent; ++i) {
    for (std::int64_t j = 0; j < s.width; ++j)
      s.out[i * step + j] = combine(s.out[(i - 1) * step + j], s.in[i * s.stride + j]);
  }
}

/// As `fold`, for sums.
template <class T>
void add_up(const Strip<T, T>& s, bool keep_steps) {
  if (s.width == 1) {
    Total<T> total{};
    for (std::int64_t i = 0; i < s.extent; ++i) {
      total += s.in[i * s.stride];
      if (keep_steps) s.out[i * s.stride] = static_cast<T>(total);
    }
    if (!keep_steps) *s.out = static_cast<T>(total);
    return;
  }
  std::array<Total<T>, kStripWidth> totals;
  const auto store = [&](T* to) {
    for (std::int64_t j = 0; j < s.width; ++j) to[j] = static_cast<T>(totals[j]);
  };
  std::fill_n(totals.begin(), s.width, Total<T>{});
  for (std::int64_t i = 0; i < s.extent; ++i) {
    for (std::int64_t j = 0; j < s.width; ++j) totals[j] += s.in[i * s.stride + j];
    if (keep_steps) store(s.out + i * s.stride);
  }
  if (!keep_steps) store(s.out);
}

template <bool kMaximum, class T>
void find_extremes(const Strip<T, std::int32_t>& s) {
  for (std::int64_t j = 0; j < s.width; ++j) {
    T best = s.in[j];
    std::int32_t where = 0;
    for (std::int32_t i = 1; i < s.extent; ++i) {
      // Written as arithmetic: a branch on the data would be mispredicted in every row.
      const T next = s.in[i * s.stride + j];
      where += (i - where) * static_cast<std::int32_t>(displaces<kMaximum>(next, best));
      best = s.in[where * s.stride + j];
    }
    s.out[j] = where;
  }
}

template <class T>
void sort_positions(const Strip<T, std::int32_t>& s) {
  auto* order =
      reinterpret_cast<std::int32_t*>(thread_scratch(Scratch::Tile, s.extent * sizeof(std::int32_t)));
  for (std::int64_t j = 0; j < s.width; ++j) {
    std::iota(order, order + s.extent, 0);
    std::sort(order, order + s.extent, [&](std::int32_t a, std::int32_t b) {
      const T x = s.in[a * s.stride + j];
      const T y = s.in[b * s.stride + j];
      return displaces<true>(y, x) || (!displaces<true>(x, y) && a < b);
    });
    for (std::int64_t i = 0; i < s.extent; ++i) s.out[i * s.stride + j] = order[i];
  }
}

}  // namespace

Job axis_job(const compiler::Kernel& kernel, const JobContext& context) {
  const ir::Node& node = *kernel.node;
  const ArraySpec& input = kernel.inputs[0].spec;
  const Walk walk{context.address_of(kernel.inputs[0]), context.address_of(kernel.outputs[0]),
                  split_at(input.shape, node.axis()), node.spec.shape[node.axis()]};
  Job job = context.job_for(kernel);
  job.tasks = walk.split.outer * walk.strips();
  job.nanoseconds = static_cast<double>(input.size()) * (node.op == Op::ArgSort ? 30 : 1);

  if (node.op == Op::Reduce && node.combine() == Combine::Max && input.dtype == DType::Float32 &&
      walk.split.inner == 1 && walk.split.extent > 0) {
    job.nanoseconds *= 0.1;
    job.run = walk.over_strips<float, float>(
        [rows = context.simd().rows](const auto& s) { rows->max_of_each_row(s.in, 1, s.extent, s.out); });
    return job;
  }
  visit_compute_type(input.dtype, [&]<class T>(T) {
    if (node.op == Op::ArgSort) {
      job.run = walk.over_strips<T, std::int32_t>([](const auto& s) { sort_positions(s); });
    } else if (node.op == Op::ArgReduce && node.combine() == Combine::Max) {
      job.run = walk.over_strips<T, std::int32_t>([](const auto& s) { find_extremes<true>(s); });
    } else if (node.op == Op::ArgReduce) {
      job.run = walk.over_strips<T, std::int32_t>([](const auto& s) { find_extremes<false>(s); });
    } else if (node.combine() == Combine::Sum) {
      job.run = walk.over_strips<T, T>(
          [keep_steps = node.op == Op::Cumulate](const auto& s) { add_up(s, keep_steps); });
    } else {
      const T if_empty(node.combine() == Combine::Product ? 1 : 0);
      const bool keep_steps = node.op == Op::Cumulate;
      visit_combine<T>(node.combine(), [&](auto combine) {
        job.run = walk.over_strips<T, T>([=](const auto& s) { fold(s, combine, if_empty, keep_steps); });
      });
    }
  });
  return job;
}

}  // namespace stoker::cpu
