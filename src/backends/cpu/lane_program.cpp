#include "backends/cpu/lane_program.h"

#include <cstring>

#include "backends/cpu/memory.h"
#include "graph/shapes.h"

namespace stoker::cpu {

std::int64_t bytes_of_cycle(const LanePointer& cycle) {
  return round_up((cycle.period + kMostTilePositions) * cycle.step, 64);
}

LaneRunner::LaneRunner(const LaneProgram& program, Bindings bindings, std::int64_t ahead)
    : kernels_(program.kernels) {
  const std::size_t slots_bytes = program.slot_count * program.slot_bytes + program.cycle_bytes;
  const std::size_t streams_bytes = program.stream_count * sizeof(LaneStream);
  std::byte* slots =
      thread_scratch(Scratch::Slots, slots_bytes + streams_bytes + program.pointers.size() * sizeof(void*));
  auto* streams = reinterpret_cast<LaneStream*>(slots + slots_bytes);
  auto* pointers = reinterpret_cast<std::byte**>(slots + slots_bytes + streams_bytes);

  std::byte* cycle = slots + program.slot_count * program.slot_bytes;
  for (std::size_t i = 0; i < program.pointers.size(); ++i) {
    const auto& [kind, address, step, period, reader] = program.pointers[i];
    switch (kind) {
      case LanePointer::Kind::Product: streams[i] = {0, step}; break;
      case LanePointer::Kind::Stream:
        streams[i] = {reinterpret_cast<std::uintptr_t>(address.in(bindings)), step};
        break;
      case LanePointer::Kind::Cycle:
        streams[i] = {reinterpret_cast<std::uintptr_t>(cycle), step, period};
        reader->read(address.in(bindings), 0, period, cycle);
        for (std::int64_t done = period; done < period + kMostTilePositions; done *= 2)
          std::memcpy(cycle + done * step, cycle, std::min(done, period + kMostTilePositions - done) * step);
        cycle += bytes_of_cycle(program.pointers[i]);
        break;
      case LanePointer::Kind::Fixed: pointers[i] = address.in(bindings); break;
      case LanePointer::Kind::Constant:
        pointers[i] = static_cast<std::byte*>(
            const_cast<void*>(static_cast<const void*>(&program.constants[address.offset])));
        break;
      case LanePointer::Kind::Slot: pointers[i] = slots + address.offset * program.slot_bytes; break;
    }
  }
  machine_ = {program.code.data(),
              program.code.data() + program.code.size(),
              pointers,
              streams,
              program.stream_count,
              program.assembled.code,
              ahead * 4};
}

Job element_job(const compiler::Kernel& kernel, const JobContext& context) {
  const std::int64_t size = kernel.program->size;
  const auto program = translate(*kernel.program, context);
  Job job = context.job_for(kernel);
  job.tasks = ceil_div(size, kMostTilePositions);
  job.nanoseconds = program->nanoseconds_per_position * static_cast<double>(size + kMostTilePositions);
  job.run = [program, size](Bindings bindings, std::int64_t first, std::int64_t last) {
    const std::int64_t begin = first * kMostTilePositions;
    LaneRunner(*program, bindings).run(begin, std::min(size, last * kMostTilePositions) - begin);
  };
  return job;
}

}  // namespace stoker::cpu
