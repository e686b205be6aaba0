#pragma once

#include "backends/cpu/stages.h"
#include "runtime/function_ref.h"

namespace stoker::cpu {

/// Work that fills a run's inputs, in `parts` that run side by side.
using Prologue = FunctionRef<void(int part, int parts)>;

class Executable final : public runtime::Executable {
 public:
  Executable(const compiler::Plan& plan, Machine machine);

  std::size_t workspace_bytes() const override { return workspace_bytes_; }
  void run(Bindings bindings) const override { run_after({}, bindings); }
  void run_after(Prologue prologue, Bindings bindings) const;

  /// A rough estimate, on one thread.
  double nanoseconds() const;

 private:
  struct Segment {
    std::vector<Stage> stages;
    const Job* then_alone;
  };

  void assign_counters(std::vector<Stage>& stages);

  std::vector<Job> jobs_;
  std::vector<Segment> segments_;
  std::size_t workspace_bytes_ = 0;
  int counters_ = 0;
  int side_by_side_;
};

}  // namespace stoker::cpu
