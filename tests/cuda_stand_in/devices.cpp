// Start-up, cards and contexts.
#include <cstdio>
#include <sstream>

#include "machine.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

namespace {

/// Up to the first item that is not a number.
std::vector<int> numbers_in(const std::string& list) {
  std::istringstream words(list);
  std::vector<int> numbers;
  for (int number = 0; words >> number && number >= 0; words.ignore()) numbers.push_back(number);
  return numbers;
}

CUctx_st& card(CUdevice device) {
  require(device >= 0 && device < std::ssize(machine().cards), CUDA_ERROR_INVALID_DEVICE,
          "the device must exist");
  return machine().cards[device];
}

void start() {
  if (machine().is_initialised) return;
  const std::vector<int> present = numbers_in(setting("STAND_IN_CARDS", "90,90,90"));
  for (const int index : numbers_in(setting("CUDA_VISIBLE_DEVICES", "0,1,2,3"))) {
    if (index >= std::ssize(present)) break;
    machine().cards.push_back({present[index], static_cast<int>(machine().cards.size())});
  }
  if (machine().cards.empty()) throw Failure{CUDA_ERROR_NO_DEVICE};
  machine().is_initialised = true;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned flags) {
  return call(
      "cuInit",
      [&] {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE, "cuInit takes no flags");
        start();
      },
      false);
}

CUresult cuDriverGetVersion(int* version) {
  return call(
      "cuDriverGetVersion", [&] { *version = std::stoi(setting("STAND_IN_DRIVER", "13000")); }, false);
}

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAMED(result) {result, #result}
  static const std::map<CUresult, const char*> names{NAMED(CUDA_ERROR_INVALID_VALUE),
                                                     NAMED(CUDA_ERROR_STUB_LIBRARY),
                                                     NAMED(CUDA_ERROR_NO_DEVICE),
                                                     NAMED(CUDA_ERROR_INVALID_IMAGE),
                                                     NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
                                                     NAMED(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES),
                                                     NAMED(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH),
                                                     NAMED(CUDA_ERROR_UNKNOWN)};
#undef NAMED
  *name = names.contains(error) ? names.at(error) : nullptr;
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  return call("cuDeviceGetCount", [&] { *count = static_cast<int>(machine().cards.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call("cuDeviceGet", [&] { card(*device = ordinal); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call("cuDeviceGetName",
              [&] { std::snprintf(name, length, "Stand-in sm_%d", card(device).capability); });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
  return call("cuDeviceGetPCIBusId", [&] { std::snprintf(id, length, "0000:%02x:00.0", device + 1); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call("cuDeviceGetAttribute", [&] {
    const bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    require(is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, CUDA_ERROR_INVALID_VALUE,
            "the stand-in lacks this attribute");
    *value = is_major ? card(device).capability / 10 : card(device).capability % 10;
  });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
  return call("cuDeviceTotalMem", [&] {
    card(device);
    *bytes = std::stoull(setting("STAND_IN_MEMORY", "1073741824"));
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call("cuDevicePrimaryCtxRetain", [&] {
    *context = &card(device);
    if (!std::exchange(card(device).is_retained, true)) ++machine().counts["contexts"];
  });
}

// Cards 0 and 1 are linked, and no others.
CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return call("cuDeviceCanAccessPeer",
              [&] { *can = card(device).ordinal + card(peer).ordinal == 1 ? 1 : 0; });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return call("cuCtxEnablePeerAccess", [&] {
    require(flags == 0 && peer->ordinal + current_context()->ordinal == 1, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
            "only a linked card is made a peer");
    if (!current_context()->peers.insert(peer).second) throw Failure{CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED};
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call("cuCtxPushCurrent", [&] {
    require(context != nullptr && context->is_retained, CUDA_ERROR_INVALID_CONTEXT,
            "a context is retained before use");
    context_stack().push_back(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call("cuCtxPopCurrent", [&] {
    require(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT, "a pop needs a push");
    if (context != nullptr) *context = context_stack().back();
    context_stack().pop_back();
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call("cuCtxGetCurrent",
              [&] { *context = context_stack().empty() ? nullptr : context_stack().back(); });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
