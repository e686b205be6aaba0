// Assigns jobs to threads, with as few barriers between them as their memory allows.
//
// The assignment is fixed but for the ends of long jobs, so a thread gets the same rows of the same weights
// at every step, and they stay in its cache.
#pragma once

#include <span>

#include "backends/cpu/job.h"

namespace stoker::cpu {

struct Share {
  const Job* job;
  std::int64_t first_task, last_task;
  int width = 1;           // the threads that have a share
  int part = 0;            // which of them
  int first_counter = -1;  // if they steal from each other: see work_stealing.h
};

/// For each thread, what it runs before the next barrier.
using Stage = std::vector<std::vector<Share>>;

std::vector<Stage> assign_jobs(std::span<const Job> jobs, const Machine& machine);

}  // namespace stoker::cpu
