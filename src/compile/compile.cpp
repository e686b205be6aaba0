#include "compile/compile.h"

#include "compile/emit.h"
#include "compile/memory.h"
#include "compile/simplify.h"

namespace stoker::compiler {

Plan compile(const ir::Graph& graph, const std::vector<int>& updated, const Options& options) {
  const Layout layout = lay_out(simplify(graph, options), updated);
  const Schedule order =
      schedule(layout, form_clusters(layout, options.optimize, options.narrow_elements), options.optimize);
  Plan plan = emit(layout, order);
  for (Kernel& kernel : plan.kernels) {
    if (!kernel.node) continue;
    for (const auto& region : kernel.node->regions) kernel.regions.push_back(compile(*region, {}, options));
  }
  plan_memory(plan, options.optimize, options.narrow_elements);
  return plan;
}

}  // namespace stoker::compiler
