// The parts of NVIDIA's libraries that Stoker calls, declared here so that building needs no toolkit.
// tests/cuda_stand_in holds these signatures against NVIDIA's headers.
#pragma once

#include <cstddef>
#include <string>

#include "runtime/shared_library.h"

namespace stoker::cuda {

using Result = int;
using Handle = void*;
using Address = unsigned long long;

inline constexpr Result kInvalidValue = 1;
inline constexpr Result kOutOfMemory = 2;
inline constexpr Result kStubLibrary = 34;
inline constexpr Result kNoDevice = 100;
inline constexpr Result kNotReady = 600;
inline constexpr Result kSystemDriverMismatch = 803;
inline constexpr int kCapabilityMajor = 75;
inline constexpr int kCapabilityMinor = 76;
inline constexpr int kPointerOnDevice = 3;
inline constexpr int kPointerIsManaged = 8;
inline constexpr int kPointerCard = 9;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventSleeps = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr int kCaptureThreadLocal = 1;
inline constexpr int kNcclSum = 0;
inline constexpr int kNcclInt32 = 2;
inline constexpr int kNcclInt64 = 4;
inline constexpr int kNcclFloat32 = 7;
inline constexpr int kNcclFloat64 = 8;

// (our name, the exported symbol, parameters)
#define STOKER_CUDA_DRIVER_FUNCTIONS(X)                                                                   \
  X(init, cuInit, unsigned)                                                                               \
  X(driver_version, cuDriverGetVersion, int*)                                                             \
  X(error_name, cuGetErrorName, Result, const char**)                                                     \
  X(device_count, cuDeviceGetCount, int*)                                                                 \
  X(device_at, cuDeviceGet, int*, int)                                                                    \
  X(device_name, cuDeviceGetName, char*, int, int)                                                        \
  X(device_bus_id, cuDeviceGetPCIBusId, char*, int, int)                                                  \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                                               \
  X(device_memory, cuDeviceTotalMem_v2, std::size_t*, int)                                                \
  X(retain_primary_context, cuDevicePrimaryCtxRetain, Handle*, int)                                       \
  X(push_context, cuCtxPushCurrent_v2, Handle)                                                            \
  X(pop_context, cuCtxPopCurrent_v2, Handle*)                                                             \
  X(memory_info, cuMemGetInfo_v2, std::size_t*, std::size_t*)                                             \
  X(allocate, cuMemAlloc_v2, Address*, std::size_t)                                                       \
  X(free, cuMemFree_v2, Address)                                                                          \
  X(pointer_attribute, cuPointerGetAttribute, void*, int, Address)                                        \
  X(allocate_host, cuMemHostAlloc, void**, std::size_t, unsigned)                                         \
  X(free_host, cuMemFreeHost, void*)                                                                      \
  X(copy_to_device, cuMemcpyHtoDAsync_v2, Address, const void*, std::size_t, Handle)                      \
  X(copy_to_host, cuMemcpyDtoHAsync_v2, void*, Address, std::size_t, Handle)                              \
  X(copy_on_device, cuMemcpyDtoDAsync_v2, Address, Address, std::size_t, Handle)                          \
  X(copy_from_peer, cuMemcpyPeerAsync, Address, Handle, Address, Handle, std::size_t, Handle)             \
  X(can_reach_peer, cuDeviceCanAccessPeer, int*, int, int)                                                \
  X(reach_peer, cuCtxEnablePeerAccess, Handle, unsigned)                                                  \
  X(query_stream, cuStreamQuery, Handle)                                                                  \
  X(create_stream, cuStreamCreate, Handle*, unsigned)                                                     \
  X(destroy_stream, cuStreamDestroy_v2, Handle)                                                           \
  X(synchronize_stream, cuStreamSynchronize, Handle)                                                      \
  X(synchronize_context, cuCtxSynchronize, void)                                                          \
  X(stream_wait_event, cuStreamWaitEvent, Handle, Handle, unsigned)                                       \
  X(create_event, cuEventCreate, Handle*, unsigned)                                                       \
  X(record_event, cuEventRecord, Handle, Handle)                                                          \
  X(synchronize_event, cuEventSynchronize, Handle)                                                        \
  X(query_event, cuEventQuery, Handle)                                                                    \
  X(milliseconds_between, cuEventElapsedTime, float*, Handle, Handle)                                     \
  X(destroy_event, cuEventDestroy_v2, Handle)                                                             \
  X(load_module, cuModuleLoadData, Handle*, const void*)                                                  \
  X(unload_module, cuModuleUnload, Handle)                                                                \
  X(module_function, cuModuleGetFunction, Handle*, Handle, const char*)                                   \
  X(launch, cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    Handle, void**, void**)                                                                               \
  X(begin_capture, cuStreamBeginCapture_v2, Handle, int)                                                  \
  X(end_capture, cuStreamEndCapture, Handle, Handle*)                                                     \
  X(instantiate_graph, cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long)                  \
  X(destroy_graph, cuGraphDestroy, Handle)                                                                \
  X(launch_graph, cuGraphLaunch, Handle, Handle)                                                          \
  X(destroy_graph_executable, cuGraphExecDestroy, Handle)

#define STOKER_NVRTC_FUNCTIONS(X)                                                           \
  X(version, nvrtcVersion, int*, int*)                                                      \
  X(architecture_count, nvrtcGetNumSupportedArchs, int*)                                    \
  X(architectures, nvrtcGetSupportedArchs, int*)                                            \
  X(create, nvrtcCreateProgram, Handle*, const char*, const char*, int, const char* const*, \
    const char* const*)                                                                     \
  X(destroy, nvrtcDestroyProgram, Handle*)                                                  \
  X(compile, nvrtcCompileProgram, Handle, int, const char* const*)                          \
  X(log_size, nvrtcGetProgramLogSize, Handle, std::size_t*)                                 \
  X(log, nvrtcGetProgramLog, Handle, char*)                                                 \
  X(cubin_size, nvrtcGetCUBINSize, Handle, std::size_t*)                                    \
  X(cubin, nvrtcGetCUBIN, Handle, char*)                                                    \
  X(ptx_size, nvrtcGetPTXSize, Handle, std::size_t*)                                        \
  X(ptx, nvrtcGetPTX, Handle, char*)

/// Names a ring to the ranks that are to join it.
struct NcclName {
  char bytes[128];
};

#define STOKER_NCCL_FUNCTIONS(X)                         \
  X(create, ncclCommInitAll, Handle*, int, const int*)   \
  X(make_name, ncclGetUniqueId, NcclName*)               \
  X(join, ncclCommInitRank, Handle*, int, NcclName, int) \
  X(destroy, ncclCommDestroy, Handle)                    \
  X(begin_group, ncclGroupStart, void)                   \
  X(end_group, ncclGroupEnd, void)                       \
  X(all_reduce, ncclAllReduce, const void*, void*, std::size_t, int, int, Handle, Handle)

#define STOKER_DECLARE(name, symbol, ...) Result (*name)(__VA_ARGS__) = nullptr;

struct DriverApi {
  DriverApi();
  runtime::SharedLibrary library;
  STOKER_CUDA_DRIVER_FUNCTIONS(STOKER_DECLARE)

  std::string name_of(Result result) const;
};

struct NvrtcApi {
  explicit NvrtcApi(int major);
  runtime::SharedLibrary library;
  STOKER_NVRTC_FUNCTIONS(STOKER_DECLARE)
};

struct NcclApi {
  NcclApi();
  runtime::SharedLibrary library;
  STOKER_NCCL_FUNCTIONS(STOKER_DECLARE)
  const char* (*error_text)(Result) = nullptr;
};

#undef STOKER_DECLARE

}  // namespace stoker::cuda
