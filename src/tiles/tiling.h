// Cuts a stack of products into equal tiles that every device can hold.
#pragma once

#include "runtime/backend.h"
#include "tiles/stack.h"

namespace stoker::tiles {

struct Extents {
  std::int64_t pairs, rows, columns, depth;

  Triple of_a() const { return {pairs, rows, depth}; }
  Triple of_b() const { return {pairs, depth, columns}; }
  Triple of_result() const { return {pairs, rows, columns}; }
};

/// A tile of the result takes several steps along the depth.
struct Tiling {
  DType dtype;
  Extents whole, tile;

  std::int64_t tiles() const;
  std::int64_t steps_in_a_tile() const;
  Extents corner_of(std::int64_t number, std::int64_t step) const;
  std::size_t bytes_of(const Triple& extents) const {
    return extents[0] * extents[1] * extents[2] * size_of(dtype);
  }

  /// Bound as (a, b, result, workspace). All but a tile's first step add to the result.
  std::unique_ptr<runtime::Executable> load_step(runtime::Backend& device, bool adds) const;
};

/// Of each buffer: a GPU fills one while it works on another.
int copies_on(const runtime::Backend& device);

/// With `keeps_pairs_together`, a tile has all the pairs for as long as it can.
Tiling choose_tiling(DType dtype, const Extents& whole, bool keeps_pairs_together,
                     std::span<runtime::Backend* const> devices);

}  // namespace stoker::tiles
