// Turns runs of lane instructions into x86 machine code, which gives the same bits.
//
// The interpreter finishes one op on a whole tile before it starts the next, so the divider idles during the
// additions, and the adders during a square root. In one loop they overlap, and temporaries stay in
// registers.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "backends/cpu/simd/lane_code.h"

namespace stoker::cpu {

/// What the assembler must know of an entry of the pointer table.
enum class LaneRole : std::uint8_t { Other, Temporary, Prefetched };

struct AssembledLanes {
  std::vector<LaneInstruction> code;  // empty if nothing was worth it, or the target has no assembler
  std::vector<std::shared_ptr<const void>> owners;
};

AssembledLanes assemble(std::span<const LaneInstruction> code, std::span<const LaneRole> roles,
                        std::string_view target);

}  // namespace stoker::cpu
