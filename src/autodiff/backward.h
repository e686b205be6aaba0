// Reverse-mode differentiation, from graph to graph. What it adds can be differentiated again.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

/// Appends the nodes that carry each of `seeds` back from its output to `sources`.
/// A source that no gradient reaches gets an empty Value; an empty seed counts as zero.
/// With `is_open`, gradients pass through only the nodes that it marks.
Values backward(const Values& outputs, const Values& seeds, const Values& sources,
                const std::vector<bool>* is_open = nullptr);

}  // namespace stoker::ir
