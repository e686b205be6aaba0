#pragma once

#include "compile/plan.h"
#include "runtime/profile.h"

namespace stoker::runtime {

/// Names a kernel for the profile. A fused one counts for the layer of its main operation, or else of its
/// first.
std::shared_ptr<const Site> site_of(const compiler::Kernel& kernel, const compiler::Plan& plan);

/// For a kernel's later passes, whose work its first has counted.
std::shared_ptr<const Site> without_work(const Site& site);

/// For a loop that is timed as a whole, so that its kernels cannot count their own work.
std::shared_ptr<const Site> with_regions(const Site& site, const compiler::Kernel& kernel);

}  // namespace stoker::runtime
