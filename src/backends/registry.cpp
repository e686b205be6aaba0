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

int threads_from_environment(const char* variable, int otherwise) {
  const std::optional<std::string> value = environment(variable);
  if (!value) return otherwise;
  int threads = 0;
  const char* end = value->data() + value->size();
  if (std::from_chars(value->data(), end, threads).ptr != end)
    throw ValueError(
        text(variable, " is '", *value, "': set it to a whole number, or unset it to use every core"));
  return threads;
}

void require_threads(std::string_view name, int threads, int least) {
  if (threads < least || threads > kMostThreads)
    throw ValueError(text(name, " is ", threads, ": it must be from ", least, " to ", kMostThreads));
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
    Settings next = settings_;
    const auto take = [&](auto field) { next.*field = changes.*field ? changes.*field : next.*field; };
    take(&Settings::simd), take(&Settings::threads), take(&Settings::tf32);
    take(&Settings::intra_op_threads), take(&Settings::inter_op_threads);
    require_simd(*next.simd);
    require_threads("threads (STOKER_THREADS)", *next.threads, 1);
    require_threads("intra_op_threads (STOKER_INTRA_OP_THREADS)", *next.intra_op_threads, 0);
    require_threads("inter_op_threads (STOKER_INTER_OP_THREADS)", *next.inter_op_threads, 0);
    const MemoryLimit limit = changes.memory_limit ? MemoryLimit::parse(*changes.memory_limit) : limit_;
    if (changes.device) default_ = &devices_.named(*changes.device);

    devices_.cpu().configure(next);
    tf32_ = next.tf32;
    if (std::exchange(settings_, next) != next) ++version_;
    limit_ = limit;
    if (changes.memory_limit) devices_.cpu().memory().set_limit(limit);
    for (gpu::Backend* backend : devices_.found_so_far()) {
      if (changes.memory_limit) backend->memory().set_limit(limit);
    }
  }

  void reset_tf32() {
    const std::scoped_lock lock(mutex_);
    tf32_ = std::nullopt;
    if (std::exchange(settings_.tf32, std::nullopt)) ++version_;
  }

  Settings settings() {
    const std::string device = default_backend().info().name;
    const std::scoped_lock lock(mutex_);
    Settings all = settings_;
    all.device = device;
    all.memory_limit = limit_.text;
    return all;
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

  std::optional<bool> tf32() const { return tf32_; }
  cpu::Backend& cpu() { return devices_.cpu(); }
  std::uint64_t version() const { return version_; }

 private:
  Registry() : devices_([this](gpu::Backend& backend) { backend.memory().set_limit(limit_); }) {
    configure({.threads = threads_from_environment("STOKER_THREADS", runtime::usable_cores()),
               .simd = environment("STOKER_SIMD").value_or(simd_targets().front()),
               .memory_limit = environment("STOKER_MEMORY_LIMIT").value_or("default"),
               .tf32 = environment("STOKER_TF32") ? std::optional(runtime::environment_flag("STOKER_TF32"))
                                                  : std::nullopt,
               .intra_op_threads = threads_from_environment("STOKER_INTRA_OP_THREADS", 0),
               .inter_op_threads = threads_from_environment("STOKER_INTER_OP_THREADS", 0)});
  }

  std::mutex mutex_;
  Settings settings_;  // those that loaded plans depend on
  MemoryLimit limit_;
  runtime::DeviceList devices_;
  std::atomic<Backend*> default_{nullptr};
  std::atomic<std::uint64_t> version_{0};
  std::atomic<std::optional<bool>> tf32_{std::nullopt};  // read at every compilation, with no lock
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

void reset_tf32() { Registry::instance().reset_tf32(); }

std::optional<bool> runtime::tf32_setting() { return Registry::instance().tf32(); }

std::uint64_t runtime::settings_version() { return Registry::instance().version(); }

double runtime::measure_cpu_peak() { return Registry::instance().cpu().measure_peak(); }

void runtime::flush_device_times() {
  for (gpu::Backend* backend : gpus_in_use()) backend->flush_times();
}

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
