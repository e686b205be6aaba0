#include "compile/buckets.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compile/rewrite.h"
#include "compile/schedule.h"
#include "graph/value.h"

namespace stoker::compiler {
namespace {

using ir::NodeId;
using ir::Op;
using ir::Value;
using ir::Values;

// A smaller collective is all latency, and a larger one starts too late to overlap.
constexpr std::size_t kSmallestBucket = 256 << 10;
constexpr std::size_t kLargestBucket = 25 << 20;

/// Copies all that can be computed, then finishes the sums under way, and so on.
class Bucketer {
 public:
  Bucketer(const Partition& partition, bool is_idle, const SumMaker& make_sum)
      : source_(partition.graph),
        is_idle_(is_idle),
        make_sum_(make_sum),
        is_sum_(source_.size()),
        copies_(source_.size(), ir::kNoNode) {
    const std::vector<bool> live = find_live(source_);
    for (NodeId id = 0; id < source_.size(); ++id) {
      if (live[id]) waiting_.push_back(id);
    }
    std::size_t bytes = 0;
    for (const NodeId id : partition.sums) {
      is_sum_[id] = true;
      bytes += live[id] ? source_[id].spec.bytes() : 0;
    }
    bucket_bytes_ = std::clamp(bytes / 4, kSmallestBucket, kLargestBucket);
  }

  ir::Graph run() && {
    while (!waiting_.empty()) {
      for (const NodeId id : std::exchange(waiting_, {})) visit(id);
      for (auto& [dtype, bucket] : open_) {
        if (!bucket.sums.empty()) start(std::exchange(bucket, {}));
      }
      for (const Bucket& bucket : std::exchange(started_, {})) finish(bucket);
    }
    if (turn_) graph_.outputs.push_back(turn_.id);
    for (const NodeId output : source_.outputs) graph_.outputs.push_back(copies_[output]);
    return std::move(graph_);
  }

 private:
  struct Bucket {
    std::vector<NodeId> sums;
    std::size_t bytes = 0;
    Values buffers;
    SumCalls calls;
  };

  void visit(NodeId id) {
    if (std::ranges::any_of(source_[id].inputs, [&](NodeId input) { return copies_[input] == ir::kNoNode; }))
      return waiting_.push_back(id);
    // A check that threw while a sum was under way would leave it writing to memory that is given up.
    if (can_fail(source_[id]) && !started_.empty()) return waiting_.push_back(id);
    if (is_sum_[id]) {
      Bucket& bucket = open_[source_[id].spec.dtype];
      bucket.sums.push_back(id);
      bucket.bytes += source_[id].spec.bytes();
      if (bucket.bytes >= bucket_bytes_) start(std::exchange(bucket, {}));
      return;
    }
    ir::Node node = source_[id];
    for (NodeId& input : node.inputs) input = copies_[input];
    copies_[id] = graph_.add(std::move(node));
  }

  /// Each takes its turn from the last, so that every replica's scheduler gives them the same order.
  Value add_call(std::shared_ptr<const ir::OpaqueCall> call, std::string label, Values inputs) {
    const ArraySpec spec = inputs[0].spec();
    if (turn_) inputs.push_back(turn_);
    const Values results = ir::add_with_results(graph_,
                                                {.op = Op::Opaque,
                                                 .results = {spec, {DType::Bool, {0}}},
                                                 .call = std::move(call),
                                                 .label = std::move(label)},
                                                inputs);
    turn_ = results[1];
    return results[0];
  }

  void start(Bucket bucket) {
    Values parts;
    for (const NodeId id : bucket.sums) {
      const Value partial{&graph_, copies_[source_[id].inputs[0]]};
      parts.push_back(is_idle_ ? ir::full(graph_, {partial.dtype(), {partial.size()}}, 0)
                               : ir::reshape(partial, {partial.size()}));
    }
    const Value values = ir::concatenate(parts, 0);
    bucket.calls = make_sum_(values.spec());
    bucket.buffers = {values, add_call(bucket.calls.start, "start_sum", {values})};
    started_.push_back(std::move(bucket));
  }

  void finish(const Bucket& bucket) {
    const Value all = add_call(bucket.calls.finish, "finish_sum", bucket.buffers);
    std::int64_t start = 0;
    for (const NodeId id : bucket.sums) {
      const ArraySpec& spec = source_[id].spec;
      copies_[id] = ir::reshape(ir::slice(all, 0, start, spec.size()), spec.shape).id;
      start += spec.size();
    }
  }

  const ir::Graph& source_;
  bool is_idle_;
  const SumMaker& make_sum_;
  std::size_t bucket_bytes_;
  std::vector<bool> is_sum_;
  std::vector<NodeId> copies_;
  std::vector<NodeId> waiting_;
  std::map<DType, Bucket> open_;
  std::vector<Bucket> started_;
  ir::Graph graph_;
  Value turn_;
};

}  // namespace

ir::Graph bucket_sums(const Partition& partition, bool is_idle, const SumMaker& make_sum) {
  return Bucketer(partition, is_idle, make_sum).run();
}

}  // namespace stoker::compiler
