// Reverse-mode differentiation. Calls may nest, for higher derivatives.
#pragma once

#include "stoker/program.h"
#include "stoker/variable.h"

namespace stoker {

struct Differentiated {
  Arrays outputs;
  /// For the inputs, then the variables. Empty where the first output does not depend on one.
  std::vector<std::optional<Array>> gradients;
};

/// Calls `function` on `inputs` and differentiates its first output, which must be a float scalar.
/// Outside a trace its operations run as they are called, so it may look at their values.
Differentiated differentiate(const ArrayFunction& function, const Arrays& inputs,
                             const Variables& variables = {});

struct ValueAndGrad {
  Array value;
  Arrays gradients;
};

/// The common case: one scalar, with zeros for a variable that it does not depend on.
ValueAndGrad value_and_grad(const std::function<Array()>& loss, const Variables& variables);

/// `outputs`, with gradients that go to `sources` alone. `backward` is traced once: it receives a gradient
/// for each output, and gives one for each source.
Arrays with_gradient(const Arrays& outputs, const Arrays& sources, const ArrayFunction& backward);

/// Calls `function`. A compiled backward pass computes its intermediate values again, rather than keeping
/// them.
Arrays remat(const std::function<Arrays()>& function);

}  // namespace stoker
