// Recurrent layers, each as one kernel forward and one backward. Arrays have time as their first axis.
#pragma once

#include "stoker/array.h"

namespace stoker {

/// At each step a cell has some sums for each unit: its input, plus the state's product with the weights.
enum class Cell : std::uint8_t {
  Simple,  ///< One sum.
  Gru,     ///< Update, reset, and the candidate's recurrent and direct parts. The last has no weights.
  Lstm,    ///< Input, forget, candidate and output. Its state is the output and the memory.
};

/// With Keras' default parameters.
enum class Activation : std::uint8_t {
  Linear,
  Tanh,
  Sigmoid,
  HardSigmoid,
  HardTanh,
  Relu,
  Relu6,
  LeakyRelu,
  Elu,
  Selu,
  Gelu,
  Silu,
  Mish,
  Softplus,
  Softsign,
  Exponential
};

struct RecurrenceOptions {
  Activation activation = Activation::Tanh;
  Activation gate_activation = Activation::Sigmoid;
  /// [time, batch]. Where it is false, the state stays as it is.
  std::optional<Array> mask;
  /// [batch, columns of the weights]. Each gate's part scales the state on its way into that gate.
  std::optional<Array> dropout;
};

/// `inputs` is [time, batch, sums * units], `weights` [units, gates * units], and each part of `state`
/// [batch, units]. Gives each part's history, [time + 1, batch, units], which starts with `state`.
Arrays recurrence(Cell cell, const Array& inputs, const Array& weights, const Arrays& state,
                  const RecurrenceOptions& options = {});

}  // namespace stoker
