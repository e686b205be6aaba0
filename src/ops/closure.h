// A region is pure. The variables that it writes become extra values that its node carries, and are
// assigned from the node's results, which keeps every write in program order.
#pragma once

#include <optional>
#include <unordered_map>

#include "array/trace.h"

namespace stoker::detail {

Recording record_region(const ArrayFunction& function, const std::vector<ArraySpec>& arguments);
std::vector<ArraySpec> output_specs(const Recording& recording);

/// All that the regions of one node capture: first the variables that any of them writes.
class Closure {
 public:
  explicit Closure(const std::vector<Recording>& regions);

  std::int64_t written() const { return written_; }
  const Variable& written_variable(std::int64_t i) const { return std::get<Variable>(captures_[i]); }

  /// The node's inputs: `before`, the written variables, `between`, the other captures.
  Arrays inputs(Arrays before, const Arrays& between = {}) const;

  /// The region with parameters in that order, where `before` of its arguments come first. With
  /// `writes_at`, the written variables' last values are inserted there among its outputs.
  std::shared_ptr<const ir::Graph> convert(const Recording& region, std::size_t before,
                                           std::optional<std::size_t> writes_at) const;

  /// Adds `node`, whose results lack the written variables at `writes_at`, and assigns those.
  Arrays apply(ir::Node node, const Arrays& inputs, std::size_t writes_at) const;

 private:
  void add(const Capture& capture);

  std::vector<Capture> captures_;
  std::unordered_map<const void*, std::size_t> positions_;
  std::int64_t written_ = 0;
};

}  // namespace stoker::detail
