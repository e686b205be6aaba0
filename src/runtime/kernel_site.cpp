#include "runtime/kernel_site.h"

#include <algorithm>

#include "compile/costs.h"

namespace stoker::runtime {

std::shared_ptr<const Site> site_of(const compiler::Kernel& kernel, const compiler::Plan& plan) {
  constexpr std::size_t kLongestName = 60;
  auto site = std::make_shared<Site>();
  site->activity = kernel.node && kernel.node->call && kernel.node->call->run_in_place ? Activity::Copy
                                                                                       : Activity::Compute;
  site->name = compiler::describe_operations(kernel);
  if (kernel.program && site->name.size() > kLongestName)
    site->name.replace(site->name.rfind(' ', kLongestName), std::string::npos, " ...]");
  Work& work = site->work.emplace_back();
  if (const auto origin =
          std::ranges::find_if(kernel.origins, [](const ir::Origin& o) { return !o.layer.empty(); });
      origin != kernel.origins.end())
    work = {origin->layer, origin->backward};
  // A region's kernels count their own.
  if (kernel.regions.empty())
    work.flops = compiler::flops_of(kernel), work.bytes = compiler::bytes_of(kernel, plan);
  return site;
}

std::shared_ptr<const Site> without_work(const Site& site) {
  auto later = std::make_shared<Site>();
  later->activity = site.activity;
  later->name = site.name;
  later->work = {{site.work[0].layer, site.work[0].is_backward}};
  return later;
}

std::shared_ptr<const Site> with_regions(const Site& site, const compiler::Kernel& kernel) {
  auto whole = std::const_pointer_cast<Site>(without_work(site));
  whole->work[0].flops = compiler::flops_of(kernel);
  return whole;
}

}  // namespace stoker::runtime
