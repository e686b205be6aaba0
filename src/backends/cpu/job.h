// A kernel, as the CPU runs it: tasks that any thread may take, and the memory that they touch.
#pragma once

#include <functional>

#include "backends/cpu/simd/kernels.h"
#include "runtime/backend.h"
#include "runtime/profile.h"

namespace stoker::cpu {

using runtime::Bindings;

struct Machine {
  int threads = 1;  // for one kernel
  const SimdKernels* simd = nullptr;
  int all_threads = 1;
  int kernels_at_once = 1;
  int side_by_side = 1;  // runs of the plan that share the time, for the profile
};

/// A place in memory, once a run has supplied the bindings.
struct Address {
  int binding = 0;
  std::int64_t offset = 0;  // bytes

  template <class T = std::byte>
  T* in(Bindings bindings) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(bindings[binding]) + offset);
  }
};

struct Job {
  /// Runs tasks [first, last). Results never depend on how the tasks are divided.
  std::function<void(Bindings, std::int64_t first, std::int64_t last)> run;
  std::int64_t tasks = 1;
  double nanoseconds = 0;  // a rough estimate, on one thread
  std::vector<compiler::Storage> reads;
  std::vector<compiler::Storage> writes;
  bool can_fail = false;
  bool runs_alone = false;  // outside any team: it runs plans of its own, or the user's code
  std::shared_ptr<const runtime::Site> site;
};

/// What turning a plan's kernels into jobs needs to know.
class JobContext {
 public:
  JobContext(const compiler::Plan& plan, Machine machine) : plan_(plan), machine_(machine) {}

  const Machine& machine() const { return machine_; }
  const SimdKernels& simd() const { return *machine_.simd; }

  Address address_of(const compiler::View& view) const;
  std::vector<Address> addresses_of(const std::vector<compiler::View>& views) const;
  std::vector<compiler::Storage> storages_of(const std::vector<compiler::View>& views) const;

  /// A job with no code yet that touches what `kernel` does.
  Job job_for(const compiler::Kernel& kernel) const;

  /// Workspace beyond the arena. Every kernel gets the same, so it lasts only for that kernel.
  compiler::Storage borrow_workspace(std::int64_t bytes);
  std::int64_t workspace_bytes() const { return plan_.arena_bytes + borrowed_bytes_; }

 private:
  const compiler::Plan& plan_;
  Machine machine_;
  std::int64_t borrowed_bytes_ = 0;
};

/// How many threads work of this length is worth waking.
int threads_worth(double nanoseconds, int threads);

// A family of kernels each.
Job element_job(const compiler::Kernel& kernel, const JobContext& context);
std::vector<Job> matmul_jobs(const compiler::Kernel& kernel, JobContext& context);
Job axis_job(const compiler::Kernel& kernel, const JobContext& context);
std::vector<Job> sum_jobs(const compiler::Kernel& kernel, JobContext& context);
Job softmax_job(const compiler::Kernel& kernel, const JobContext& context);
Job attention_job(const compiler::Kernel& kernel, const JobContext& context);
Job recurrence_job(const compiler::Kernel& kernel, const JobContext& context);
Job fold_job(const compiler::Kernel& kernel, const JobContext& context);
Job sparse_convolution_job(const compiler::Kernel& kernel, const JobContext& context);
Job pad_job(const compiler::Kernel& kernel, const JobContext& context);
Job indexing_job(const compiler::Kernel& kernel, const JobContext& context);
Job row_sums_job(const compiler::Kernel& kernel, const JobContext& context);
Job sparse_entries_job(const compiler::Kernel& kernel, const JobContext& context);
Job winograd_job(const compiler::Kernel& kernel, const JobContext& context);
Job map_job(const compiler::Kernel& kernel, JobContext& context);
Job control_job(const compiler::Kernel& kernel, JobContext& context);

}  // namespace stoker::cpu
