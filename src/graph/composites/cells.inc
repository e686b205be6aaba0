// The equations of the recurrent cells, for one unit. The graph's reference, the SIMD kernels and the
// GPU generator each include them, in a namespace that has their own number type `V`, its arithmetic, and:
//   like(x, n)                 the constant n
//   where_positive(x, a, b)    x > 0 ? a : b
//   exp, expm1, erf, tanh, sigmoid, softplus
//   STOKER_CELL_HOT, STOKER_CELL_COLD    how to declare a function

// NOLINTBEGIN(performance-unnecessary-value-param): in the SIMD kernels a V is a register
struct Activated {
  V value, slope;
};

STOKER_CELL_COLD Activated activate_rarely(Activation activation, V x) {
  const V zero = like(x, 0);
  const V one = like(x, 1);
  const auto clipped = [&](V v, double low, double high) {
    const V above = v - like(x, low);
    const V below = like(x, high) - v;
    return Activated{where_positive(-above, like(x, low), where_positive(-below, like(x, high), v)),
                     where_positive(above, where_positive(below, one, zero), zero)};
  };
  const auto gated = [&](V gate, V gate_slope) { return Activated{x * gate, gate + x * gate_slope}; };
  switch (activation) {
    case Activation::HardSigmoid: {
      const Activated ramp = clipped(x + like(x, 3), 0, 6);
      return {ramp.value / like(x, 6), ramp.slope / like(x, 6)};
    }
    case Activation::HardTanh: return clipped(x, -1, 1);
    case Activation::Relu: return {where_positive(-x, zero, x), where_positive(x, one, zero)};
    case Activation::Relu6: return clipped(x, 0, 6);
    case Activation::LeakyRelu: return gated(where_positive(-x, like(x, 0.2), one), zero);
    case Activation::Elu: return {where_positive(x, x, expm1(x)), where_positive(x, one, exp(x))};
    case Activation::Selu: {
      const V scale = like(x, 1.0507009873554805);
      const V alpha = like(x, 1.6732632423543772);
      return {scale * where_positive(x, x, alpha * expm1(x)), scale * where_positive(x, one, alpha * exp(x))};
    }
    case Activation::Gelu:
      return gated((one + erf(x * like(x, 0.7071067811865476))) * like(x, 0.5),
                   exp(x * x * like(x, -0.5)) * like(x, 0.3989422804014327));
    case Activation::Silu: {
      const V gate = sigmoid(x);
      return gated(gate, gate * (one - gate));
    }
    case Activation::Mish: {
      const V gate = tanh(softplus(x));
      return gated(gate, (one - gate * gate) * sigmoid(x));
    }
    case Activation::Softplus: return {softplus(x), sigmoid(x)};
    case Activation::Softsign: {
      const V size = one + where_positive(x, x, -x);
      return {x / size, one / (size * size)};
    }
    case Activation::Exponential: return {exp(x), exp(x)};
    default: return {x, one};
  }
}

STOKER_CELL_HOT Activated activate(Activation activation, V x) {
  if (activation == Activation::Sigmoid) {
    const V y = sigmoid(x);
    return {y, y * (like(x, 1) - y)};
  }
  if (activation == Activation::Tanh) {
    const V y = tanh(x);
    return {y, like(x, 1) - y * y};
  }
  return activate_rarely(activation, x);
}

/// A state, or its gradient. Only an LSTM has a memory.
struct CellState {
  V output, memory;
};

struct CellSums {
  V of[4];
};

struct CellGradient {
  CellSums sums;
  CellState before;  // leaves out what comes through the weights
};

/// The first part of `advance`. An LSTM's output is still only its gate.
template <Cell kCell>
STOKER_CELL_HOT CellState remember(ir::CellFunctions f, const CellSums& sums, CellState before) {
  if constexpr (kCell == Cell::Simple) {
    return {activate(f.activation, sums.of[0]).value, before.memory};
  } else if constexpr (kCell == Cell::Gru) {
    const V update = activate(f.gate, sums.of[0]).value;
    const V reset = activate(f.gate, sums.of[1]).value;
    const V candidate = activate(f.activation, sums.of[3] + reset * sums.of[2]).value;
    return {update * before.output + (like(update, 1) - update) * candidate, before.memory};
  } else {
    const V input = activate(f.gate, sums.of[0]).value;
    const V forget = activate(f.gate, sums.of[1]).value;
    const V candidate = activate(f.activation, sums.of[2]).value;
    const V output = activate(f.gate, sums.of[3]).value;
    return {output, forget * before.memory + input * candidate};
  }
}

/// The second part.
template <Cell kCell>
STOKER_CELL_HOT CellState show(ir::CellFunctions f, CellState s) {
  if constexpr (kCell == Cell::Lstm) s.output = s.output * activate(f.activation, s.memory).value;
  return s;
}

template <Cell kCell>
STOKER_CELL_HOT CellState cell_forward(ir::CellFunctions f, const CellSums& sums, CellState before) {
  return show<kCell>(f, remember<kCell>(f, sums, before));
}

/// Carries `g`, the gradient of the state after a step, back over it. The gates are computed again.
template <Cell kCell>
STOKER_CELL_HOT CellGradient cell_backward(ir::CellFunctions f, const CellSums& sums, CellState before,
                                           V memory_after, CellState g) {
  const V zero = like(g.output, 0);
  if constexpr (kCell == Cell::Simple) {
    return {{{g.output * activate(f.activation, sums.of[0]).slope, zero, zero, zero}}, {zero, zero}};
  } else if constexpr (kCell == Cell::Gru) {
    const Activated update = activate(f.gate, sums.of[0]);
    const Activated reset = activate(f.gate, sums.of[1]);
    const Activated candidate = activate(f.activation, sums.of[3] + reset.value * sums.of[2]);
    const V inner = g.output * (like(zero, 1) - update.value) * candidate.slope;
    return {{{g.output * (before.output - candidate.value) * update.slope, inner * sums.of[2] * reset.slope,
              inner * reset.value, inner}},
            {g.output * update.value, zero}};
  } else {
    const Activated input = activate(f.gate, sums.of[0]);
    const Activated forget = activate(f.gate, sums.of[1]);
    const Activated candidate = activate(f.activation, sums.of[2]);
    const Activated output = activate(f.gate, sums.of[3]);
    const Activated shown = activate(f.activation, memory_after);
    const V memory = g.memory + g.output * output.value * shown.slope;
    return {{{memory * candidate.value * input.slope, memory * before.memory * forget.slope,
              memory * input.value * candidate.slope, g.output * shown.value * output.slope}},
            {zero, memory * forget.value}};
  }
}
// NOLINTEND(performance-unnecessary-value-param)
