// The parts of OpenCL 1.2 that Stoker calls, declared here so that building needs no headers.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

#include "runtime/shared_library.h"

namespace stoker::opencl {

using Result = std::int32_t;
using Handle = void*;
using Count = std::uint32_t;
using Flags = std::uint64_t;

inline constexpr Result kAllocationFailure = -4;
inline constexpr Result kOutOfResources = -5;
inline constexpr Result kOutOfHostMemory = -6;
inline constexpr Result kInvalidBufferSize = -61;

enum Query : Count {  // NOLINT(performance-enum-size): passed as cl_uint
  DeviceType = 0x1000,
  MostGroupThreads = 0x1004,
  LargestAllocation = 0x1010,
  SingleFloatConfig = 0x101B,
  GlobalMemory = 0x101F,
  HasCompiler = 0x1028,
  DeviceName = 0x102B,
  DriverVersion = 0x102D,
  DeviceVersion = 0x102F,
  DoubleFloatConfig = 0x1032,
  BinarySizes = 0x1165,
  Binaries = 0x1166,
  BuildLog = 0x1183,
  ExecutionStatus = 0x11D3,
  EndTime = 0x1283,
};

inline constexpr Flags kAllDevices = 0xFFFFFFFF;
inline constexpr Flags kProcessor = 1 << 1;
inline constexpr Flags kGpu = 1 << 2;
inline constexpr Flags kRoundsDivisionCorrectly = 1 << 7;
inline constexpr Flags kReadWrite = 1 << 0;
inline constexpr Flags kInHostMemory = 1 << 4;
inline constexpr Flags kMapForWriting = 1 << 1;
inline constexpr Flags kMapForReading = 1 << 0;
inline constexpr Flags kTimesCommands = 1 << 1;

// (our name, the exported symbol, result, parameters)
#define STOKER_OPENCL_FUNCTIONS(X)                                                                           \
  X(platforms, clGetPlatformIDs, Result, Count, Handle*, Count*)                                             \
  X(devices, clGetDeviceIDs, Result, Handle, Flags, Count, Handle*, Count*)                                  \
  X(device_info, clGetDeviceInfo, Result, Handle, Count, std::size_t, void*, std::size_t*)                   \
  X(create_context, clCreateContext, Handle, const std::intptr_t*, Count, const Handle*, void*, void*,       \
    Result*)                                                                                                 \
  X(create_queue, clCreateCommandQueue, Handle, Handle, Handle, Flags, Result*)                              \
  X(release_queue, clReleaseCommandQueue, Result, Handle)                                                    \
  X(create_buffer, clCreateBuffer, Handle, Handle, Flags, std::size_t, void*, Result*)                       \
  X(release_buffer, clReleaseMemObject, Result, Handle)                                                      \
  X(write, clEnqueueWriteBuffer, Result, Handle, Handle, Count, std::size_t, std::size_t, const void*,       \
    Count, const Handle*, Handle*)                                                                           \
  X(read, clEnqueueReadBuffer, Result, Handle, Handle, Count, std::size_t, std::size_t, void*, Count,        \
    const Handle*, Handle*)                                                                                  \
  X(copy, clEnqueueCopyBuffer, Result, Handle, Handle, Handle, std::size_t, std::size_t, std::size_t, Count, \
    const Handle*, Handle*)                                                                                  \
  X(map, clEnqueueMapBuffer, void*, Handle, Handle, Count, Flags, std::size_t, std::size_t, Count,           \
    const Handle*, Handle*, Result*)                                                                         \
  X(unmap, clEnqueueUnmapMemObject, Result, Handle, Handle, void*, Count, const Handle*, Handle*)            \
  X(program_from_source, clCreateProgramWithSource, Handle, Handle, Count, const char**, const std::size_t*, \
    Result*)                                                                                                 \
  X(program_from_binary, clCreateProgramWithBinary, Handle, Handle, Count, const Handle*,                    \
    const std::size_t*, const unsigned char**, Result*, Result*)                                             \
  X(build, clBuildProgram, Result, Handle, Count, const Handle*, const char*, void*, void*)                  \
  X(build_info, clGetProgramBuildInfo, Result, Handle, Handle, Count, std::size_t, void*, std::size_t*)      \
  X(program_info, clGetProgramInfo, Result, Handle, Count, std::size_t, void*, std::size_t*)                 \
  X(release_program, clReleaseProgram, Result, Handle)                                                       \
  X(create_kernel, clCreateKernel, Handle, Handle, const char*, Result*)                                     \
  X(release_kernel, clReleaseKernel, Result, Handle)                                                         \
  X(set_argument, clSetKernelArg, Result, Handle, Count, std::size_t, const void*)                           \
  X(launch, clEnqueueNDRangeKernel, Result, Handle, Handle, Count, const std::size_t*, const std::size_t*,   \
    const std::size_t*, Count, const Handle*, Handle*)                                                       \
  X(mark, clEnqueueMarkerWithWaitList, Result, Handle, Count, const Handle*, Handle*)                        \
  X(wait_for_event, clEnqueueBarrierWithWaitList, Result, Handle, Count, const Handle*, Handle*)             \
  X(wait, clWaitForEvents, Result, Count, const Handle*)                                                     \
  X(event_info, clGetEventInfo, Result, Handle, Count, std::size_t, void*, std::size_t*)                     \
  X(event_times, clGetEventProfilingInfo, Result, Handle, Count, std::size_t, void*, std::size_t*)           \
  X(release_event, clReleaseEvent, Result, Handle)                                                           \
  X(flush, clFlush, Result, Handle)                                                                          \
  X(finish, clFinish, Result, Handle)

struct Api {
  // An implementation that is in the process already comes first: that is how oclgrind steps in.
  runtime::SharedLibrary library{dlsym(RTLD_DEFAULT, "clGetPlatformIDs") != nullptr ? "" : "libOpenCL.so.1",
                                 {}};

#define STOKER_DECLARE(name, symbol, result, ...) result (*name)(__VA_ARGS__) = nullptr;
  STOKER_OPENCL_FUNCTIONS(STOKER_DECLARE)
#undef STOKER_DECLARE

  Api() {
#define STOKER_BIND(name, symbol, ...) library.bind(name, #symbol);
    STOKER_OPENCL_FUNCTIONS(STOKER_BIND)
#undef STOKER_BIND
  }

  /// Zero if the device does not answer.
  template <class T>
  T number(Handle device, Query query) const {
    T value{};
    device_info(device, query, sizeof(T), &value, nullptr);
    return value;
  }

  std::string words(Handle device, Query query) const {
    std::string value(1024, '\0');
    device_info(device, query, value.size() - 1, value.data(), nullptr);
    value.resize(value.find('\0'));
    return value;
  }
};

}  // namespace stoker::opencl
