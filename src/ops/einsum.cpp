// Each pair of operands becomes one batched matmul.
#include <algorithm>
#include <cctype>
#include <map>

#include "ops/arguments.h"
#include "stoker/elementwise.h"
#include "stoker/products.h"
#include "stoker/reductions.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

/// A character per axis. The axes of an ellipsis get 1, 2, ... counted from its end.
using Labels = std::string;
using Extents = std::map<char, std::int64_t>;

constexpr int kMostEllipsisAxes = 32;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels filtered(const Labels& labels, const auto& keep) {
  Labels kept;
  std::ranges::copy_if(labels, std::back_inserter(kept), keep);
  return kept;
}

Labels ellipsis_labels(std::int64_t count) {
  Labels labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

Shape shape_of(const Labels& labels, const Extents& extents) {
  Shape shape;
  for (const char label : labels) shape.push_back(extents.at(label));
  return shape;
}

struct Labelled {
  Array array;
  Labels labels;

  /// With the axes in the order of `groups`, and each group joined into one axis.
  Array grouped(const std::vector<Labels>& groups, const Extents& extents) const {
    Axes order;
    Shape shape;
    for (const Labels& group : groups) {
      for (const char label : group) order.push_back(static_cast<int>(labels.find(label)));
      shape.push_back(element_count(shape_of(group, extents)));
    }
    return reshape(transpose(array, order), shape);
  }

  /// Takes the diagonal of each repeated label, and sums over those that are not `needed`.
  Labelled reduced_to(const Labels& needed) const {
    Labelled result = *this;
    for (int axis = static_cast<int>(labels.size()) - 1; axis >= 0; --axis) {
      const auto first = static_cast<int>(labels.find(labels[axis]));
      if (first == axis && has(needed, labels[axis])) continue;
      if (first != axis) {
        const auto count_along = [&](int a) {
          return detail::count_along(a, result.array.ndim(), result.array.shape()[a]);
        };
        result.array = where(equal(count_along(first), count_along(axis)), result.array, false);
      }
      result.array = astype(sum(result.array, Axes{axis}), array.dtype());
      result.labels.erase(axis, 1);
    }
    return result;
  }
};

Labelled contract(const Labelled& first, const Labelled& second, const Labels& needed,
                  const Extents& extents) {
  // The label that is to come last is best taken from the right operand, which spares a transpose.
  if (!needed.empty() && has(first.labels, needed.back()) && !has(second.labels, needed.back()))
    return contract(second, first, needed, extents);
  const Labelled a = first.reduced_to(needed + second.labels);
  const Labelled b = second.reduced_to(needed + a.labels);
  const Labels batch = filtered(a.labels, [&](char l) { return has(b.labels, l) && has(needed, l); });
  const Labels summed = filtered(a.labels, [&](char l) { return !has(needed, l); });
  const Labels rows = filtered(a.labels, [&](char l) { return !has(b.labels, l); });
  const Labels columns = filtered(b.labels, [&](char l) { return !has(a.labels, l); });
  std::vector<Labels> batches;  // an axis each, since joining them might take a copy
  for (const char label : batch) batches.emplace_back(1, label);
  const Array product = matmul(a.grouped(joined(batches, {rows, summed}), extents),
                               b.grouped(joined(batches, {summed, columns}), extents));
  const Labels labels = batch + rows + columns;
  return {reshape(product, shape_of(labels, extents)), labels};
}

class Equation {
 public:
  Equation(std::string_view subscripts, const Arrays& operands) : subscripts_(subscripts) {
    const Labels compact = filtered(subscripts_, [](char c) { return c != ' '; });
    const std::size_t arrow = compact.find("->");
    const Labels left = compact.substr(0, arrow);
    if (std::ranges::count(left, ',') + 1 != std::ssize(operands))
      fail(text("do not describe ", operands.size(), " operands"));
    std::size_t start = 0;
    for (const Array& operand : operands) {
      const std::size_t comma = left.find(',', start);
      add_operand(left.substr(start, comma - start), operand);
      start = comma + 1;
    }
    if (arrow != Labels::npos) {
      output = expanded(compact.substr(arrow + 2), ellipsis_axes_);
    } else {
      output = ellipsis_labels(ellipsis_axes_);
      for (const auto& [label, extent] : extents) {
        if (std::ranges::count(left, label) == 1) output += label;
      }
    }
    for (const char label : output) {
      if (!extents.contains(label) || std::ranges::count(output, label) > 1)
        fail("repeat an output label, or have one that no operand has");
    }
  }

  std::vector<Labels> inputs;
  Labels output;
  Extents extents;

 private:
  [[noreturn]] void fail(const std::string& problem) const {
    throw ValueError(text("einsum: the subscripts '", subscripts_, "' ", problem));
  }

  Labels expanded(Labels term, std::int64_t ellipsis_axes) const {
    const std::size_t dots = term.find("...");
    if (dots != Labels::npos) term.erase(dots, 3);
    if (!std::ranges::all_of(term, [](unsigned char c) { return std::isalpha(c) != 0; }))
      fail("may hold only letters, commas, '...' and '->'");
    return dots == Labels::npos ? term : term.insert(dots, ellipsis_labels(ellipsis_axes));
  }

  void add_operand(const Labels& term, const Array& operand) {
    const std::int64_t unnamed =
        std::min<std::int64_t>(operand.ndim() - std::ssize(expanded(term, 0)), kMostEllipsisAxes);
    const Labels& labels = inputs.emplace_back(expanded(term, unnamed));
    if (std::ssize(labels) != operand.ndim())
      fail(text("give '", term, "' to an operand of shape ", operand.shape()));
    ellipsis_axes_ = std::max(ellipsis_axes_, unnamed);
    for (int axis = 0; axis < operand.ndim(); ++axis) {
      const std::int64_t extent = operand.shape()[axis];
      std::int64_t& known = extents.try_emplace(labels[axis], extent).first->second;
      if (known == 1) known = extent;
      if (extent != 1 && extent != known)
        fail(text("give one label to axes of ", known, " and ", extent, " elements"));
    }
  }

  std::string subscripts_;
  std::int64_t ellipsis_axes_ = 0;
};

}  // namespace

Array einsum(std::string_view subscripts, const Arrays& operands) {
  const Equation equation(subscripts, operands);
  const DeviceScope scope = detail::beside(operands[0]);
  const auto operand = [&](std::size_t i) {
    return Labelled{broadcast_to(operands[i], shape_of(equation.inputs[i], equation.extents)),
                    equation.inputs[i]};
  };
  Labelled result = operand(0);
  for (std::size_t i = 1; i < operands.size(); ++i) {
    Labels needed = equation.output;
    for (std::size_t later = i + 1; later < operands.size(); ++later) needed += equation.inputs[later];
    result = contract(result, operand(i), needed, equation.extents);
  }
  return reshape(result.reduced_to(equation.output).grouped({equation.output}, equation.extents),
                 shape_of(equation.output, equation.extents));
}

}  // namespace stoker
