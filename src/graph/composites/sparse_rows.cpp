// SparseToDense (SparseRows): [rows, width], in the values' own dtype.
// SparseMatmul (SparseRows, matrix) {transposed}: see SparseRows::times.
// SparseEntries (SparseRows): the batch's nonzeros in order, as rows, columns and float32 values, each of
// shape [1, capacity, 1], and then their count. What lies beyond that count is undefined.
#include "graph/composites/sparse_rows.h"

#include <limits>

#include "graph/composite.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::ir {
namespace {

constexpr std::int64_t kLastIndex = std::numeric_limits<std::int32_t>::max();

Value as_entries(Value x) { return reshape(x, {1, x.size(), 1}); }

/// A list of nonzeros. Its padding comes last however it is sorted, so the order of sums does not depend on
/// it.
struct Entries {
  Value rows, columns, values, count;
  Value is_padding;

  explicit Entries(const SparseRows& x) {
    Graph& graph = *x.spans.graph;
    const Value firsts = as_entries(slice(x.spans, 1, 0, 1));
    const Value lengths = as_entries(slice(x.spans, 1, 1, 1));
    const Value ends = cumulate(lengths, 1, Combine::Sum);
    // An entry's row is the number of rows that have ended before it.
    const Value endings = scatter(full(graph, {DType::Int32, {1, x.capacity + 1, 1}}, 0), ends,
                                  full(graph, ends.spec(), 1), Combine::Sum);
    rows = cumulate(slice(endings, 1, 0, x.capacity), 1, Combine::Sum);
    count = slice(ends, 1, x.rows() - 1, 1);
    const Value turns = iota(graph, rows.spec());
    const Value places = gather(firsts + lengths - ends, rows) + turns;
    is_padding = greater_equal(turns, count);
    columns = select(is_padding, static_cast<double>(x.width), gather(as_entries(x.columns), places));
    values = gather(as_entries(x.values), places);
  }
};

Attributes attributes_of(const SparseRows& x) { return {attr::width(x.width), attr::capacity(x.capacity)}; }

/// Each replica has the whole matrix, and its own spans.
std::optional<SplitRule> over_own_spans(const SplitInput& first, SplitRule rule) {
  return first.index == 0 && first.split == Split{} ? std::optional(std::move(rule)) : std::nullopt;
}

Specs infer_sparse_to_dense(const Node& node, const Specs& inputs) {
  return {{inputs.at(2).dtype, {inputs[0].shape.at(0), node.get(attr::width)}}};
}

Values decompose_sparse_to_dense(const Node& node, const Values& inputs) {
  const SparseRows x = SparseRows::of(node, inputs);
  const std::int64_t size = node.spec.size();
  if (size >= kLastIndex)
    throw ValueError(text("a batch of sparse rows of shape ", node.spec.shape,
                          " is too large to be made dense. Pass it straight to a Dense layer or another "
                          "product, or lower the batch size."));
  const Entries entries(x);
  // The padding goes to a spare element.
  const Value places = select(entries.is_padding, static_cast<double>(size),
                              entries.rows * static_cast<double>(x.width) + entries.columns);
  const Value zeros = full(*places.graph, {x.values.dtype(), {1, size + 1, 1}}, 0);
  const Value filled = slice(scatter(zeros, places, entries.values, Combine::Replace), 1, 0, size);
  return {cast(reshape(filled, node.spec.shape), node.spec.dtype)};
}

std::optional<SplitRule> shard_sparse_to_dense(const Node& /*node*/, const Specs& /*inputs*/,
                                               const SplitInput& first) {
  return over_own_spans(first, {{Split{}, kWhole, kWhole}, {Split{}}});
}

Specs infer_sparse_matmul(const Node& node, const Specs& inputs) {
  const std::int64_t rows = node.get(attr::transposed) ? node.get(attr::width) : inputs.at(0).shape.at(0);
  return {{inputs.at(3).dtype, {1, rows, inputs[3].shape.at(2)}}};
}

Values decompose_sparse_matmul(const Node& node, const Values& inputs) {
  const Entries entries(SparseRows::of(node, inputs));
  const bool transposed = node.get(attr::transposed);
  const Value terms =
      gather(inputs[3], transposed ? entries.rows : entries.columns) * cast(entries.values, node.spec.dtype);
  return {scatter(full(*terms.graph, node.spec, 0), transposed ? entries.columns : entries.rows,
                  select(entries.is_padding, 0, terms), Combine::Sum)};
}

std::optional<SplitRule> shard_sparse_matmul(const Node& node, const Specs& /*inputs*/,
                                             const SplitInput& first) {
  const Split rows{.axis = 1};
  if (!node.get(attr::transposed)) return over_own_spans(first, {{Split{}, kWhole, kWhole, kWhole}, {rows}});
  // A gradient that is mostly zeros is not worth sending. Each replica computes all of it instead.
  if (node.get(attr::width) > node.get(attr::capacity)) return std::nullopt;
  return over_own_spans(first, {{Split{}, kWhole, kWhole, rows}, {kSummed}});
}

Specs infer_sparse_entries(const Node& node, const Specs& /*inputs*/) {
  const Shape list{1, node.get(attr::capacity), 1};
  return {{DType::Int32, list}, {DType::Int32, list}, {DType::Float32, list}, {DType::Int32, {1, 1, 1}}};
}

Values decompose_sparse_entries(const Node& node, const Values& inputs) {
  const Entries entries(SparseRows::of(node, inputs));
  return {entries.rows, entries.columns, cast(entries.values, DType::Float32), entries.count};
}

}  // namespace

// The values are as many as the whole matrix has, so only a batch's are widened.
const Composite kSparseToDense{.infer = infer_sparse_to_dense,
                               .decompose = decompose_sparse_to_dense,
                               .shard = shard_sparse_to_dense,
                               .keeps_narrow_operands = true};
const Composite kSparseMatmul{.infer = infer_sparse_matmul,
                              .decompose = decompose_sparse_matmul,
                              .shard = shard_sparse_matmul,
                              .keeps_narrow_operands = true};
const Composite kSparseEntries{
    .infer = infer_sparse_entries, .decompose = decompose_sparse_entries, .keeps_narrow_operands = true};

SparseRows SparseRows::of(const Node& node, const Values& inputs) {
  return {inputs[0], inputs[1], inputs[2], node.get(attr::width), node.get(attr::capacity)};
}

Value SparseRows::dense() const {
  return add_composite(Op::SparseToDense, {spans, columns, values}, attributes_of(*this))[0];
}

Value SparseRows::times(Value matrix, bool transposed) const {
  return add_composite(Op::SparseMatmul, {spans, columns, values, matrix},
                       attributes_of(*this).with(attr::transposed(transposed)))[0];
}

Value as_row_sums(const Node& node, const Values& inputs) {
  if (node.op != Op::SparseMatmul || node.spec.dtype != DType::Float32) return {};
  const SparseRows x = SparseRows::of(node, inputs);
  const Values entries = add_composite(Op::SparseEntries, {x.spans, x.columns, x.values}, attributes_of(x));
  const int to = node.get(attr::transposed) ? 1 : 0;
  return add_node(
      Op::Scatter, node.spec,
      {full(*x.spans.graph, node.spec, 0), entries[to], inputs[3], entries[1 - to], entries[2], entries[3]},
      {attr::combine(Combine::Sum)});
}

}  // namespace stoker::ir
