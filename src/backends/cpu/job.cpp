#include "backends/cpu/job.h"

#include <algorithm>

namespace stoker::cpu {

using compiler::Storage;
using compiler::View;

Address JobContext::address_of(const View& view) const {
  const Storage& storage = plan_.storages[view.storage];
  const std::int64_t skipped = view.spec.size() > 0 ? view.offset : 0;
  return {storage.binding, storage.offset + skipped * static_cast<std::int64_t>(size_of(view.spec.dtype))};
}

std::vector<Address> JobContext::addresses_of(const std::vector<View>& views) const {
  std::vector<Address> addresses;
  for (const View& view : views) addresses.push_back(address_of(view));
  return addresses;
}

std::vector<Storage> JobContext::storages_of(const std::vector<View>& views) const {
  std::vector<Storage> storages;
  for (const View& view : views) storages.push_back(plan_.storages[view.storage]);
  return storages;
}

Job JobContext::job_for(const compiler::Kernel& kernel) const {
  return {.reads = storages_of(kernel.reads()), .writes = storages_of(kernel.writes())};
}

Storage JobContext::borrow_workspace(std::int64_t bytes) {
  borrowed_bytes_ = std::max(borrowed_bytes_, bytes);
  return {plan_.arena_binding, plan_.arena_bytes, bytes};
}

int threads_worth(double nanoseconds, int threads) {
  // A smaller share is spent on the barrier and on moving its data between cores.
  constexpr double kSmallestShare = 4000;
  return static_cast<int>(std::clamp<double>(nanoseconds / kSmallestShare, 1, threads));
}

}  // namespace stoker::cpu
