// Activations, losses, normalisation and attention. relu, sigmoid, softplus and tanh are in elementwise.h.
#pragma once

#include "stoker/array.h"

namespace stoker {

Array relu6(const Array& x);
Array leaky_relu(const Array& x, double negative_slope = 0.2);
Array elu(const Array& x, double alpha = 1);
Array celu(const Array& x, double alpha = 1);
Array selu(const Array& x);
Array gelu(const Array& x, bool approximate = true);
Array silu(const Array& x);
Array softsign(const Array& x);
Array log_sigmoid(const Array& x);
Array hard_sigmoid(const Array& x);
Array hard_silu(const Array& x);

Array softmax(const Array& x, int axis = -1);
Array log_softmax(const Array& x, int axis = -1);

/// A label that is out of range or NaN gives all zeros. A fraction within the range throws OutOfRangeError.
Array one_hot(const Array& labels, std::int64_t classes, int axis = -1, DType dtype = DType::Float32);

/// The loss of each row. `labels` has the shape of `logits` without the class axis. A label that is
/// out of range or a fraction throws OutOfRangeError, and the step that met it changes no variable.
Array sparse_cross_entropy(const Array& logits, const Array& labels, int axis = -1);

/// The same for `targets` that are distributions, with the shape of `logits`. A class that is masked by
/// -inf adds nothing where its target is 0.
Array cross_entropy(const Array& logits, const Array& targets, int axis = -1);

/// The loss of each element.
Array binary_cross_entropy(const Array& logits, const Array& targets);

/// The nearest point to `x` on the probability simplex (Martins and Astudillo, 2016).
Array sparsemax(const Array& x, int axis = -1);

struct LayerNormOptions {
  Axes axes = {-1};
  /// Each has the extents of `axes`, from the first axis to the last, or else broadcasts to the input.
  std::optional<Array> scale, offset;
  double epsilon = 1e-3;  ///< Added to the variance.
};

/// `x` with a mean of 0 and a variance of 1 over the axes, times the scale, plus the offset. 16-bit floats
/// are computed in float32.
Array layer_norm(const Array& x, const LayerNormOptions& options = {});

struct AttentionOptions {
  std::optional<Array> bias;    ///< Added to the scores. It broadcasts to [batch, heads, queries, keys].
  std::optional<Array> mask;    ///< Likewise; false hides a key from a query.
  std::optional<double> scale;  ///< Of the scores. By default, one over the root of the width.
  bool is_causal = false;
  double dropout = 0;                ///< The share of the weights that is dropped, as random::dropout would.
  std::optional<Array> dropout_key;  ///< Needed for that.
};

/// Softmax attention over arrays of [batch, tokens, heads, width]. Groups of query heads may share a key
/// head.
Array attention(const Array& query, const Array& key, const Array& value,
                const AttentionOptions& options = {});

}  // namespace stoker
