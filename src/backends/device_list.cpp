#include "backends/device_list.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "backends/cuda/discovery.h"
#include "backends/opencl/discovery.h"
#include "backends/self_check.h"
#include "graph/text.h"
#include "runtime/environment.h"
#include "runtime/job_place.h"

namespace stoker::runtime {
namespace {

/// "/device:GPU:1" is ("gpu", 1). The number is -1 if it is malformed.
std::pair<std::string, int> parse_name(std::string_view given) {
  std::string name;
  for (const char c : given) name += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const std::string_view prefix : {"/", "device:"}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  const std::size_t colon = name.find(':');
  if (colon == std::string::npos) return {name, 0};
  int number = -1;
  const char* end = name.data() + name.size();
  return {name.substr(0, colon),
          std::from_chars(name.data() + colon + 1, end, number).ptr == end ? number : -1};
}

/// The usual way to ask a program to keep off the GPUs.
bool are_gpus_hidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  return visible != nullptr && (*visible == '\0' || *visible == '-');
}

}  // namespace

DeviceList::Family& DeviceList::discovered(Family& family, gpu::Discovery (*discover)()) {
  if (std::exchange(family.is_discovered, true)) return family;
  gpu::Discovery found = discover();
  family.findings = std::move(found.findings);
  for (auto& driver : found.drivers)
    on_found_(*family.backends.emplace_back(std::make_unique<gpu::Backend>(std::move(driver))));
  return family;
}

DeviceList::Family& DeviceList::cuda() { return discovered(cuda_, cuda::discover); }

DeviceList::Family& DeviceList::opencl() { return discovered(opencl_, opencl::discover); }

std::vector<gpu::Backend*> DeviceList::found_so_far() const {
  std::vector<gpu::Backend*> backends;
  for (const Family* family : {&cuda_, &opencl_}) {
    for (const auto& backend : family->backends) backends.push_back(backend.get());
  }
  return backends;
}

std::vector<Backend*> DeviceList::all() {
  cuda();
  opencl();
  std::vector<Backend*> backends{&cpu_};
  for (gpu::Backend* backend : found_so_far()) backends.push_back(backend);
  return backends;
}

std::vector<gpu::Backend*> DeviceList::gpus() {
  std::vector<gpu::Backend*> backends;
  if (are_gpus_hidden()) return backends;
  for (const auto& backend : cuda().backends.empty() ? opencl().backends : cuda().backends) {
    if (backend->info().is_gpu) backends.push_back(backend.get());
  }
  return backends;
}

Backend& DeviceList::instead_of_cuda(Backend& taken) const {
  for (const Finding& finding : cuda_.findings) {
    if (finding.level == Finding::Level::Problem)
      warn(text(finding.text, " Stoker uses ", taken.info().name, " instead. Remedy: ", finding.remedy));
  }
  return taken;
}

Backend& DeviceList::named(std::string_view name) {
  const auto [kind, number] = parse_name(name);
  if (kind == "cpu" && number == 0) return cpu_;
  if (kind == "gpu" && number >= 0 && number < std::ssize(gpus())) return instead_of_cuda(*gpus()[number]);
  if (kind == "cuda" || kind == "opencl") {
    for (const auto& backend : (kind == "cuda" ? cuda() : opencl()).backends) {
      if (backend->info().name == text(kind, ":", number)) return *backend;
    }
  }
  std::string present;
  for (const Backend* backend : all()) present += text(present.empty() ? "" : ", ", backend->info().name);
  throw ValueError(text("there is no device '", name, "'. Present: ", present,
                        ". `stoker doctor` says why a GPU is missing."));
}

Backend& DeviceList::choose() {
  // The ranks on one machine take a card each.
  std::vector<gpu::Backend*> candidates = gpus();
  if (!candidates.empty())
    std::ranges::rotate(candidates,
                        candidates.begin() + job_place().rank_on_machine % std::ssize(candidates));
  for (gpu::Backend* candidate : candidates) {
    const std::string fault = gpu::self_check(*candidate, cpu_);
    if (fault.empty()) {
      for (const Finding& finding : failed_checks_)
        warn(text(finding.text, " Stoker uses ", candidate->info().name, " instead."));
      return instead_of_cuda(*candidate);
    }
    failed_checks_.push_back(
        {Finding::Level::Problem,
         text(candidate->info().name, " (", candidate->info().model, ") failed its self-check: ", fault),
         text("stoker selftest --device ", candidate->info().name)});
  }
  for (const auto* findings : {&cuda_.findings, &opencl_.findings, &failed_checks_}) {
    for (const Finding& finding : *findings) {
      if (finding.level == Finding::Level::Problem)
        warn(text(finding.text, " Stoker uses the CPU instead. Remedy: ", finding.remedy));
    }
  }
  return cpu_;
}

std::vector<Finding> DeviceList::findings() {
  std::vector<Finding> findings = cuda().findings;
  for (const auto& more : {cuda::discover_libraries(), opencl().findings, failed_checks_})
    findings.insert(findings.end(), more.begin(), more.end());
  return findings;
}

}  // namespace stoker::runtime
