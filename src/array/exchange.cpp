#include "stoker/exchange.h"

#include "array/deferring.h"
#include "array/state.h"
#include "backends/gpu/backend.h"
#include "backends/registry.h"
#include "graph/text.h"

namespace stoker {
namespace {

using runtime::Backend;
using runtime::Buffer;

/// What generated kernels assume of every allocation.
constexpr std::uintptr_t kDeviceAlignment = 16;

void require_addressable(const Backend& backend) {
  if (backend.info().name.starts_with("opencl")) {
    throw NotImplementedError(text("memory on ", backend.info().name,
                                   " has no address that another library could use. ",
                                   "Move the array first, with .to('cpu')."));
  }
}

/// Keeps `held` until no work on `backend` can still be using it.
std::shared_ptr<void> released_when_idle(Backend& backend, std::shared_ptr<void> held) {
  void* const address = held.get();
  return {address, [&backend, held = std::move(held)](void*) mutable {
            try {
              backend.synchronize_with_others();
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device touches nothing more
            }
            held.reset();
          }};
}

/// DLPack and the CUDA array interface both give an empty array no address.
void* address_to_lend(const Buffer& buffer, const ArraySpec& spec) {
  return spec.size() > 0 ? buffer.address() : nullptr;
}

SharedMemory lend(Backend& backend, const std::shared_ptr<Buffer>& buffer, const ArraySpec& spec) {
  require_addressable(backend);
  backend.synchronize();
  buffer->require_valid();
  return {address_to_lend(*buffer, spec), spec, backend.info().name, released_when_idle(backend, buffer)};
}

}  // namespace

SharedMemory share(const Array& array) {
  Backend& backend = detail::backend_for({array});
  const std::shared_ptr<Buffer> buffer = detail::buffer_on(backend, array);
  detail::note_lending(buffer);
  return lend(backend, buffer, array.spec());
}

SharedMemory share(const Variable& variable) {
  detail::VariableState& state = detail::VariableState::of(variable);
  const auto held = state.lock();
  if (auto owner = state.lender.lock()) {
    state.backend->synchronize();
    return {address_to_lend(*state.buffer, state.spec), state.spec, state.backend->info().name,
            std::move(owner)};
  }
  state.own_buffer_on(*state.backend);
  SharedMemory memory = lend(*state.backend, state.buffer, state.spec);
  state.lender = memory.owner;
  return memory;
}

Array borrow(const SharedMemory& memory) {
  Backend& backend = runtime::backend_named(memory.device);
  require_addressable(backend);
  if (gpu::Driver* driver = gpu::driver_of(backend); driver != nullptr && memory.spec.size() > 0)
    driver->require_own(memory.address);
  backend.synchronize_with_others();
  auto buffer = std::make_shared<Buffer>(memory.address, released_when_idle(backend, memory.owner));
  const std::uintptr_t alignment =
      &backend == &runtime::host_backend() ? size_of(memory.spec.dtype) : kDeviceAlignment;
  if (reinterpret_cast<std::uintptr_t>(memory.address) % alignment != 0 || memory.spec.size() == 0)
    buffer = detail::copy_buffer(backend, backend, *buffer, memory.spec.bytes());
  return detail::ArrayState::wrap({memory.spec, &backend, std::move(buffer)});
}

}  // namespace stoker
