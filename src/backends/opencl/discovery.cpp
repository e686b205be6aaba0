#include "backends/opencl/discovery.h"

#include "backends/opencl/driver.h"
#include "graph/text.h"

namespace stoker::opencl {
namespace {

using Level = Finding::Level;

constexpr std::string_view kInstall =
    "For an AMD, Intel or old NVIDIA card, install the loader and its maker's driver (Debian: apt-get "
    "install ocl-icd-libopencl1, and mesa-opencl-icd, intel-opencl-icd or nvidia-opencl-icd).";

std::vector<Handle> listed(const auto& list) {
  Count count = 0;
  if (list(0, nullptr, &count) != 0) return {};
  std::vector<Handle> handles(count);
  if (count == 0 || list(count, handles.data(), nullptr) != 0) return {};
  return handles;
}

std::string missing_feature_of(const Api& api, Handle device) {
  const std::string version = api.words(device, DeviceVersion);
  if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1"))
    return text("it has ", version, ", and Stoker needs 1.2");
  if (api.number<Count>(device, HasCompiler) == 0) return "its driver has no compiler";
  const auto threads = api.number<std::size_t>(device, MostGroupThreads);
  return threads < gpu::kBlockThreads
             ? text("it runs ", threads, " threads in a group, and Stoker needs ", gpu::kBlockThreads)
             : "";
}

}  // namespace

gpu::Discovery discover() {
  static const auto* const api = new Api;
  gpu::Discovery discovery;
  if (!api->library) {
    discovery.findings.push_back(
        {Level::Note, text("There is no OpenCL: ", api->library.problem(), "."), text(kInstall)});
    return discovery;
  }
  int ordinal = 0;
  for (Handle platform : listed(api->platforms)) {
    for (Handle device : listed([&](Count most, Handle* to, Count* count) {
           return api->devices(platform, kAllDevices, most, to, count);
         })) {
      const bool is_gpu = (api->number<Flags>(device, DeviceType) & (kGpu | kProcessor)) == kGpu;
      const DeviceInfo info{text("opencl:", ordinal++), api->words(device, DeviceName), is_gpu,
                            api->number<std::uint64_t>(device, GlobalMemory)};
      const std::string subject = text(info.name, " (", info.model, ")");
      if (const std::string missing = missing_feature_of(*api, device); !missing.empty()) {
        discovery.findings.push_back({is_gpu ? Level::Problem : Level::Note,
                                      text(subject, " is not usable: ", missing, "."),
                                      "Install a newer driver from its maker."});
        continue;
      }
      discovery.findings.push_back(
          {Level::Fine,
           subject + (is_gpu ? " is usable." : " is not a GPU, so it is used only when it is named.")});
      discovery.drivers.push_back(make_driver(*api, device, info));
    }
  }
  if (ordinal == 0)
    discovery.findings.push_back(
        {Level::Note, "OpenCL's loader is installed, but finds no device.", text(kInstall)});
  return discovery;
}

}  // namespace stoker::opencl
