// An element program, translated for the lane machine.
#pragma once

#include <array>
#include <deque>

#include "backends/cpu/job.h"
#include "runtime/host_reader.h"

namespace stoker::cpu {

/// Where an entry of the machine's pointer table points.
struct LanePointer {
  enum class Kind : std::uint8_t { Product, Stream, Fixed, Constant, Slot };

  Kind kind = Kind::Slot;
  Address address;        // Stream and Fixed. For Constant and Slot, the offset is an index.
  std::int64_t step = 0;  // Product and Stream: bytes per position
};

struct LaneProgram {
  std::vector<LaneInstruction> code;
  std::vector<LanePointer> pointers;  // the product, then the streams, then the rest
  int stream_count = 0;               // the product included
  int slot_count = 0;
  std::int64_t slot_bytes = 0;
  std::vector<std::array<std::int64_t, 2>> constants;
  std::deque<runtime::HostReader> readers;
  std::deque<compiler::StridedAxes> row_axes;
  double nanoseconds_per_position = 0;
  const LaneKernels* kernels = nullptr;
};

std::shared_ptr<const LaneProgram> translate(const compiler::ElementProgram& program,
                                             const JobContext& context);

/// A lane program with its pointers resolved, for one thread and one run.
class LaneRunner {
 public:
  LaneRunner(const LaneProgram& program, Bindings bindings);

  /// An epilogue finds the matmul's values for these positions at `product`.
  void run(std::int64_t first, std::int64_t count, const void* product = nullptr) const {
    machine_.streams[0].origin = reinterpret_cast<std::uintptr_t>(product) - first * machine_.streams[0].step;
    kernels_->run(machine_, first, count);
  }

 private:
  const LaneKernels* kernels_;
  LaneMachine machine_{};
};

}  // namespace stoker::cpu
