// Moves tiles between a stack of matrices in any layout and dense memory.
#pragma once

#include <array>

#include "runtime/host_reader.h"

namespace stoker::tiles {

/// Pair, row and column.
using Triple = std::array<std::int64_t, 3>;

class Stack {
 public:
  /// Dense tiles have `dtype`.
  Stack(const HostView& view, DType dtype);

  /// Whether the pairs' elements alternate in memory, so that reading one pair reads them all.
  bool interleaves_pairs() const;

  /// What lies beyond the stack's edge is read as zeros, and is not written.
  void read(const Triple& corner, const Triple& extents, std::byte* to, int threads) const;
  void write(const Triple& corner, const Triple& extents, const std::byte* from, int threads) const;
  /// Has the system start to page a tile in.
  void expect(const Triple& corner, const Triple& extents) const;

 private:
  Triple inside(const Triple& corner, const Triple& extents) const;
  std::byte* address_of(const Triple& place) const;
  void prefetch_next_row(const std::byte* run, std::int64_t pair, std::int64_t pairs,
                         std::int64_t count) const;
  /// Calls `visit(place, length)` for short runs along the tile's rows, in the order of the stack's memory.
  void for_each_run(const Triple& extents, int threads, const auto& visit) const;

  HostView view_;
  Strides strides_;
  DType dtype_;
  runtime::HostReader row_reader_;
};

}  // namespace stoker::tiles
