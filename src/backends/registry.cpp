#include "backends/registry.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <mutex>

#include "backends/cpu/backend.h"
#include "graph/text.h"
#include "runtime/cores.h"
#include "stoker/settings.h"

namespace stoker {
namespace {

constexpr int kMostThreads = 1024;

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

int threads_from_environment() {
  const std::optional<std::string> value = environment("STOKER_THREADS");
  if (!value) return runtime::usable_cores();
  int threads = 0;
  const char* end = value->data() + value->size();
  if (std::from_chars(value->data(), end, threads).ptr != end) {
    throw ValueError(
        text("STOKER_THREADS is '", *value, "': set it to a whole number, or unset it to use every core"));
  }
  return threads;
}

void require_one_of(std::string_view setting, const std::string& value,
                    const std::vector<std::string>& choices) {
  if (std::ranges::find(choices, value) != choices.end()) return;
  std::string list;
  for (const std::string& choice : choices) list += text(list.empty() ? "" : ", ", choice);
  throw ValueError(
      text(setting, " '", value, "' is not available on this machine. Choose from: ", list, "."));
}

class Registry {
 public:
  /// Never destroyed: arrays may outlive static destruction.
  static Registry& instance() {
    static auto* registry = new Registry;
    return *registry;
  }

  void configure(const Settings& changes) {
    const std::lock_guard lock(mutex_);
    const std::string device = changes.device.value_or(device_);
    const std::string simd = changes.simd.value_or(simd_);
    const int threads = changes.threads.value_or(threads_);
    require_one_of("device (STOKER_DEVICE)", device, devices());
    require_one_of("simd (STOKER_SIMD)", simd, simd_targets());
    if (threads < 1 || threads > kMostThreads) {
      throw ValueError(
          text("threads (STOKER_THREADS) is ", threads, ": it must be from 1 to ", kMostThreads));
    }
    device_ = device;
    simd_ = simd;
    threads_ = threads;
    cpu_.configure(threads, simd);
    ++version_;
  }

  Settings settings() {
    const std::lock_guard lock(mutex_);
    return {device_, threads_, simd_};
  }

  runtime::Backend& backend() { return cpu_; }
  std::uint64_t version() const { return version_; }

 private:
  Registry() {
    configure({environment("STOKER_DEVICE").value_or("cpu"), threads_from_environment(),
               environment("STOKER_SIMD").value_or(simd_targets().front())});
  }

  std::mutex mutex_;
  std::string device_;
  std::string simd_;
  int threads_ = 1;
  cpu::Backend cpu_;
  std::atomic<std::uint64_t> version_{0};
};

}  // namespace

void configure(const Settings& changes) { Registry::instance().configure(changes); }

Settings settings() { return Registry::instance().settings(); }

std::vector<std::string> devices() { return {"cpu"}; }

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const cpu::SimdKernels& kernels : cpu::available_simd_kernels()) names.emplace_back(kernels.name);
  return names;
}

runtime::Backend& runtime::current_backend() { return Registry::instance().backend(); }

std::uint64_t runtime::settings_version() { return Registry::instance().version(); }

}  // namespace stoker
