// Cache blocking: runs a long chain of operations on a few rows of the batch at a time.
//
// A whole batch's activations outgrow the caches, so each kernel would read them from memory and write them
// back. A block of rows goes through the chain while its activations are near, and needs no barrier on the
// way. Each chain becomes a Scan that carries nothing. Sums over the rows, such as the weights' gradients,
// are stacked by block and added afterwards. The shapes alone decide the blocks.
#pragma once

#include "compile/compile.h"

namespace stoker::compiler {

/// The label of those scans.
inline constexpr std::string_view kBlocksOfRows = "blocks of rows";

/// The first `options.inputs` parameters may hold the batch. None if blocks would gain nothing.
std::optional<ir::Graph> block_rows(const ir::Graph& graph, const Options& options);

}  // namespace stoker::compiler
