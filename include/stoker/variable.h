#pragma once

#include "stoker/array.h"

namespace stoker {

namespace detail {
struct VariableState;
}

/// A mutable array: weights, optimizer state, metric totals. Copies refer to the same variable.
///
/// A traced function's reads and writes happen, in program order, each time its program runs.
class Variable {
 public:
  explicit Variable(const Array& initial);

  const ArraySpec& spec() const;

  /// A snapshot, which later writes leave as it is.
  Array value() const;

  /// `value` must have the variable's shape and dtype.
  void assign(const Array& value) const;

 private:
  friend struct detail::VariableState;
  std::shared_ptr<detail::VariableState> state_;
};

using Variables = std::vector<Variable>;

}  // namespace stoker
