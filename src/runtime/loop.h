// The part of the step loop that a backend provides: many steps of one plan over one feed.
#pragma once

#include <memory>
#include <span>

#include "runtime/batch_reader.h"

namespace stoker::runtime {

class Executable;

/// An output that is wanted from every step, in host memory.
struct KeptOutput {
  int binding;
  std::size_t bytes;
  std::byte* destination;  // for step 0 of the epoch
  std::size_t stride;      // from step to step
};

struct Steps {
  const std::shared_ptr<const Executable>& executable;
  std::span<void* const> bindings;  // the feed's columns come first
  std::span<const KeptOutput> kept;
  std::uint64_t epoch;
  std::int64_t end;  // all the batches before it have one size
  double seconds;
};

class Loop {
 public:
  virtual ~Loop() = default;

  /// Advances `position` by at least one step, until it reaches the end or the time is up. If it
  /// throws IndexCheckError, `position` is the step that failed.
  virtual void run(const Steps& steps, std::int64_t& position) = 0;
};

}  // namespace stoker::runtime
