#include "backends/cuda/discovery.h"

#include <array>
#include <cstdlib>
#include <map>
#include <optional>
#include <set>

#include "backends/cuda/driver.h"
#include "backends/cuda/library_api.h"
#include "graph/text.h"

namespace stoker::cuda {
namespace {

using Level = Finding::Level;

constexpr int kOldestMajor = 12;
constexpr int kNewestMajor = 13;
/// The oldest cards that CUDA 12 and 13 compile for.
constexpr int kOldestCapability = 50;
constexpr int kOldestCapabilityOfNewest = 75;
constexpr std::string_view kInstallDriver =
    "Install NVIDIA's driver, version 525 or newer (Debian: apt-get install nvidia-driver; Ubuntu: "
    "ubuntu-drivers install).";

std::string install_extra(int major) { return text("pip install 'stoker[cuda", major, "]'"); }

const Compiler& compiler_of(int major) {
  static auto* compilers = new std::map<int, Compiler>;
  return compilers->try_emplace(major, major).first->second;
}

std::set<int>& majors_in_use() {
  static auto* majors = new std::set<int>;
  return *majors;
}

Finding failure_to_start(const DriverApi& api, Result result) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  const std::string what =
      text("NVIDIA's driver (", api.library.path(), ") does not start: ", api.name_of(result));
  if (result == kNoDevice && visible != nullptr)
    return {Level::Note, text("CUDA_VISIBLE_DEVICES='", visible, "' hides every NVIDIA card."),
            "unset CUDA_VISIBLE_DEVICES"};
  if (result == kNoDevice)
    return {Level::Note, "NVIDIA's driver is installed, but sees no card.",
            "In a container, start it with --gpus all."};
  if (result == kStubLibrary)
    return {Level::Note, what + ". That file is the toolkit's stub, not a driver.",
            text("Take its folder off LD_LIBRARY_PATH. ", kInstallDriver)};
  if (result == kSystemDriverMismatch)
    return {Level::Problem, what + ". The driver was upgraded while running.", "Restart the machine."};
  return {Level::Problem, what + ".",
          "Check that nvidia-smi works, and that this process was not forked from one that uses CUDA."};
}

std::optional<Card> describe_card(const DriverApi& api, int ordinal) {
  Card card{{.name = text("cuda:", ordinal), .is_gpu = true}};
  std::array<char, 256> model{};
  std::array<char, 32> bus_id{};
  int major = 0;
  int minor = 0;
  if (api.device_at(&card.device, ordinal) != 0 ||
      api.device_name(model.data(), model.size(), card.device) != 0 ||
      api.device_bus_id(bus_id.data(), bus_id.size(), card.device) != 0 ||
      api.device_memory(&card.info.memory_bytes, card.device) != 0 ||
      api.device_attribute(&major, kCapabilityMajor, card.device) != 0 ||
      api.device_attribute(&minor, kCapabilityMinor, card.device) != 0 ||
      api.driver_version(&card.driver_version) != 0) {
    return std::nullopt;
  }
  card.info.model = model.data();
  card.info.bus_id = bus_id.data();
  card.capability = 10 * major + minor;
  return card;
}

void add_card(const DriverApi& api, const Card& card, gpu::Discovery& discovery) {
  const std::string subject = text(card.info.name, " (", card.info.model, ", compute capability ",
                                   card.capability / 10, ".", card.capability % 10, ")");
  const int driver_major = card.driver_version / 1000;
  if (card.capability < kOldestCapability) {
    discovery.findings.push_back(
        {Level::Note,
         text(subject, " is too old for CUDA ", kOldestMajor, ". It runs through OpenCL instead."),
         "If it is not listed as an OpenCL device: apt-get install ocl-icd-libopencl1 nvidia-opencl-icd"});
    return;
  }
  if (driver_major < kOldestMajor) {
    discovery.findings.push_back(
        {Level::Problem,
         text(subject, ": its driver is too old. It has CUDA ", driver_major, ".",
              card.driver_version % 1000 / 10, ", and Stoker needs ", kOldestMajor, "."),
         text(kInstallDriver)});
    return;
  }
  // A driver runs code from its own major version or an older one.
  const int newest =
      card.capability < kOldestCapabilityOfNewest ? kOldestMajor : std::min(driver_major, kNewestMajor);
  std::string problems;
  for (int major = newest; major >= kOldestMajor; --major) {
    const Compiler& compiler = compiler_of(major);
    if (compiler.supports(card.capability)) {
      discovery.findings.push_back({Level::Fine, text(subject, " is usable, with NVRTC ", compiler.version(),
                                                      " from ", compiler.library().path(), ".")});
      discovery.drivers.push_back(make_driver(api, compiler, card));
      majors_in_use().insert(major);
      return;
    }
    problems += text(" ",
                     compiler.library() ? compiler.library().path() + " does not compile for it"
                                        : compiler.library().problem(),
                     ".");
  }
  discovery.findings.push_back({Level::Problem,
                                text(subject, " needs NVRTC, the compiler of its kernels.", problems),
                                install_extra(newest)});
}

}  // namespace

gpu::Discovery discover() {
  static const auto* const api = new DriverApi;
  gpu::Discovery discovery;
  if (api->init == nullptr) {
    discovery.findings.push_back({Level::Note,
                                  text("There is no NVIDIA driver: ", api->library.problem(), "."),
                                  text("If this machine has an NVIDIA card: ", kInstallDriver)});
    return discovery;
  }
  if (!api->library) {
    discovery.findings.push_back(
        {Level::Problem, text("NVIDIA's driver ", api->library.problem(), "."), text(kInstallDriver)});
    return discovery;
  }
  int count = 0;
  Result result = api->init(0);
  if (result == 0) result = api->device_count(&count);
  if (result != 0 || count == 0)
    discovery.findings.push_back(failure_to_start(*api, result != 0 ? result : kNoDevice));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    if (const std::optional<Card> card = describe_card(*api, ordinal)) {
      add_card(*api, *card, discovery);
    } else {
      discovery.findings.push_back(
          {Level::Problem, text("cuda:", ordinal, " does not answer."), "Check it with nvidia-smi."});
    }
  }
  return discovery;
}

std::vector<Finding> discover_libraries() {
  std::vector<Finding> findings;
  for (const int major : majors_in_use()) {
    const auto look_at = [&]<class Api>(const Api& api) {
      findings.push_back(api.library ? Finding{Level::Fine, text("Large ", Api::kWork, " use ", Api::kName,
                                                                 " from ", api.library.path(), ".")}
                                     : Finding{Level::Note,
                                               text("Large ", Api::kWork, " run slower without ", Api::kName,
                                                    ": ", api.library.problem(), "."),
                                               install_extra(major)});
    };
    look_at(CublasApi(major));
    look_at(CudnnApi(major));
  }
  return findings;
}

}  // namespace stoker::cuda
