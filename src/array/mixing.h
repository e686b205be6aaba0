// What becomes of an operation whose arrays are on different devices.
#pragma once

namespace stoker::detail {

/// By default it is an error. Once allowed, each operation on several arrays runs on the current device,
/// wherever they are.
void allow_mixed_devices(bool is_allowed);

}  // namespace stoker::detail
