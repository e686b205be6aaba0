#include "compile/schedule.h"

#include <algorithm>
#include <map>
#include <set>

namespace stoker::compiler {
namespace {

using ir::kNoNode;
using ir::NodeId;
using ir::Op;

/// Up to this size a kernel costs more to start than to run, so unrelated ones are merged too.
constexpr std::int64_t kSmallKernel = 256;
/// An operand of this size does not stay in a core's cache for the rest of a step.
constexpr std::int64_t kLargeOperand = 1 << 16;

/// A list scheduler. A cluster is *ready* once its inputs exist, and *free* once it may also
/// overwrite its parameters: their other readers have run, and so has all that can fail.
class Scheduler {
 public:
  Scheduler(const Layout& layout, const std::vector<Cluster>& clusters, const Options& options)
      : layout_(layout),
        clusters_(clusters),
        options_(options),
        states_(clusters.size()),
        is_late_(layout.graph.size()) {
    link_clusters();
    if (options.optimize) mark_urgent();
    for (int i = 0; i < std::ssize(states_); ++i) enqueue(i);
  }

  Schedule run() {
    while (!ready_.empty()) {
      if (free_.empty()) give_up_in_place(*ready_.begin());
      add_kernel(*(urgent_.empty() ? free_ : urgent_).begin());
    }
    return std::move(schedule_);
  }

 private:
  struct State {
    std::set<int> consumers;
    std::set<int> blocked_writers;
    std::set<int> strided_sources;  // producers that it does not read position for position
    int missing_inputs = 0;
    int blockers = 0;
    int kernel = -1;
    bool is_urgent = false;
  };

  void link_clusters() {
    const ir::Graph& graph = layout_.graph;
    std::vector<int> home(graph.size(), -1);
    std::vector<NodeId> update_of(graph.size(), kNoNode);
    std::set<int> writers;
    for (int i = 0; i < std::ssize(clusters_); ++i) {
      for (const NodeId id : clusters_[i].nodes()) {
        home[id] = i;
        if (layout_.overwrites[id] == kNoNode) continue;
        update_of[layout_.overwrites[id]] = id;
        writers.insert(i);
      }
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      const int reader = home[id];
      if (graph[id].op == Op::Result) home[id] = home[graph[id].inputs[0]];
      if (reader < 0) continue;
      if (can_fail(graph[id])) {
        for (const int writer : writers) block(reader, writer);
      }
      for (const NodeId input : graph[id].inputs) {
        const NodeId root = layout_.accesses[input].root;
        const bool in_step = layout_.reads_in_step(id, input);
        if (home[root] >= 0 && home[root] != reader) feed(home[root], reader, in_step);
        const NodeId update = update_of[root];
        if (update == kNoNode) continue;
        if (home[update] != reader) {
          block(reader, home[update]);
        } else if (!in_step) {
          make_late(update);
        }
      }
    }
  }

  void feed(int source, int reader, bool in_step) {
    if (states_[source].consumers.insert(reader).second) ++states_[reader].missing_inputs;
    if (!in_step) states_[reader].strided_sources.insert(source);
  }

  void block(int blocker, int writer) {
    if (states_[blocker].blocked_writers.insert(writer).second) ++states_[writer].blockers;
  }

  void make_late(NodeId update) {
    if (!is_late_[update]) schedule_.late_updates.push_back(update);
    is_late_[update] = true;
  }

  void give_up_in_place(int cluster) {
    for (const NodeId id : clusters_[cluster].elementwise) {
      if (layout_.overwrites[id] != kNoNode) make_late(id);
    }
    states_[cluster].blockers = 0;
    enqueue(cluster);
  }

  std::int64_t size_of(int cluster) const {
    const Cluster& c = clusters_[cluster];
    return layout_.graph[c.main != kNoNode ? c.main : c.elementwise[0]].spec.size();
  }

  bool is_large_update(const Cluster& cluster) const {
    const ir::Graph& graph = layout_.graph;
    return cluster.main != kNoNode && graph[cluster.main].op == Op::Matmul &&
           graph[graph[cluster.main].inputs[1]].spec.size() >= kLargeOperand &&
           std::ranges::any_of(cluster.elementwise,
                               [&](NodeId id) { return layout_.overwrites[id] != kNoNode; });
  }

  /// A weight's update comes last in the program, and so do the scalars that it needs. Run as soon as it may,
  /// it finds its gradient's operands in the cache, and gives their memory to the layers that follow.
  void mark_urgent() {
    for (int i = static_cast<int>(states_.size()) - 1; i >= 0; --i) {
      const auto is_urgent = [&](int consumer) { return states_[consumer].is_urgent; };
      states_[i].is_urgent = is_large_update(clusters_[i]) ||
                             (size_of(i) == 1 && std::ranges::any_of(states_[i].consumers, is_urgent));
    }
  }

  void enqueue(int cluster) {
    const State& state = states_[cluster];
    if (state.kernel >= 0 || state.missing_inputs > 0) return;
    ready_.insert(cluster);
    if (state.blockers > 0) return;
    free_.insert(cluster);
    if (state.is_urgent) urgent_.insert(cluster);
    if (clusters_[cluster].main == kNoNode) free_by_size_[size_of(cluster)].insert(cluster);
  }

  void take(int cluster, Cluster& kernel) {
    const auto& nodes = clusters_[cluster].elementwise;
    kernel.elementwise.insert(kernel.elementwise.end(), nodes.begin(), nodes.end());
    states_[cluster].kernel = current_kernel();
    ready_.erase(cluster);
    free_.erase(cluster);
    urgent_.erase(cluster);
    free_by_size_[size_of(cluster)].erase(cluster);
    for (const int consumer : states_[cluster].consumers) {
      --states_[consumer].missing_inputs;
      enqueue(consumer);
    }
  }

  /// A free cluster that can be appended to the program of the open kernel, or -1.
  int find_follower(const Cluster& kernel, const std::vector<int>& members) {
    const std::int64_t size = size_of(members[0]);
    const std::set<int>& candidates = free_by_size_[size];
    const auto fits = [&](int cluster) {
      return has_room(layout_, kernel, clusters_[cluster].elementwise) &&
             std::ranges::none_of(states_[cluster].strided_sources,
                                  [&](int source) { return states_[source].kernel == current_kernel(); });
    };
    for (const int member : members) {
      for (const int consumer : states_[member].consumers) {
        if (candidates.contains(consumer) && fits(consumer)) return consumer;
      }
    }
    const bool takes_unrelated = kernel.main == kNoNode && size <= kSmallKernel;
    return takes_unrelated && !candidates.empty() && fits(*candidates.begin()) ? *candidates.begin() : -1;
  }

  void add_kernel(int first) {
    Cluster kernel{.main = clusters_[first].main, .has_prologue = clusters_[first].has_prologue};
    const bool takes_followers =
        options_.optimize && (kernel.main == kNoNode ||
                              takes_epilogue(layout_.graph, layout_.graph[kernel.main], options_.abilities));
    std::vector<int> members;
    for (int next = first; next >= 0; next = takes_followers ? find_follower(kernel, members) : -1) {
      members.push_back(next);
      take(next, kernel);
    }
    schedule_.kernels.push_back(std::move(kernel));
    // Only now, so that no kernel overwrites a parameter that it also reads out of step.
    for (const int member : members) {
      for (const int writer : states_[member].blocked_writers) {
        --states_[writer].blockers;
        enqueue(writer);
      }
    }
  }

  int current_kernel() const { return static_cast<int>(schedule_.kernels.size()); }

  const Layout& layout_;
  const std::vector<Cluster>& clusters_;
  const Options& options_;
  std::vector<State> states_;
  std::vector<bool> is_late_;
  std::set<int> ready_;
  std::set<int> free_;
  std::set<int> urgent_;                                // among the free
  std::map<std::int64_t, std::set<int>> free_by_size_;  // those with no main node
  Schedule schedule_;
};

}  // namespace

bool can_fail(const ir::Node& node) {
  // A While may be interrupted.
  return node.op == Op::CheckIndex || node.op == Op::Opaque || node.op == Op::While ||
         std::ranges::any_of(node.regions,
                             [](const auto& region) { return std::ranges::any_of(region->nodes, can_fail); });
}

Schedule schedule(const Layout& layout, const std::vector<Cluster>& clusters, const Options& options) {
  return Scheduler(layout, clusters, options).run();
}

}  // namespace stoker::compiler
