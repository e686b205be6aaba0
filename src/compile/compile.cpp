#include "compile/compile.h"

#include "compile/emit.h"
#include "compile/memory.h"
#include "compile/simplify.h"

namespace stoker::compiler {

Plan compile(const ir::Graph& graph, const std::vector<int>& updated, const Options& options) {
  PassMonitor monitor(options.debug, graph);
  ir::Graph simplest = lower(graph, options);
  monitor.after("lower", simplest);
  simplest = simplify(std::move(simplest), options.optimize);
  monitor.after("simplify", simplest);
  const Layout layout = lay_out(simplest, updated);
  monitor.after("layout", layout);
  const std::vector<Cluster> clusters = form_clusters(layout, options.optimize, options.narrow_elements);
  monitor.after("cluster", layout, clusters);
  const Schedule order = schedule(layout, clusters, options.optimize);
  monitor.after("schedule", layout, order);
  Plan plan = emit(layout, order);
  plan_memory(plan, options.optimize, options.narrow_elements);
  monitor.after("plan", plan);

  plan.dump_folder = monitor.folder();
  Options nested = options;
  nested.debug.dump_folder = monitor.folder();
  for (Kernel& kernel : plan.kernels) {
    if (!kernel.node) continue;
    for (const auto& region : kernel.node->regions) kernel.regions.push_back(compile(*region, {}, nested));
  }
  return plan;
}

}  // namespace stoker::compiler
