// The devices present. Each driver is asked only once a name or a question calls for it.
#pragma once

#include <functional>

#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"

namespace stoker::runtime {

/// Not safe to share between threads, except for cpu().
class DeviceList {
 public:
  /// `on_found` prepares each new GPU backend.
  explicit DeviceList(std::function<void(gpu::Backend&)> on_found) : on_found_(std::move(on_found)) {}

  cpu::Backend& cpu() { return cpu_; }

  std::vector<Backend*> all();
  /// Without looking for more.
  std::vector<gpu::Backend*> found_so_far() const;
  /// CUDA's cards, or if there are none, OpenCL's real GPUs.
  std::vector<gpu::Backend*> gpus();

  Backend& named(std::string_view name);

  /// The first GPU that passes its self-check, or else the CPU. Says so when a GPU is passed over.
  Backend& choose();

  std::vector<Finding> findings();

 private:
  struct Family {
    bool is_discovered = false;
    std::vector<std::unique_ptr<gpu::Backend>> backends;
    std::vector<Finding> findings;
  };

  Family& cuda();
  Family& opencl();
  /// Warns of each NVIDIA card that CUDA cannot use, since `taken` is used in its place.
  Backend& instead_of_cuda(Backend& taken) const;
  Family& discovered(Family& family, gpu::Discovery (*discover)());

  std::function<void(gpu::Backend&)> on_found_;
  cpu::Backend cpu_;
  Family cuda_{};
  Family opencl_{};
  std::vector<Finding> failed_checks_;
};

}  // namespace stoker::runtime
