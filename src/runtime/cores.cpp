#include "runtime/cores.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

#include "runtime/job_place.h"

#ifdef __linux__
#include <sched.h>
#endif

namespace stoker::runtime {
namespace {

int cores_by_affinity() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

/// Zero where there is no quota.
double cores_by_quota() {
  double quota = 0;
  double period = 0;
  if (std::ifstream version2("/sys/fs/cgroup/cpu.max"); version2) {
    version2 >> quota >> period;  // "max" reads as zero
  } else {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : 0;
}

}  // namespace

int usable_cores() {
  int of_machine = static_cast<int>(std::thread::hardware_concurrency());
  if (const double quota = cores_by_quota(); quota > 0)
    of_machine = std::min(of_machine, static_cast<int>(std::lround(quota)));
  return std::max(std::min(cores_by_affinity(), of_machine / job_place().ranks_on_machine), 1);
}

}  // namespace stoker::runtime
