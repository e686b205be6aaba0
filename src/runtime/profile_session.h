// Starts and ends the one profile that a process can take at a time.
#pragma once

#include "runtime/profile_row.h"

namespace stoker::runtime {

struct ProfileSite {
  Activity activity;
  std::string name;
  std::vector<Work> work;
};

struct ProfileRecord {
  std::int64_t nanoseconds = 0;
  std::vector<ProfileSite> sites;
  std::vector<ProfileRow> rows;  // first, the thread that began it. All have one stride.
};

void begin_profile();
ProfileRecord end_profile();

}  // namespace stoker::runtime
