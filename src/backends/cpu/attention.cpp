// Float32 attention, a block of queries at a time. A block's scores live and die in the thread's cache,
// and the backward pass computes them again, so memory does not grow with the square of the length.
#include "graph/composites/attention.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/job.h"
#include "backends/cpu/memory.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

using In = Matrix<const float>;
using Out = Matrix<float>;

In transposed(In m) { return {m.data, m.column_stride, m.row_stride}; }
In as_input(Out m) { return {m.data, m.row_stride, m.column_stride}; }

/// Some of one head's queries, and the keys that they may see.
struct Block {
  std::int64_t batch, head, first, queries, keys;
};

class Attention : ir::AttentionDims {
 public:
  Attention(const compiler::Kernel& kernel, const JobContext& context)
      : AttentionDims(*kernel.node, kernel.input_specs()),
        inputs_(context.addresses_of(kernel.inputs)),
        results_(context.addresses_of(kernel.outputs)),
        simd_(&context.simd()),
        // Short blocks leave out more of the keys that come after a query.
        block_queries_(skips_later_keys() && keys <= 256 ? 32 : 96) {}

  std::int64_t all_heads() const { return batch * heads; }
  std::int64_t blocks_in_head() const { return ceil_div(queries, block_queries_); }
  double forward_nanoseconds() const {
    return static_cast<double>(all_heads() * queries * keys) *
           (0.6 + 0.02 * static_cast<double>(width + value_width));
  }

  /// A task is one block.
  void forward(Bindings bindings, std::int64_t task) const {
    const Block block = block_at(task / blocks_in_head(), task % blocks_in_head());
    const Out weights = scratch(block, 1);
    weigh(bindings, block, weights);
    drop(bindings, block, weights, nullptr);
    multiply(block.queries, value_width, block.keys, as_input(weights),
             of_keys(inputs_[2].in<const float>(bindings), block, value_width),
             of_queries(results_[0].in<float>(bindings), block, value_width));
  }

  /// A task is one head, whose blocks add to the gradients of its keys and values in turn.
  void backward(Bindings bindings, std::int64_t task) const {
    const Out to_keys = of_keys(results_[1].in<float>(bindings), block_at(task, 0), width);
    const Out to_values = of_keys(results_[2].in<float>(bindings), block_at(task, 0), value_width);
    for (std::int64_t key = 0; key < keys; ++key) {
      std::fill_n(to_keys.at(key, 0), width, 0.0F);
      std::fill_n(to_values.at(key, 0), value_width, 0.0F);
    }
    const auto input = [&](int i) { return inputs_[i].in<const float>(bindings); };
    for (std::int64_t i = 0; i < blocks_in_head(); ++i) {
      const Block block = block_at(task, i);
      const Out weights = scratch(block, 3);
      const Out slopes = weights.from(block.queries, 0);
      const In g = of_queries(input(4), block, value_width);
      weigh(bindings, block, weights);
      multiply(block.queries, block.keys, value_width, g, transposed(of_keys(input(2), block, value_width)),
               slopes);
      const Out kept = dropout > 0 ? slopes.from(block.queries, 0) : weights;
      if (dropout > 0) std::copy_n(weights.data, block.queries * block.keys, kept.data);
      drop(bindings, block, kept, slopes.data);
      multiply(block.keys, value_width, block.queries, transposed(as_input(kept)), g, to_values, true);
      simd_->rows->softmax_gradient(weights.data, block.queries, block.keys, slopes.data);
      if (has_bias) apply_masks(bindings, block, slopes, 0, 0);
      multiply(block.queries, width, block.keys, as_input(slopes), of_keys(input(1), block, width),
               of_queries(results_[0].in<float>(bindings), block, width));
      multiply(block.keys, width, block.queries, transposed(as_input(slopes)),
               of_queries(input(0), block, width), to_keys, true);
    }
  }

 private:
  Block block_at(std::int64_t head, std::int64_t number) const {
    const std::int64_t first = number * block_queries_;
    const std::int64_t count = std::min(block_queries_, queries - first);
    return {head / heads, head % heads, first, count,
            skips_later_keys() ? std::min(keys, first + count) : keys};
  }

  template <class T>
  Matrix<T> of_keys(T* data, const Block& block, std::int64_t columns) const {
    return {data + (block.batch * keys * heads + block.head) * columns, heads * columns, 1};
  }

  template <class T>
  Matrix<T> of_queries(T* data, const Block& block, std::int64_t columns) const {
    return {data + ((block.batch * queries + block.first) * heads + block.head) * columns, heads * columns,
            1};
  }

  static Out scratch(const Block& block, std::int64_t copies) {
    return {reinterpret_cast<float*>(
                thread_scratch(Scratch::Scores, copies * block.queries * block.keys * sizeof(float))),
            block.keys, 1};
  }

  void multiply(std::int64_t rows, std::int64_t columns, std::int64_t depth, In a, In b, Out c,
                bool adds = false) const {
    for (std::int64_t j = 0; j < columns; j += kGemmColumns)
      simd_->gemm->f32({.rows = rows,
                        .columns = std::min(kGemmColumns, columns - j),
                        .depth = depth,
                        .a = a,
                        .b = b.from(0, j),
                        .c = c.from(0, j),
                        .adds_to_c = adds});
  }

  /// Adds `share` of the bias to `scores`, and sets those of hidden keys to `hidden`.
  void apply_masks(Bindings bindings, const Block& block, Out scores, float share, float hidden) const {
    for (std::int64_t i = 0; i < block.queries; ++i) {
      float* row = scores.at(i, 0);
      if (has_bias) {
        const float* bias = inputs_.back().in<float>(bindings) + block.batch * bias_strides[0] +
                            block.head * bias_strides[1] + (block.first + i) * bias_strides[2];
        simd_->rows->add_bias(bias, bias_strides[3] == 0, share, hidden, block.keys, row);
      }
      if (is_causal) std::fill(row + std::min(block.keys, block.first + i + 1), row + block.keys, hidden);
    }
  }

  /// The same elements of `also`, if it is given.
  void drop(Bindings bindings, const Block& block, Out weights, float* also) const {
    if (dropout == 0) return;
    const std::uint32_t* seeds =
        inputs_[place_of_seeds(inputs_.size())].in<std::uint32_t>(bindings) + 3 * block.batch;
    for (std::int64_t i = 0; i < block.queries; ++i) {
      const auto first = static_cast<std::uint32_t>((block.head * queries + block.first + i) * keys);
      simd_->math->drop({seeds[0], seeds[1], seeds[2] + first}, 1 - dropout, block.keys, weights.at(i, 0),
                        also != nullptr ? also + i * block.keys : nullptr);
    }
  }

  void weigh(Bindings bindings, const Block& block, Out weights) const {
    multiply(block.queries, block.keys, width, of_queries(inputs_[0].in<const float>(bindings), block, width),
             transposed(of_keys(inputs_[1].in<const float>(bindings), block, width)), weights);
    apply_masks(bindings, block, weights, 1, ir::kHiddenScore);
    simd_->rows->subtract_row_max(weights.data, block.queries, block.keys, weights.data);
    simd_->math->find(ir::Op::Exp)(weights.data, weights.data, nullptr, nullptr, block.queries * block.keys);
    simd_->rows->divide_by_row_sum(weights.data, block.queries, block.keys);
  }

  std::vector<Address> inputs_, results_;
  const SimdKernels* simd_;
  std::int64_t block_queries_;
};

}  // namespace

Job attention_job(const compiler::Kernel& kernel, const JobContext& context) {
  const Attention attention(kernel, context);
  const bool is_forward = kernel.node->op == ir::Op::Attention;
  Job job = context.job_for(kernel);
  job.tasks = attention.all_heads() * (is_forward ? attention.blocks_in_head() : 1);
  job.nanoseconds = attention.forward_nanoseconds() * (is_forward ? 1 : 2);
  job.run = [attention, is_forward](Bindings bindings, std::int64_t first, std::int64_t last) {
    for (std::int64_t task = first; task < last; ++task)
      is_forward ? attention.forward(bindings, task) : attention.backward(bindings, task);
  };
  return job;
}

}  // namespace stoker::cpu
