// The backends of this process. They live as long as it does.
#pragma once

#include "runtime/backend.h"

namespace stoker::runtime {

/// That of the thread's innermost DeviceScope, or else the default device's.
Backend& current_backend();

Backend& host_backend();

/// Throws, listing the devices present, if there is none of that name.
Backend& backend_named(std::string_view name);
/// The same, but no name means the current one.
Backend& named_or_current(std::string_view name);

/// Changes whenever the settings do, so that what was loaded under older ones can be loaded again.
std::uint64_t settings_version();

/// Nothing, unless it has been given.
std::optional<bool> tf32_setting();

/// In FLOP/s.
double measure_cpu_peak();

/// Waits for the work that GPUs have timed, and adds it to the profile.
void flush_device_times();

}  // namespace stoker::runtime
