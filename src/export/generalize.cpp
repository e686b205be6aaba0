#include "export/generalize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <ranges>

#include "export/fitting.h"
#include "export/sampler.h"
#include "graph/text.h"

namespace stoker::serve {
namespace {

constexpr std::size_t kMostVariants = 32, kMostSamples = 400;

class Generalizer {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the same model must give the same file
  Generalizer(const ArrayFunction& function, const Signature& signature, TensorTable& tensors)
      : sampler_(function, signature, tensors),
        branch_points_(signature.branch_points),
        result_{.inputs = sampler_.inputs(), .axes = sampler_.axes()} {}

  Function run() && {
    std::vector<std::vector<SizeRange>> boxes{{}};
    for (std::size_t axis = 0; axis < result_.axes.size(); ++axis) {
      std::vector<std::vector<SizeRange>> longer;
      for (const SizeRange& range : sampler_.find_ranges(axis)) {
        for (const auto& box : boxes) longer.emplace_back(box).push_back(range);
      }
      boxes = std::move(longer);
      if (boxes.size() > kMostVariants)
        sampler_.refuse(axis, "the model does different things for too many of its sizes");
    }
    for (const auto& box : boxes) add_variant(box);
    describe_outputs();
    return std::move(result_);
  }

 private:
  Shape draw(const std::vector<SizeRange>& box) {
    // Small enough that no count of elements is too large to index.
    constexpr std::int64_t kSpan = 400;
    Shape sizes;
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      const std::int64_t least = sampler_.count_at(axis, box[axis].least);
      const std::int64_t span =
          std::min(sampler_.count_at(axis, box[axis].most) - least + 1,
                   kSpan / (axis < sampler_.first_length() ? 8 : result_.axes[axis].step) + 8);
      sizes.push_back(sampler_.size_at(axis, least + static_cast<std::int64_t>(random_() % span)));
    }
    return sizes;
  }

  /// Both ends of each range and the rungs between them, and the branch points in the box.
  std::vector<Shape> edges_of(const std::vector<SizeRange>& box) const {
    Shape centre;
    for (std::size_t axis = 0; axis < box.size(); ++axis)
      centre.push_back(std::clamp(sampler_.base()[axis], box[axis].least, box[axis].most));
    std::vector<Shape> all{centre};
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      for (const std::int64_t count : kLadder)
        all.emplace_back(centre)[axis] =
            std::clamp(sampler_.size_at(axis, count), box[axis].least, box[axis].most);
    }
    // What needs several axes to be small or large together.
    for (const std::int64_t count : kLadder) {
      Shape& sizes = all.emplace_back(centre);
      for (std::size_t axis = count == 1 ? 0 : sampler_.first_length(); axis < box.size(); ++axis)
        sizes[axis] = std::clamp(sampler_.size_at(axis, count), box[axis].least, box[axis].most);
    }
    const auto is_inside = [&](const Shape& sizes) {
      return std::ranges::equal(sizes, box, [](std::int64_t size, const SizeRange& range) {
        return size >= range.least && size <= range.most;
      });
    };
    std::ranges::copy_if(branch_points_, std::back_inserter(all), is_inside);
    return all;
  }

  /// The sizes around which a minimum or maximum changes sides. Its place is a guess until those are traced.
  std::vector<Shape> knees_of(const Formulas& formulas, const std::vector<SizeRange>& box,
                              const Shape& centre) const {
    std::vector<Shape> all;
    for (const Formula& formula : formulas) {
      if (formula.kind != Formula::Kind::Min && formula.kind != Formula::Kind::Max) continue;
      for (std::size_t axis = 0; axis < box.size(); ++axis) {
        const auto at = [&](std::int64_t count) {
          Shape sizes = centre;
          sizes[axis] = std::clamp(sampler_.size_at(axis, count), box[axis].least, box[axis].most);
          return sizes;
        };
        const auto is_less = [&](std::int64_t count) {
          const std::vector<double> values = evaluate(formulas, at(count));
          return values[formula.a] < values[formula.b];
        };
        std::int64_t low = 1;
        std::int64_t high = kLadder.back();
        const bool starts_less = is_less(low);
        if (is_less(high) == starts_less) continue;
        while (high - low > 1) {
          const std::int64_t middle = std::midpoint(low, high);
          (is_less(middle) == starts_less ? low : high) = middle;
        }
        all.insert(all.end(), {at(low - 1), at(low), at(high), at(high + 1)});
      }
    }
    return all;
  }

  void add_variant(const std::vector<SizeRange>& box) {
    std::vector<Shape> sizes;
    std::vector<const std::vector<Number>*> numbers;
    const Sample* first = nullptr;
    std::optional<Shape> odd;
    const auto add = [&](const Shape& point) {
      const Sample* sample = std::ranges::count(sizes, point) == 0 ? sampler_.sample_at(point) : nullptr;
      if (sample == nullptr) return;
      if (first == nullptr) first = sample;
      if (!are_alike(first, sample)) return void(odd = point);
      sizes.push_back(point);
      numbers.push_back(&sample->numbers);
    };
    std::ranges::for_each(edges_of(box), add);
    const std::size_t round = box.size() > sampler_.first_length() ? 8 : 3;
    Fit fit;
    for (std::size_t drawn = 0;; drawn += round) {
      // A fit stands once it has foretold a round of new samples.
      const std::size_t known = sizes.size();
      for (std::size_t i = 0; i < round; ++i) add(draw(box));
      if (first == nullptr) return;
      std::ranges::for_each(knees_of(fit.formulas, box, Shape(sizes[0])), add);
      if (odd) return split(box, sizes[0], *odd);
      const bool is_settled = !fit.doubtful || (drawn >= kMostSamples && is_exhausted(box));
      if (drawn > 0 && is_settled && foretells(fit, sizes, numbers, known)) break;
      fit = fit_formulas(result_.axes, sizes, numbers);
      if (const auto place = fit.unexplained        ? fit.unexplained
                             : drawn > kMostSamples ? std::optional(fit.doubtful.value_or(0))
                                                    : std::nullopt)
        refuse_number(*first, *place, sizes, numbers);
    }
    Variant variant = first->variant;
    std::span<const int> formulas = fit.formula_of;
    variant.graph = with_formulas(variant.graph, formulas);
    variant.ranges = box;
    variant.formulas = std::move(fit.formulas);
    result_.variants.push_back(std::move(variant));
    result_.prefers_tf32 = first->prefers_tf32;
  }

  /// Cuts the box in two where the graph changes on the way from `usual` to `odd`, an axis at a time.
  void split(const std::vector<SizeRange>& box, Shape usual, const Shape& odd) {
    const Sample* const first = sampler_.sample_at(usual);
    const auto is_usual = [&](std::size_t axis, std::int64_t size) {
      Shape sizes = usual;
      sizes[axis] = size;
      return are_alike(first, sampler_.sample_at(sizes));
    };
    std::size_t axis = 0;
    for (; is_usual(axis, odd[axis]); ++axis) usual[axis] = odd[axis];
    if (++splits_ > kMostVariants) sampler_.refuse(axis, changes_between(*first, sampler_.sample_at(odd)));
    std::int64_t near = sampler_.count_at(axis, usual[axis]);
    std::int64_t far = sampler_.count_at(axis, odd[axis]);
    while (std::abs(far - near) > 1) {
      const std::int64_t middle = std::midpoint(near, far);
      (is_usual(axis, sampler_.size_at(axis, middle)) ? near : far) = middle;
    }
    for (const auto& [edge, other] : {std::pair(near, far), std::pair(far, near)}) {
      std::vector<SizeRange> part = box;
      (edge < other ? part[axis].most : part[axis].least) = sampler_.size_at(axis, edge);
      add_variant(part);
    }
  }

  /// Whether the draws have covered a range from end to end, so that what is in doubt makes no difference.
  bool is_exhausted(const std::vector<SizeRange>& box) const {
    constexpr std::int64_t kFew = 48;
    return std::ranges::any_of(std::views::iota(sampler_.first_length(), box.size()), [&](std::size_t axis) {
      return box[axis].most - box[axis].least < kFew * result_.axes[axis].step;
    });
  }

  static bool foretells(const Fit& fit, const std::vector<Shape>& sizes,
                        const std::vector<const std::vector<Number>*>& numbers, std::size_t known) {
    for (std::size_t i = known; i < sizes.size(); ++i) {
      const std::vector<double> values = evaluate(fit.formulas, sizes[i]);
      for (std::size_t place = 0; place < fit.formula_of.size(); ++place) {
        const Number& first = (*numbers[0])[place];
        const int formula = fit.formula_of[place];
        if ((formula == kFixed ? first : Number::of(values[formula], first.dtype)) != (*numbers[i])[place])
          return false;
      }
    }
    return true;
  }

  [[noreturn]] void refuse_number(const Sample& sample, std::size_t place, const std::vector<Shape>& sizes,
                                  const std::vector<const std::vector<Number>*>& numbers) const {
    std::string layer;
    std::size_t seen = 0;
    for_each_node(sample.variant.graph, [&](const ir::Node& node) {
      if (seen <= place) layer = layer_text(node);
      map_numbers(node, [&](const Number& number) { return ++seen, number; });
    });
    // The first samples differ from the centre in one axis each.
    const auto other = std::ranges::find_if(
        numbers, [&](const auto* some) { return (*some)[place] != sample.numbers[place]; });
    const Shape& point = sizes[other == numbers.end() ? sizes.size() - 1 : other - numbers.begin()];
    sampler_.refuse(
        std::ranges::mismatch(point, sizes[0]).in1 - point.begin(),
        text(layer, " computes a number from its size in Python, in a way that the export cannot follow"));
  }

  void describe_outputs() {
    const Variant& main = result_.variants[0];
    for (std::size_t i = 0; i < main.graph.outputs.size() - main.updated.size(); ++i) {
      const ir::Node& node = main.graph[main.graph.outputs[i]];
      Port& port = result_.outputs.emplace_back(Port{"", node.spec.dtype, node.spec.shape});
      for (const int formula : formulas_of_extents(node)) {
        if (formula != kFixed) port.shape[port.axes.size()] = kFreeExtent;
        const bool is_axis = formula != kFixed && main.formulas[formula].kind == Formula::Kind::Axis;
        port.axes.push_back(is_axis ? main.formulas[formula].a : kFixed);
      }
    }
  }

  Sampler sampler_;
  const std::vector<Shape>& branch_points_;
  Function result_;
  std::size_t splits_ = 0;
  std::mt19937_64 random_;
};

}  // namespace

Function generalize(const ArrayFunction& function, const Signature& signature, TensorTable& tensors) {
  return Generalizer(function, signature, tensors).run();
}

}  // namespace stoker::serve
