// Allocations and copies.
#include <sys/mman.h>

#include <cstring>

#include "machine.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kAlignment = 256;

void* as_pointer(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

std::size_t round_up(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::size_t card_bytes() { return std::stoull(setting("STAND_IN_MEMORY", "1073741824")); }

/// Ends at a page that faults.
std::uintptr_t allocate(CUcontext owner, std::size_t bytes) {
  static std::uint64_t serial = 0;
  forbid_during_capture();
  require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "an allocation has at least one byte");
  const std::size_t mapped = round_up(bytes, kPage);
  void* pages = mmap(nullptr, mapped + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages, mapped, PROT_READ | PROT_WRITE);
  std::memset(pages, 0xFF, mapped);
  const std::uintptr_t address =
      reinterpret_cast<std::uintptr_t>(pages) + mapped - round_up(bytes, kAlignment);
  machine().allocations[address] = {owner, bytes, ++serial};
  return address;
}

std::size_t release(CUcontext owner, std::uintptr_t address) {
  forbid_during_capture();
  const auto found = machine().allocations.find(address);
  require(found != machine().allocations.end() && found->second.context == owner, CUDA_ERROR_INVALID_VALUE,
          "only a live allocation of this context is freed");
  const std::size_t bytes = found->second.bytes;
  munmap(as_pointer(address / kPage * kPage), round_up(bytes, kPage) + kPage);
  machine().allocations.erase(found);
  return bytes;
}

std::map<std::uintptr_t, Allocation>::iterator containing(std::uintptr_t address) {
  auto after = machine().allocations.upper_bound(address);
  if (after == machine().allocations.begin() ||
      address >= std::prev(after)->first + std::prev(after)->second.bytes)
    return machine().allocations.end();
  return std::prev(after);
}

bool is_pinned(const void* host) {
  return containing(reinterpret_cast<std::uintptr_t>(host)) != machine().allocations.end();
}

void enqueue_copy(CUstream stream, Range to, Range from, std::size_t bytes) {
  enqueue(stream, [=] { std::memcpy(to.use(), from.use(), bytes); });
}

void forbid_pageable_in_capture(CUstream stream) {
  stream->is_capture_invalid |= static_cast<bool>(stream->capture);
  require(!stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a captured copy needs pinned memory");
}

}  // namespace

Range::Range(CUcontext context, std::uintptr_t address, std::size_t bytes) : address_(address) {
  const auto found = containing(address);
  require(found != machine().allocations.end(), CUDA_ERROR_INVALID_VALUE,
          "a pointer must be in a live allocation");
  require(found->second.context == context, CUDA_ERROR_INVALID_VALUE,
          "a pointer must be of the stream's device");
  require(address + bytes <= found->first + found->second.bytes, CUDA_ERROR_INVALID_VALUE,
          "a range must end inside its allocation");
  base_ = found->first;
  serial_ = found->second.serial;
}

void* Range::use() const {
  const auto found = machine().allocations.find(base_);
  require(found != machine().allocations.end() && found->second.serial == serial_, CUDA_ERROR_ILLEGAL_ADDRESS,
          "memory must outlive the work that uses it");
  return as_pointer(address_);
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return call("cuMemGetInfo", [&] { *free = (*total = card_bytes()) - current_context()->bytes_used; });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return call("cuMemAlloc", [&] {
    if (current_context()->bytes_used + bytes > card_bytes()) throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
    *address = allocate(current_context(), bytes);
    current_context()->bytes_used += bytes;
    machine().counts["bytes"] += static_cast<std::int64_t>(bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call("cuMemFree", [&] {
    const std::size_t bytes = release(current_context(), address);
    current_context()->bytes_used -= bytes;
    machine().counts["bytes"] -= static_cast<std::int64_t>(bytes);
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return call("cuPointerGetAttribute", [&] {
    const auto found = containing(address);
    CUcontext owner = found != machine().allocations.end() ? found->second.context : nullptr;
    if (owner == nullptr) throw Failure{CUDA_ERROR_INVALID_VALUE};
    switch (attribute) {
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *static_cast<int*>(value) = owner->ordinal; break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: *static_cast<unsigned*>(value) = 0; break;
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        if (owner != current_context() && !current_context()->peers.contains(owner))
          throw Failure{CUDA_ERROR_INVALID_VALUE};
        *static_cast<CUdeviceptr*>(value) = address;
        break;
      default: breach(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks this attribute");
    }
  });
}

CUresult cuMemHostAlloc(void** host, std::size_t bytes, unsigned /*flags*/) {
  return call("cuMemHostAlloc", [&] {
    current_context();
    *host = as_pointer(allocate(nullptr, bytes));
  });
}

CUresult cuMemFreeHost(void* host) {
  return call("cuMemFreeHost", [&] {
    current_context();
    release(nullptr, reinterpret_cast<std::uintptr_t>(host));
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr device, const void* host, std::size_t bytes, CUstream stream) {
  return call("cuMemcpyHtoDAsync", [&] {
    const Range to(own_stream(stream).context, device, bytes);
    if (is_pinned(host)) {
      enqueue_copy(stream, to, Range(nullptr, reinterpret_cast<std::uintptr_t>(host), bytes), bytes);
      return enqueue(stream, [] { note_run("upload"); });
    }
    forbid_pageable_in_capture(stream);
    enqueue(stream, [to, staged = std::string(static_cast<const char*>(host), bytes)] {
      std::memcpy(to.use(), staged.data(), staged.size());
    });
  });
}

CUresult cuMemcpyDtoHAsync(void* host, CUdeviceptr device, std::size_t bytes, CUstream stream) {
  return call("cuMemcpyDtoHAsync", [&] {
    const Range from(own_stream(stream).context, device, bytes);
    if (!is_pinned(host)) forbid_pageable_in_capture(stream);
    // To pageable memory it "might be" synchronous, so a caller cannot count on that.
    enqueue(stream, [=] { std::memcpy(host, from.use(), bytes); });
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                           std::size_t bytes, CUstream stream) {
  return call("cuMemcpyPeerAsync",
              [&] { enqueue_copy(stream, {to_context, to, bytes}, {from_context, from, bytes}, bytes); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return call("cuMemcpyDtoDAsync", [&] {
    CUcontext context = own_stream(stream).context;
    require(to + bytes <= from || from + bytes <= to, CUDA_ERROR_INVALID_VALUE,
            "a copy's ranges do not overlap");
    enqueue_copy(stream, {context, to, bytes}, {context, from, bytes}, bytes);
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
