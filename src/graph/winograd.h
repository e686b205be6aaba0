// 3x3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016). A tile of 2x2 results takes 16
// products in place of 36, and one of 4x4 takes 36 in place of 144.
//
// Only gradients use the larger tile. It rounds a few times worse, and mixes each result with inputs outside
// its window, so a blank patch would not give the exact zero on which a ReLU's gradient depends.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

namespace attr {
inline constexpr Key<int> tile{"tile"};  // its side
}  // namespace attr

/// The side of the tile that a convolution, or one of its gradients, would gain most by. 0 for none.
int winograd_tile(const Node& node, const Values& inputs);

Value as_winograd_convolution(const Node& node, const Values& inputs, int tile);

}  // namespace stoker::ir
