// Finds a formula for each number that differs between the samples of a graph.
#pragma once

#include "serve/description.h"

namespace stoker::serve {

struct Fit {
  Formulas formulas;
  std::vector<int> formula_of;  // for each number, or kFixed
  /// A number that no formula gives.
  std::optional<std::size_t> unexplained;
  /// A number whose formula might be another, such as (n + 1) / 8 or (n + 2) / 8, until more sizes are seen.
  std::optional<std::size_t> doubtful;
};

/// `sizes` and `numbers` have an entry for each sample. Only a formula that gives every bit is accepted.
Fit fit_formulas(const std::vector<FreeAxis>& axes, const std::vector<Shape>& sizes,
                 const std::vector<const std::vector<Number>*>& numbers);

}  // namespace stoker::serve
