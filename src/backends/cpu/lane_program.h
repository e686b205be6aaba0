// An element program, translated for the lane machine.
#pragma once

#include <array>
#include <deque>

#include "backends/cpu/job.h"
#include "backends/cpu/lane_assembler.h"
#include "runtime/host_reader.h"

namespace stoker::cpu {

/// Where an entry of the machine's pointer table points.
struct LanePointer {
  enum class Kind : std::uint8_t { Product, Stream, Cycle, Fixed, Constant, Slot };

  Kind kind = Kind::Slot;
  Address address;        // Stream, Cycle and Fixed. For Constant and Slot, the offset is an index.
  std::int64_t step = 0;  // Product, Stream and Cycle: bytes per position
  /// A Cycle is an input that repeats, such as a bias. A run lays it out once, with a tile's length to spare.
  std::int64_t period = 0;
  const runtime::HostReader* reader = nullptr;
};

struct LaneProgram {
  std::vector<LaneInstruction> code;
  AssembledLanes assembled;
  std::vector<LanePointer> pointers;  // the product, then the streams, then the rest
  int stream_count = 0;               // the product included
  int slot_count = 0;
  std::int64_t slot_bytes = 0;
  std::int64_t cycle_bytes = 0;
  std::vector<std::array<std::int64_t, 2>> constants;
  std::deque<runtime::HostReader> readers;
  std::deque<compiler::StridedAxes> row_axes;
  double nanoseconds_per_position = 0;
  const LaneKernels* kernels = nullptr;
};

std::int64_t bytes_of_cycle(const LanePointer& cycle);

std::shared_ptr<const LaneProgram> translate(const compiler::ElementProgram& program,
                                             const JobContext& context);

/// A lane program with its pointers resolved, for one thread and one run.
class LaneRunner {
 public:
  /// Positions that lie `ahead` further on come soon.
  LaneRunner(const LaneProgram& program, Bindings bindings, std::int64_t ahead = 2 * kMostTilePositions);

  /// An epilogue finds the main node's values for these positions at `product`. A prologue puts its own
  /// there.
  void run(std::int64_t first, std::int64_t count, const void* product = nullptr) const {
    machine_.streams[0].origin = reinterpret_cast<std::uintptr_t>(product) - first * machine_.streams[0].step;
    kernels_->run(machine_, first, count);
  }

 private:
  const LaneKernels* kernels_;
  LaneMachine machine_{};
};

}  // namespace stoker::cpu
