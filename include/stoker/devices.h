// Devices are named "cpu", "cuda:0", "opencl:1". "gpu:0", "/gpu:0" and "/device:GPU:0" mean the first
// GPU. No driver is loaded until one of these functions, or the first array, needs it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

namespace runtime {
class Backend;
}

struct DeviceInfo {
  std::string name;     ///< "cuda:0"
  std::string model;    ///< "NVIDIA H100"
  bool is_gpu = false;  ///< False for an OpenCL device that is really a processor.
  std::size_t memory_bytes = 0;
  std::string bus_id;  ///< Its PCI address, where the driver tells.
};

std::vector<DeviceInfo> devices();

/// Whether there is a usable device that really is a GPU.
bool is_gpu_available();

/// Where this thread's new arrays and programs go.
std::string current_device();

/// Makes `device` current for this thread while it lives.
class DeviceScope {
 public:
  explicit DeviceScope(std::string_view device);
  explicit DeviceScope(runtime::Backend& backend);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  runtime::Backend* outer_;
};

/// Waits for all the work that has been queued on any device, and throws if any failed.
void synchronize();

/// One thing learned while looking for devices.
struct Finding {
  enum class Level : std::uint8_t { Fine, Note, Problem };

  Level level;
  std::string text;
  std::string remedy;
};

/// Why each GPU is usable or not.
std::vector<Finding> diagnose();

}  // namespace stoker
