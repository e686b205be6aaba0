// The one way from arrays to the IR: a piece of graph is recorded inside a trace, and run outside one.
#pragma once

#include <utility>

#include "graph/value.h"
#include "runtime/function_ref.h"
#include "stoker/array.h"

namespace stoker::detail {

using GraphBuilder = FunctionRef<ir::Values(ir::Graph&, const ir::Values&)>;

Arrays apply_graph(GraphBuilder build, const Arrays& inputs);

/// For the usual piece: a Value for each array in, and one Value out.
template <class Build, std::same_as<Array>... Inputs>
Array apply(const Build& build, const Inputs&... inputs) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return apply_graph(
        [&](ir::Graph&, const ir::Values& values) { return ir::Values{build(values[kIndex]...)}; },
        {inputs...})[0];
  }(std::index_sequence_for<Inputs...>());
}

}  // namespace stoker::detail
