// The backends of this process, as the settings have made them.
#pragma once

#include "runtime/backend.h"

namespace stoker::runtime {

/// The backend of the configured device. Backends live as long as the process.
Backend& current_backend();

/// Changes whenever the settings do, so that what was loaded under older ones can be loaded again.
std::uint64_t settings_version();

}  // namespace stoker::runtime
