#include "backends/registry.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <mutex>

#include "backends/device_list.h"
#include "graph/text.h"
#include "runtime/cores.h"
#include "runtime/environment.h"
#include "stoker/settings.h"

namespace stoker {
namespace {

using runtime::Backend;
using runtime::environment;
using runtime::MemoryLimit;
using runtime::named_or_current;

constexpr int kMostThreads = 1024;

thread_local Backend* scoped_backend = nullptr;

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

bool tf32_from_environment() {
  const std::string value = environment("STOKER_TF32").value_or("0");
  if (value != "0" && value != "1") throw ValueError(text("STOKER_TF32 is '", value, "': set it to 0 or 1"));
  return value == "1";
}

void require_simd(const std::string& simd) {
  const std::vector<std::string> choices = simd_targets();
  if (std::ranges::find(choices, simd) != choices.end()) return;
  std::string list;
  for (const std::string& choice : choices) list += text(list.empty() ? "" : ", ", choice);
  throw ValueError(
      text("simd (STOKER_SIMD) '", simd, "' is not available on this machine. Choose from: ", list, "."));
}

class Registry {
 public:
  /// Never destroyed: arrays may outlive static destruction.
  static Registry& instance() {
    static auto* registry = new Registry;
    return *registry;
  }

  /// Calls `action` with the devices, which only one thread uses at a time.
  decltype(auto) with_devices(const auto& action) {
    const std::scoped_lock lock(mutex_);
    return action(devices_);
  }

  void configure(const Settings& changes) {
    const std::scoped_lock lock(mutex_);
    const std::string simd = changes.simd.value_or(simd_);
    const int threads = changes.threads.value_or(threads_);
    require_simd(simd);
    if (threads < 1 || threads > kMostThreads)
      throw ValueError(
          text("threads (STOKER_THREADS) is ", threads, ": it must be from 1 to ", kMostThreads));
    const MemoryLimit limit = changes.memory_limit ? MemoryLimit::parse(*changes.memory_limit) : limit_;
    if (changes.device) default_ = &devices_.named(*changes.device);

    if (simd != simd_ || threads != threads_ || changes.tf32.value_or(tf32_) != tf32_) ++version_;
    simd_ = simd;
    threads_ = threads;
    limit_ = limit;
    tf32_ = changes.tf32.value_or(tf32_);
    devices_.cpu().configure(threads, simd);
    if (changes.memory_limit) devices_.cpu().memory().set_limit(limit);
    for (gpu::Backend* backend : devices_.found_so_far()) {
      backend->allow_tf32(tf32_);
      if (changes.memory_limit) backend->memory().set_limit(limit);
    }
  }

  Settings settings() {
    const std::string device = default_backend().info().name;
    const std::scoped_lock lock(mutex_);
    return {device, threads_, simd_, limit_.text, tf32_};
  }

  Backend& default_backend() {
    if (default_ != nullptr) return *default_;
    const std::scoped_lock lock(mutex_);
    if (default_ == nullptr) {
      const std::optional<std::string> named = environment("STOKER_DEVICE");
      default_ = named ? &devices_.named(*named) : &devices_.choose();
    }
    return *default_;
  }

  Backend& cpu() { return devices_.cpu(); }
  std::uint64_t version() const { return version_; }

 private:
  Registry()
      : devices_([this](gpu::Backend& backend) {
          backend.allow_tf32(tf32_);
          backend.memory().set_limit(limit_);
        }) {
    configure({.threads = threads_from_environment(),
               .simd = environment("STOKER_SIMD").value_or(simd_targets().front()),
               .memory_limit = environment("STOKER_MEMORY_LIMIT").value_or("default"),
               .tf32 = tf32_from_environment()});
  }

  std::mutex mutex_;
  std::string simd_;
  int threads_ = 0;
  MemoryLimit limit_;
  bool tf32_ = false;
  runtime::DeviceList devices_;
  std::atomic<Backend*> default_{nullptr};
  std::atomic<std::uint64_t> version_{0};
};

/// Those that have been given memory. Asking any other would open its context.
std::vector<gpu::Backend*> gpus_in_use() {
  auto backends =
      Registry::instance().with_devices([](runtime::DeviceList& list) { return list.found_so_far(); });
  std::erase_if(backends, [](gpu::Backend* backend) { return backend->memory().stats().peak == 0; });
  return backends;
}

}  // namespace

Backend& runtime::current_backend() {
  return scoped_backend != nullptr ? *scoped_backend : Registry::instance().default_backend();
}

Backend& runtime::host_backend() { return Registry::instance().cpu(); }

Backend& runtime::backend_named(std::string_view name) {
  return Registry::instance().with_devices([&](DeviceList& list) -> Backend& { return list.named(name); });
}

Backend& runtime::named_or_current(std::string_view name) {
  return name.empty() ? current_backend() : backend_named(name);
}

std::uint64_t runtime::settings_version() { return Registry::instance().version(); }

void configure(const Settings& changes) { Registry::instance().configure(changes); }

Settings settings() { return Registry::instance().settings(); }

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const cpu::SimdKernels& kernels : cpu::available_simd_kernels()) names.emplace_back(kernels.name);
  return names;
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> found;
  for (const Backend* backend :
       Registry::instance().with_devices([](runtime::DeviceList& list) { return list.all(); }))
    found.push_back(backend->info());
  return found;
}

bool is_gpu_available() {
  return Registry::instance().with_devices([](runtime::DeviceList& list) { return !list.gpus().empty(); });
}

std::vector<Finding> diagnose() {
  return Registry::instance().with_devices([](runtime::DeviceList& list) { return list.findings(); });
}

std::string current_device() { return runtime::current_backend().info().name; }

DeviceScope::DeviceScope(std::string_view device) : DeviceScope(runtime::backend_named(device)) {}

DeviceScope::DeviceScope(Backend& backend) : outer_(std::exchange(scoped_backend, &backend)) {}

DeviceScope::~DeviceScope() { scoped_backend = outer_; }

void synchronize() {
  for (gpu::Backend* backend : gpus_in_use()) backend->synchronize();
  for (gpu::Backend* backend : gpus_in_use()) backend->report();
}

memory::Stats memory::stats(std::string_view device) { return named_or_current(device).memory().stats(); }

void memory::set_limit(std::string_view limit, std::string_view device) {
  named_or_current(device).memory().set_limit(MemoryLimit::parse(limit));
}

void memory::release() {
  for (gpu::Backend* backend : gpus_in_use()) backend->memory().release_unused();
}

}  // namespace stoker
