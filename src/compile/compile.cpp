#include "compile/compile.h"

#include "compile/blocking.h"
#include "compile/emit.h"
#include "compile/join.h"
#include "compile/long_lines.h"
#include "compile/memory.h"
#include "compile/monitor.h"
#include "compile/pools.h"
#include "compile/recompute.h"
#include "compile/simplify.h"

namespace stoker::compiler {

Plan compile(const ir::Graph& graph, const std::vector<int>& updated, const Options& options) {
  PassMonitor monitor(options.debug, graph);
  const Abilities& abilities = options.abilities;
  const bool holds_lines = abilities.longest_line != nullptr;
  std::optional<ir::Graph> cut;
  if (options.optimize && abilities.blocks_rows) cut = block_rows(graph, options);
  if (holds_lines) cut = cut_long_variances(graph, abilities);
  ir::Graph simplest = lower(cut ? *cut : graph, options);
  if (holds_lines) simplest = cut_long_sums(guard_long_products(simplest), abilities);
  monitor.after("lower", simplest);
  if (options.optimize && holds_lines) simplest = unroll_max_pools(std::move(simplest));
  simplest = simplify(std::move(simplest), options.optimize);
  if (options.optimize) simplest = recompute_cheap_values(std::move(simplest), abilities);
  monitor.after("simplify", simplest);
  const Layout layout = lay_out(simplest, updated);
  monitor.after("layout", layout);
  const std::vector<Cluster> clusters = form_clusters(layout, options);
  monitor.after("cluster", layout, clusters);
  const Schedule order = schedule(layout, clusters, options);
  monitor.after("schedule", layout, order);
  Plan plan = emit(layout, order);
  if (options.optimize && holds_lines) join_kernels(plan, abilities);
  plan_memory(plan, options.optimize, options.narrow_elements, abilities.reuse_delay);
  monitor.after("plan", plan);

  plan.allows_tf32 = options.allows_tf32;
  plan.dump_folder = monitor.folder();
  Options nested = options;
  nested.inputs = 0;
  nested.debug.dump_folder = monitor.folder();
  for (Kernel& kernel : plan.kernels) {
    if (!kernel.node) continue;
    // A block has one thread, so nothing is gained by keeping its branches apart.
    nested.narrow_elements = kernel.node->label == kBlocksOfRows ? 0 : options.narrow_elements;
    for (const auto& region : kernel.node->regions) kernel.regions.push_back(compile(*region, {}, nested));
  }
  return plan;
}

}  // namespace stoker::compiler
