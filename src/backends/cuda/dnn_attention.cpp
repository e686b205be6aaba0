// Attention through cuDNN. It finds its fused kernels only for graphs of just these forms.
#include <cmath>

#include "backends/cuda/dnn_graph.h"

namespace stoker::cuda {
namespace {

using Tensor = DnnGraph::Tensor;

/// Earlier ones have faults in these kernels.
constexpr std::size_t kOldestVersion = 91002;

class AttentionCall final : public gpu::LibraryCall, gpu::LibraryAttention {
 public:
  AttentionCall(Library<CudnnApi>& dnn, const gpu::LibraryAttention& attention)
      : LibraryAttention(attention),
        dnn_(dnn),
        graph_(dnn),
        type_(dtype == DType::Float16 ? kDnnFloat16 : kDnnBFloat16) {
    is_backward ? add_gradient() : add_forward();
  }

  bool compile(std::int64_t most_scratch) { return graph_.compile(most_scratch); }
  std::int64_t scratch_bytes() const override { return graph_.scratch_bytes(); }

  void queue(std::span<const ir::Place> arrays, ir::Place scratch) override {
    const std::scoped_lock lock(dnn_.mutex);
    const Context::Guard guard(dnn_.context);
    graph_.queue(arrays, scratch);
  }

 private:
  Tensor tokens(int place, std::int64_t count, std::int64_t columns) {
    return graph_.array(place, type_, {batch, heads, count, columns},
                        {{count * heads * columns, columns, heads * columns, 1}});
  }

  Tensor transposed_keys(int place, std::int64_t columns) {
    return graph_.array(place, type_, {batch, heads, columns, keys},
                        {{keys * heads * columns, columns, 1, heads * columns}});
  }

  Tensor for_each_query(int place) { return graph_.array(place, kDnnFloat32, {batch, heads, queries, 1}); }

  Tensor masked(const Tensor& scores) {
    if (!is_causal) return scores;
    return graph_.pointwise(kDnnSelect, {scores, graph_.number(-INFINITY), graph_.lower_triangle(scores)});
  }

  void add_forward() {
    DnnGraph& g = graph_;
    const Tensor query = tokens(kQuery, queries, width);
    const Tensor products = g.matmul(query, transposed_keys(kKey, width));
    const Tensor scores = masked(g.pointwise(kDnnMultiply, {products, g.number(static_cast<float>(scale))}));
    const Tensor most = g.reduce_rows(kDnnMaximum, scores);
    const Tensor powers = g.pointwise(kDnnExp, {g.pointwise(kDnnSubtract, {scores, most})});
    const Tensor total = g.reduce_rows(kDnnSum, powers);
    const Tensor log_total = g.pointwise(kDnnLog, {total});
    g.pointwise(kDnnAdd, {most, log_total}, for_each_query(kStatistics));
    const Tensor weights = g.pointwise(kDnnDivide, {powers, total}, g.inner(type_, powers.shape));
    const Tensor value = tokens(kValue, keys, value_width);
    g.matmul(weights, value, tokens(kResult, queries, value_width));
  }

  /// The queries' gradient is written as a product of its own. With a float32 total before it, cuDNN would
  /// add to that atomically, in any order.
  void add_gradient() {
    DnnGraph& g = graph_;
    const Tensor query = tokens(kQuery, queries, width);
    const Tensor key = transposed_keys(kKey, width);
    const Tensor incoming = tokens(kIncoming, queries, value_width);
    const Tensor factor = g.number(static_cast<float>(scale));
    const Tensor along = for_each_query(kRowProducts);
    const Tensor terms = g.pointwise(kDnnMultiply, {incoming, tokens(kResult, queries, value_width)});
    g.pointwise(kDnnMultiply, {g.reduce_rows(kDnnSum, terms), g.number(1)}, along);

    const Tensor scores = g.pointwise(kDnnMultiply, {g.matmul(query, key), factor});
    const Tensor weights =
        g.pointwise(kDnnExp, {masked(g.pointwise(kDnnSubtract, {scores, for_each_query(kStatistics)}))});
    const Tensor of_value = tokens(kValueGradient, keys, value_width);
    g.matmul(g.transposed(weights, type_), incoming, of_value);

    const Tensor centred =
        g.pointwise(kDnnSubtract, {g.matmul(incoming, transposed_keys(kValue, value_width)), along});
    const Tensor slopes = g.pointwise(kDnnMultiply, {g.pointwise(kDnnMultiply, {centred, weights}), factor});
    const Tensor of_key = tokens(kKeyGradient, keys, width);
    g.matmul(g.transposed(slopes, type_), query, of_key);
    const Tensor of_query = tokens(kQueryGradient, queries, width);
    g.matmul(slopes, g.transposed(key, type_), of_query);
  }

  Library<CudnnApi>& dnn_;
  DnnGraph graph_;
  int type_;
};

}  // namespace

std::optional<std::string> load_for_attention(Library<CudnnApi>& dnn) {
  std::optional<std::string> version = dnn.load();
  if (!version || dnn.api->version() >= kOldestVersion) return version;
  runtime::warn(text("large attention in 16 bits runs slower without cuDNN 9.10.2 or newer, and ",
                     dnn.api->library.path(),
                     " is older. Upgrade the package nvidia-cudnn-cu12 or nvidia-cudnn-cu13."));
  return std::nullopt;
}

std::unique_ptr<gpu::LibraryCall> plan_attention(Library<CudnnApi>& dnn,
                                                 const gpu::LibraryAttention& attention,
                                                 std::int64_t most_scratch) {
  const std::scoped_lock lock(dnn.mutex);
  const Context::Guard guard(dnn.context);
  auto call = std::make_unique<AttentionCall>(dnn, attention);
  return call->compile(most_scratch) ? std::move(call) : nullptr;
}

}  // namespace stoker::cuda
