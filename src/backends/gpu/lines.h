// How a block's threads share lines to reduce. Every kernel does it alike, so fusion changes no rounding.
#pragma once

#include "backends/gpu/code.h"

namespace stoker::gpu {

/// `group` threads share each of a block's `lines`, and take every `group`th element. Neighbouring threads
/// read neighbouring elements, whichever axis that is along.
struct LineSharing {
  /// A larger group combines its totals in two steps, the first of which leaves this many.
  static constexpr std::int64_t kLastTotals = 16;

  std::int64_t group, lines;
  bool is_along_rows;

  LineSharing(std::int64_t length, std::int64_t inner);

  /// Declares the thread's place: it is `member` of the group that has the block's line `slot`.
  std::string declaration() const;
};

/// The most elements, `inner` apart, that a group keeps in its registers.
std::int64_t longest_held_line(std::int64_t inner);

}  // namespace stoker::gpu
