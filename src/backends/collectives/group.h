// The replicas of a data-parallel run, and the ways in which they sum arrays.
#pragma once

#include "backends/collectives/job.h"
#include "backends/collectives/rendezvous.h"
#include "backends/gpu/driver.h"
#include "compile/buckets.h"
#include "runtime/backend.h"

namespace stoker::collectives {

/// Either several devices of this process, or its one device among the ranks of a job.
class Group {
 public:
  Group(std::vector<runtime::Backend*> devices, Job* job);

  /// This process's replicas.
  const std::vector<runtime::Backend*>& devices() const { return devices_; }
  Job* job() const { return job_; }
  int size() const { return job_ != nullptr ? job_->size() : static_cast<int>(devices_.size()); }
  int part_of(int replica) const { return job_ != nullptr ? job_->rank() : replica; }

  /// As the job's. If a rank's device has changed, the ranks also look for a ring of their cards.
  Job::Proposal agree(Job::Proposal proposal);

  /// The calls of one bucket of one of this process's replicas. The group must outlive them.
  compiler::SumCalls make_sum(int replica, const ArraySpec& bucket);

  /// Keeps other threads out, whose sums would be mixed up with the caller's.
  std::unique_lock<std::mutex> reserve() { return std::unique_lock(in_use_); }
  /// Calls `work` for each replica, on a thread each, and throws the first failure once all have ended.
  void run(FunctionRef<void(int replica)> work);

 private:
  class Sum;

  std::vector<runtime::Backend*> devices_;
  Job* job_;
  std::shared_ptr<gpu::Ring> ring_;
  std::vector<gpu::Ring::Part> parts_;  // what each replica brings to the current sum
  Rendezvous rendezvous_;
  std::mutex in_use_;
};

}  // namespace stoker::collectives
