// Kernels that move elements by position. No index, however wrong, reaches outside an array.
#include <algorithm>
#include <functional>

#include "backends/cpu/combine.h"
#include "backends/cpu/job.h"
#include "backends/cpu/memory.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

using compiler::Kernel;
using ir::Op;

/// The indices of a gather or scatter, which may be shared along the outer and inner axes.
struct Indices {
  Address address;
  Strides strides;
  AxisSplit target;
  std::int64_t count;

  Indices(const Kernel& kernel, const JobContext& context)
      : address(context.address_of(kernel.inputs[1])),
        target(
            split_at((kernel.node->op == Op::Scatter ? kernel.node->spec : kernel.inputs[0].spec).shape, 1)),
        count(kernel.inputs[1].spec.shape[1]) {
    const Shape& shape = kernel.inputs[1].spec.shape;
    strides = broadcast_strides(shape, row_major_strides(shape), shape);
  }

  bool picks_whole_rows() const { return strides[2] == 0; }

  /// The position in the target of element (outer, i, inner).
  std::int64_t position(Bindings bindings, std::int64_t outer, std::int64_t i, std::int64_t inner) const {
    const std::int64_t index =
        address.in<std::int32_t>(bindings)[outer * strides[0] + i * strides[1] + inner * strides[2]];
    return (outer * target.extent + std::clamp<std::int64_t>(index, 0, target.extent - 1)) * target.inner +
           inner;
  }
};

/// Copies of a few bytes are inlined.
void visit_run_bytes(std::int64_t bytes, const auto& visit) {
  switch (bytes) {
    case 4: return visit(std::integral_constant<std::int64_t, 4>());
    case 8: return visit(std::integral_constant<std::int64_t, 8>());
    case 12: return visit(std::integral_constant<std::int64_t, 12>());
    case 64: return visit(std::integral_constant<std::int64_t, 64>());
    default: return visit(bytes);
  }
}

void gather(const Kernel& kernel, const JobContext& context, Job& job) {
  const Indices indices(kernel, context);
  const auto element = static_cast<std::int64_t>(size_of(kernel.node->spec.dtype));
  const std::int64_t run = indices.picks_whole_rows() ? indices.target.inner : 1;
  job.tasks = indices.target.outer * indices.count;
  job.nanoseconds += static_cast<double>(kernel.node->spec.size()) / static_cast<double>(run);
  visit_run_bytes(run * element, [&](auto bytes) {
    job.run = [=, x = context.address_of(kernel.inputs[0]), y = context.address_of(kernel.outputs[0])](
                  Bindings bindings, std::int64_t first, std::int64_t last) {
      constexpr std::int64_t kRowsAhead = 8;
      const auto [outer, extent, inner] = indices.target;
      const std::int64_t step = indices.strides[1];
      std::byte* out = y.in(bindings) + first * inner * element;
      for (std::int64_t plane = first / indices.count; plane * indices.count < last; ++plane) {
        const std::int32_t* picks = indices.address.in<std::int32_t>(bindings) + plane * indices.strides[0];
        const auto source = [&, from = x.in(bindings) + plane * extent * inner * element](std::int64_t i,
                                                                                          std::int64_t j) {
          return from + (std::clamp<std::int64_t>(picks[i * step + j], 0, extent - 1) * inner + j) * element;
        };
        const std::int64_t end = std::min(indices.count, last - plane * indices.count);
        for (std::int64_t i = std::max<std::int64_t>(first - plane * indices.count, 0); i < end; ++i) {
          if (bytes >= 64) __builtin_prefetch(source(std::min(i + kRowsAhead, end - 1), 0));
          for (std::int64_t j = 0; j < inner; j += run, out += bytes) std::memcpy(out, source(i, j), bytes);
        }
      }
    };
  });
}

/// Applies those updates of one outer place that land among the elements [begin, end) of the result.
/// `out` starts at `begin`.
template <class T, class Out>
void scatter_within(const Indices& indices, Bindings bindings, std::int64_t outer, std::int64_t begin,
                    std::int64_t end, const T* updates, Out* out, const auto& combine) {
  const std::int64_t run = indices.picks_whole_rows() ? indices.target.inner : 1;
  for (std::int64_t i = 0; i < indices.count; ++i) {
    for (std::int64_t j = 0; j < indices.target.inner; j += run, updates += run) {
      const std::int64_t at = indices.position(bindings, outer, i, j);
      if (at < begin || at >= end) continue;
      Out* __restrict to = out + (at - begin);
      for (std::int64_t k = 0; k < run; ++k) to[k] = combine(to[k], updates[k]);
    }
  }
}

/// The same for sums, where so many updates may meet that float32 would drop the later ones.
void add_many_within(const Indices& indices, Bindings bindings, std::int64_t outer, std::int64_t begin,
                     std::int64_t end, const float* updates, float* out) {
  auto* totals = reinterpret_cast<double*>(thread_scratch(Scratch::Tile, (end - begin) * sizeof(double)));
  std::copy_n(out, end - begin, totals);
  scatter_within(indices, bindings, outer, begin, end, updates, totals, std::plus<>());
  for (std::int64_t i = 0; i < end - begin; ++i) out[i] = static_cast<float>(totals[i]);
}

/// A task is a row of the result. A thread looks at all the indices for its rows, so updates keep their
/// order.
void scatter(const Kernel& kernel, const JobContext& context, Job& job) {
  const Indices indices(kernel, context);
  const bool shares_rows = indices.picks_whole_rows() && indices.target.inner >= 8;
  const std::int64_t plane = indices.target.extent * indices.target.inner;
  const std::int64_t task_size =
      shares_rows || plane > 8 * indices.count * indices.target.inner ? indices.target.inner : plane;
  // Float64 totals cost a pass over the target, so it must not dwarf the updates.
  constexpr std::int64_t kFewestUpdates = 1 << 13;
  const bool adds_many = kernel.node->combine() == ir::Combine::Sum &&
                         kernel.node->spec.dtype == DType::Float32 &&
                         indices.count > std::max(kFewestUpdates, indices.target.extent / 4);
  job.tasks = kernel.node->spec.size() / task_size;
  const bool is_in_place = compiler::overlap(context.storages_of({kernel.inputs[0]}), job.writes);
  job.nanoseconds =
      (is_in_place ? 0 : job.nanoseconds) + 0.25 * static_cast<double>(kernel.inputs[2].spec.size());
  visit_compute_type(kernel.node->spec.dtype, [&]<class T>(T) {
    visit_combine<T>(kernel.node->combine(), [&](auto combine) {
      job.run = [=, in = context.addresses_of(kernel.inputs), is_uniform = kernel.inputs[0].spec.size() == 1,
                 y = context.address_of(kernel.outputs[0])](Bindings bindings, std::int64_t first,
                                                            std::int64_t last) {
        const T* x = in[0].in<T>(bindings);
        T* out = y.in<T>(bindings);
        for (std::int64_t begin = first * task_size; begin < last * task_size;) {
          const std::int64_t outer = begin / plane;
          const std::int64_t end = std::min((outer + 1) * plane, last * task_size);
          if (!is_in_place)
            is_uniform ? std::fill(out + begin, out + end, T(*x))
                       : void(std::copy(x + begin, x + end, out + begin));
          const T* updates = in[2].in<T>(bindings) + outer * indices.count * indices.target.inner;
          if (!adds_many) {
            scatter_within(indices, bindings, outer, begin, end, updates, out + begin, combine);
          } else if constexpr (std::same_as<T, float>) {
            add_many_within(indices, bindings, outer, begin, end, updates, out + begin);
          }
          begin = end;
        }
      };
    });
  });
}

void concatenate(const Kernel& kernel, const JobContext& context, Job& job) {
  const ArraySpec& result = kernel.node->spec;
  job.tasks = split_at(result.shape, kernel.node->axis()).outer;
  std::vector<std::size_t> run_bytes;
  for (const compiler::View& part : kernel.inputs) run_bytes.push_back(part.spec.bytes() / job.tasks);
  job.run = [run_bytes, row_bytes = result.bytes() / job.tasks, parts = context.addresses_of(kernel.inputs),
             y = context.address_of(kernel.outputs[0])](Bindings bindings, std::int64_t first,
                                                        std::int64_t last) {
    std::byte* out = y.in(bindings) + first * row_bytes;
    for (std::int64_t row = first; row < last; ++row) {
      for (std::size_t i = 0; i < parts.size(); ++i)
        out = std::copy_n(parts[i].in(bindings) + row * run_bytes[i], run_bytes[i], out);
    }
  };
}

void bitcast(const Kernel& kernel, const JobContext& context, Job& job) {
  job.tasks = static_cast<std::int64_t>(kernel.node->spec.bytes());
  job.run = [x = context.address_of(kernel.inputs[0]), y = context.address_of(kernel.outputs[0])](
                Bindings bindings, std::int64_t first, std::int64_t last) {
    std::memcpy(y.in(bindings) + first, x.in(bindings) + first, last - first);
  };
}

void check_index(const Kernel& kernel, const JobContext& context, Job& job) {
  job.can_fail = true;
  visit_compute_type(kernel.inputs[0].spec.dtype, [&]<class T>(T) {
    job.run = [node = *kernel.node, size = kernel.node->spec.size(), x = context.address_of(kernel.inputs[0]),
               y = context.address_of(kernel.outputs[0])](Bindings bindings, std::int64_t, std::int64_t) {
      const auto low = static_cast<double>(node.get(ir::attr::low));
      const auto high = static_cast<double>(node.get(ir::attr::high));
      for (std::int64_t i = 0; i < size; ++i) {
        const auto value = cast_number<double>(x.in<T>(bindings)[i]);
        if (!(value >= low && value < high)) throw runtime::IndexCheckError(node, i, value);
        const auto index = static_cast<std::int32_t>(value);
        if (std::is_floating_point_v<T> && index != value) throw runtime::IndexCheckError(node, i, value);
        y.in<std::int32_t>(bindings)[i] = index;
      }
    };
  });
}

}  // namespace

Job indexing_job(const Kernel& kernel, const JobContext& context) {
  Job job = context.job_for(kernel);
  job.nanoseconds = 0.25 * static_cast<double>(kernel.node->spec.size());
  switch (kernel.node->op) {
    case Op::Gather: gather(kernel, context, job); break;
    case Op::Scatter: scatter(kernel, context, job); break;
    case Op::Concatenate: concatenate(kernel, context, job); break;
    case Op::Bitcast: bitcast(kernel, context, job); break;
    default: check_index(kernel, context, job);
  }
  return job;
}

}  // namespace stoker::cpu
