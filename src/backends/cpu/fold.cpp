// Pooling and depthwise convolution: a few strided taps, combined for a run of channels at a time.
#include <algorithm>

#include "backends/cpu/combine.h"
#include "backends/cpu/job.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/offset_iterator.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

using compiler::StridedAxes;

struct FoldOperand {
  Address address;
  StridedAxes places;
  std::vector<std::int64_t> taps;

  FoldOperand(const compiler::View& view, const Axes& folded, const JobContext& context)
      : address(context.address_of(view)), places(view, other_axes(folded, rank_of(view.spec.shape) - 1)) {
    const StridedAxes axes(view, folded);
    taps.resize(axes.size());
    OffsetIterator offsets(axes, 0);
    for (std::int64_t& tap : taps) tap = offsets.next();
  }
};

/// Any dtype but float32, which has SIMD kernels.
template <class T>
void fold_plainly(const FoldRow<T>& row, ir::Combine combine) {
  for (std::int64_t c = 0; c < row.channels; ++c) {
    T best = combine == ir::Combine::Max ? row.x[row.x_taps[0] + c] : T(0);
    std::int32_t where = 0;
    for (std::int32_t tap = 0; tap < row.taps; ++tap) {
      const T next = row.x[row.x_taps[tap] + c];
      if (combine == ir::Combine::Sum) {
        best += row.weights != nullptr ? next * row.weights[row.weight_taps[tap] + c] : next;
      } else if (displaces<true>(next, best)) {
        best = next, where = tap;
      }
    }
    if (row.wants_position) {
      static_cast<std::int32_t*>(row.out)[c] = where;
    } else {
      static_cast<T*>(row.out)[c] = best;
    }
  }
}

constexpr std::int64_t kMostTapsInAChain = 512;

/// One chain of float32 additions over a very wide window would drift.
void sum_in_chains(const FoldRow<float>& row, const FoldKernels& simd) {
  auto* totals = reinterpret_cast<double*>(thread_scratch(Scratch::Tile, row.channels * sizeof(double)));
  auto* out = static_cast<float*>(row.out);
  std::fill_n(totals, row.channels, 0.0);
  for (std::int64_t first = 0; first < row.taps; first += kMostTapsInAChain) {
    FoldRow<float> chain = row;
    chain.x_taps += first;
    chain.weight_taps += first;
    chain.taps = std::min(kMostTapsInAChain, row.taps - first);
    simd.sum(chain);
    for (std::int64_t c = 0; c < row.channels; ++c) totals[c] += out[c];
  }
  for (std::int64_t c = 0; c < row.channels; ++c) out[c] = static_cast<float>(totals[c]);
}

}  // namespace

Job fold_job(const compiler::Kernel& kernel, const JobContext& context) {
  const ir::Node& node = *kernel.node;
  const std::int64_t channels = node.spec.shape.back();
  const FoldOperand x(kernel.inputs.front(), node.get(ir::attr::axes), context);
  const FoldOperand weights(kernel.inputs.back(), node.get(ir::attr::axes), context);

  Job job = context.job_for(kernel);
  job.tasks = x.places.size();
  job.nanoseconds =
      static_cast<double>(job.tasks * std::ssize(x.taps)) * (1 + 0.04 * static_cast<double>(channels));
  visit_compute_type(kernel.inputs[0].spec.dtype, [&]<class T>(T) {
    job.run = [=, has_weights = kernel.inputs.size() == 2, out = context.address_of(kernel.outputs[0]),
               row_bytes = node.spec.bytes() / job.tasks, combine = node.combine(), op = node.op,
               simd = context.simd().folds](Bindings bindings, std::int64_t first, std::int64_t last) {
      OffsetIterator x_places(x.places, first);
      OffsetIterator weight_places(weights.places, first);
      FoldRow<T> row{.x_taps = x.taps.data(),
                     .weight_taps = weights.taps.data(),
                     .taps = std::ssize(x.taps),
                     .channels = channels,
                     .wants_position = op == ir::Op::ArgFold};
      for (std::int64_t task = first; task < last; ++task) {
        row.x = x.address.in<T>(bindings) + x_places.next();
        if (has_weights) row.weights = weights.address.in<T>(bindings) + weight_places.next();
        row.out = out.in(bindings) + task * row_bytes;
        if constexpr (std::same_as<T, float>) {
          if (combine == ir::Combine::Max) {
            simd->max(row);
          } else {
            row.taps > kMostTapsInAChain ? sum_in_chains(row, *simd) : simd->sum(row);
          }
        } else {
          fold_plainly(row, combine);
        }
      }
    };
  });
  return job;
}

}  // namespace stoker::cpu
