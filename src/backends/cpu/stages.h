// Deals jobs out to threads, with as few meetings between them as their memory allows.
//
// The deal is fixed but for the ends of long jobs, so a thread meets the same rows of the same weights at
// every step, and they stay in its cache.
#pragma once

#include <span>

#include "backends/cpu/job.h"

namespace stoker::cpu {

struct Share {
  const Job* job;
  std::int64_t first_task, last_task;
  int width = 1;         // the threads that have a share
  int part = 0;          // which of them
  int first_tally = -1;  // if they help each other: see helping.h
};

/// For each thread, what it runs before the next meeting.
using Stage = std::vector<std::vector<Share>>;

std::vector<Stage> deal_jobs(std::span<const Job> jobs, const Machine& machine);

}  // namespace stoker::cpu
