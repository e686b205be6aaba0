#include "backends/gpu/checks.h"

#include "graph/convert.h"

namespace stoker::gpu {

using Status = std::array<std::int64_t, 3>;

void Checks::reset(Driver& driver, runtime::Bindings bindings) const {
  constexpr Status kClear{};
  if (!all.empty()) driver.write(locate(status, bindings), kClear.data(), sizeof(Status));
}

void Checks::rethrow(Driver& driver, runtime::Bindings bindings) const {
  if (!all.empty()) rethrow(driver, locate(status, bindings));
}

void Checks::rethrow(Driver& driver, DevicePointer copy_of_status) const {
  Status found{};
  const runtime::Span span(kDeviceAtWork);
  driver.read(found.data(), copy_of_status, sizeof(Status));
  if (found[0] == 0) return;
  const Check& check = all.at(found[0] - 1);
  throw runtime::IndexCheckError(check.node, found[1], read_as_double(&found[2], check.dtype));
}

}  // namespace stoker::gpu
