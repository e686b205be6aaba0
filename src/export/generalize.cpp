#include "export/generalize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <ranges>

#include "export/fitting.h"
#include "graph/text.h"

namespace stoker::serve {
namespace {

/// Where to look first for sizes that the function takes: small ones with many divisors.
constexpr std::array<std::int64_t, 16> kFirstSizes = {24,  32,  12, 64, 128, 224, 256,  512,
                                                      420, 100, 8,  4,  2,   1,   1024, 16000};
constexpr std::array<std::int64_t, 4> kFirstBatches = {6, 32, 1, 240};
/// In steps of the axis.
constexpr std::array<std::int64_t, 12> kLadder = {1, 2, 3, 4, 7, 16, 33, 128, 521, 2048, 9973, 70002};
constexpr std::int64_t kLargestStep = 256;
constexpr std::size_t kMostRanges = 6, kMostVariants = 32, kMostSamples = 400;

class Generalizer {
 public:
  Generalizer(const ArrayFunction& function, const Signature& signature, TensorTable& tensors)
      : function_(function),
        is_about_sizes_(signature.is_about_sizes),
        branch_points_(signature.branch_points),
        tensors_(tensors),
        result_{signature.inputs} {}

  Function run() && {
    tie_axes();
    find_base();
    for (std::size_t axis = first_length_; axis < base_.size(); ++axis) untie(axis);
    name_axes();
    std::vector<std::vector<SizeRange>> boxes{{}};
    for (std::size_t axis = 0; axis < base_.size(); ++axis) {
      find_step(axis);
      std::vector<std::vector<SizeRange>> longer;
      for (const SizeRange& range : find_ranges(axis)) {
        for (const auto& box : boxes) longer.emplace_back(box).push_back(range);
      }
      boxes = std::move(longer);
      if (boxes.size() > kMostVariants)
        refuse(axis, "the model does different things for too many of its sizes");
    }
    for (const auto& box : boxes) add_variant(box);
    describe_outputs();
    return std::move(result_);
  }

 private:
  // Traces

  /// Null if the function does not take these sizes.
  const Sample* sample_at(const Shape& sizes) {
    ir::Specs specs;
    for (const Port& port : result_.inputs) {
      Shape& shape = specs.emplace_back(ArraySpec{port.dtype, port.shape}).shape;
      for (std::size_t i = 0; i < shape.size(); ++i)
        shape[i] = port.axes[i] == kFixed ? shape[i] : sizes[port.axes[i]];
    }
    const auto [entry, is_new] = samples_.try_emplace(text(specs));
    try {
      if (is_new) entry->second = take_sample(function_, specs, tensors_);
    } catch (const std::exception& fault) {
      if (!is_about_sizes_(fault)) throw;
      if (!first_fault_) first_fault_ = std::current_exception();
    }
    return entry->second ? &*entry->second : nullptr;
  }

  const Sample* sample_with(std::size_t axis, std::int64_t size) {
    Shape sizes = base_;
    sizes[axis] = size;
    return size > 0 ? sample_at(sizes) : nullptr;
  }

  static bool are_alike(const Sample* a, const Sample* b) {
    return a == nullptr || b == nullptr ? a == b : a->skeleton == b->skeleton;
  }

  // Which axes are one

  /// At first all batch axes are one, and all the others another.
  void tie_axes() {
    const auto has_free = [&](bool batch) {
      return std::ranges::any_of(result_.inputs, [&](const Port& port) {
        const auto others = port.shape.begin() + (port.shape.empty() ? 0 : 1);
        return (batch ? std::count(port.shape.begin(), others, kFreeExtent)
                      : std::count(others, port.shape.end(), kFreeExtent)) > 0;
      });
    };
    first_length_ = has_free(true) ? 1 : 0;
    base_.resize(first_length_ + (has_free(false) ? 1 : 0));
    for (Port& port : result_.inputs) {
      port.axes.clear();
      for (const std::int64_t extent : port.shape)
        port.axes.push_back(extent != kFreeExtent ? kFixed
                            : port.axes.empty()   ? 0
                                                  : static_cast<int>(first_length_));
    }
  }

  void find_base() {
    for (const std::int64_t batch : kFirstBatches) {
      for (const std::int64_t size : kFirstSizes) {
        std::ranges::fill(base_, size);
        std::fill_n(base_.begin(), first_length_, batch);
        if (sample_at(base_) == nullptr) continue;
        samples_.clear();  // the first trace may have built something, or filled a cache
        if (sample_at(base_) != nullptr) return;
      }
    }
    std::rethrow_exception(first_fault_);
  }

  /// Splits off every set of an axis' places that may have a size of its own, as a mask and its tokens may
  /// not.
  void untie(std::size_t axis) {
    constexpr std::size_t kMostPlaces = 10;
    std::vector<int*> places;
    for (Port& port : result_.inputs)
      for (int& place : port.axes)
        if (std::cmp_equal(place, axis)) places.push_back(&place);
    if (base_.size() == kMostFreeAxes || places.size() < 2) return;
    // The first place stays. Among very many, the sets are tried of the next few.
    std::vector<unsigned> sets((1U << (std::min(places.size(), kMostPlaces) - 1)) - 1);
    std::iota(sets.begin(), sets.end(), 1U);
    std::ranges::stable_sort(sets, {}, [](unsigned set) { return std::popcount(set); });
    const std::size_t added = base_.size();
    base_.push_back(base_[axis]);
    for (const unsigned set : sets) {
      for (std::size_t i = 1; i < std::min(places.size(), kMostPlaces); ++i)
        *places[i] = static_cast<int>(((set >> (i - 1)) & 1U) != 0 ? added : axis);
      if (sample_with(added, 2 * base_[axis]) != nullptr ||
          sample_with(added, std::max<std::int64_t>(base_[axis] / 2, 3)) != nullptr)
        return untie(axis);
    }
    for (int* place : places) *place = static_cast<int>(axis);
    base_.pop_back();
  }

  void name_axes() {
    result_.axes.resize(base_.size());
    places_.resize(base_.size());
    for (const Port& port : std::views::reverse(result_.inputs)) {
      for (std::size_t i = port.axes.size(); i-- > 0;) {
        if (port.axes[i] == kFixed) continue;
        result_.axes[port.axes[i]].name = i == 0 ? "batch" : text(port.name, "_", i);
        places_[port.axes[i]] =
            text("axis ", i, i == 0 ? " (the batch)" : "", " of the input '", port.name, "'");
      }
    }
  }

  [[noreturn]] void refuse(std::size_t axis, const std::string& reason) const {
    throw ValueError(
        text("export cannot keep ", places_[axis], " free: ", reason,
             ". Give that axis a size, with input_signature=[keras.InputSpec(shape=..., dtype=...)], "
             "or compute what depends on it with keras.ops."));
  }

  // Which sizes an axis takes

  void find_step(std::size_t axis) {
    const std::int64_t base = base_[axis];
    for (std::int64_t step = 1; step <= std::min(kLargestStep, 2 * base); ++step) {
      for (const std::int64_t stride : {step, -step}) {
        if (sample_with(axis, base + stride) == nullptr || sample_with(axis, base + 2 * stride) == nullptr)
          continue;
        result_.axes[axis].step = step;
        result_.axes[axis].remainder = base % step;
        return;
      }
    }
    refuse(axis, text("the model takes a size of ", base, " there, and none near it"));
  }

  /// Sizes are counted in steps, from 1.
  std::int64_t size_at(std::size_t axis, std::int64_t count) const {
    const auto& [name, step, remainder] = result_.axes[axis];
    return (count - (remainder > 0 ? 1 : 0)) * step + remainder;
  }

  std::int64_t count_at(std::size_t axis, std::int64_t size) const {
    return (size - size_at(axis, 1)) / result_.axes[axis].step + 1;
  }

  /// The stretches of sizes with one skeleton. The widest comes first.
  std::vector<SizeRange> find_ranges(std::size_t axis) {
    const auto at = [&](std::int64_t count) { return sample_with(axis, size_at(axis, count)); };
    const std::int64_t base = count_at(axis, base_[axis]);
    std::vector<std::int64_t> ladder{kLadder.begin(), kLadder.end()};
    ladder.insert(std::ranges::lower_bound(ladder, base), base);
    std::vector<SizeRange> ranges;
    std::int64_t first = 1;
    std::int64_t last = 1;  // both have the same skeleton
    for (const std::int64_t rung : ladder) {
      while (!are_alike(at(first), at(rung)) && (at(first) != nullptr || first <= base)) {
        for (std::int64_t other = rung; other > last + 1;) {
          const std::int64_t middle = std::min(2 * last, std::midpoint(last, other));
          (are_alike(at(first), at(middle)) ? last : other) = middle;
        }
        if (at(first) != nullptr) ranges.push_back({size_at(axis, first), size_at(axis, last)});
        if (ranges.size() == kMostRanges) refuse(axis, changes_between(*at(first), at(last + 1)));
        first = ++last;
      }
      if (at(first) == nullptr && first > base) break;
      last = std::max(last, rung);
    }
    if (at(first) != nullptr) ranges.push_back({size_at(axis, first), kNoLimit});
    std::ranges::stable_sort(ranges, std::greater(),
                             [](const SizeRange& range) { return range.most - range.least; });
    return ranges;
  }

  static std::string changes_between(const Sample& sample, const Sample* other) {
    std::int64_t left = other == nullptr ? 0
                                         : std::ranges::mismatch(sample.skeleton, other->skeleton).in1 -
                                               sample.skeleton.begin();
    std::string layer;
    for_each_node(sample.variant.graph, [&](const ir::Node& node) {
      if (left-- >= 0) layer = layer_text(node);
    });
    return text(layer,
                " does something else for each size, as a Python loop or a NumPy array of that size does");
  }

  // Formulas

  Shape draw(const std::vector<SizeRange>& box) {
    // Small enough that no count of elements is too large to index.
    constexpr std::int64_t kSpan = 400;
    Shape sizes;
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      const std::int64_t least = count_at(axis, box[axis].least);
      const std::int64_t span = std::min(count_at(axis, box[axis].most) - least + 1,
                                         kSpan / (axis < first_length_ ? 8 : result_.axes[axis].step) + 8);
      sizes.push_back(size_at(axis, least + static_cast<std::int64_t>(random_() % span)));
    }
    return sizes;
  }

  /// Both ends of each range and the rungs between them, and the branch points in the box.
  std::vector<Shape> edges_of(const std::vector<SizeRange>& box) const {
    Shape centre;
    for (std::size_t axis = 0; axis < box.size(); ++axis)
      centre.push_back(std::clamp(base_[axis], box[axis].least, box[axis].most));
    std::vector<Shape> all{centre};
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      for (const std::int64_t count : kLadder)
        all.emplace_back(centre)[axis] = std::clamp(size_at(axis, count), box[axis].least, box[axis].most);
    }
    // What needs several axes to be small or large together.
    for (const std::int64_t count : kLadder) {
      Shape& sizes = all.emplace_back(centre);
      for (std::size_t axis = count == 1 ? 0 : first_length_; axis < box.size(); ++axis)
        sizes[axis] = std::clamp(size_at(axis, count), box[axis].least, box[axis].most);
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
          sizes[axis] = std::clamp(size_at(axis, count), box[axis].least, box[axis].most);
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
      const Sample* sample = std::ranges::count(sizes, point) == 0 ? sample_at(point) : nullptr;
      if (sample == nullptr) return;
      if (first == nullptr) first = sample;
      if (!are_alike(first, sample)) return void(odd = point);
      sizes.push_back(point);
      numbers.push_back(&sample->numbers);
    };
    std::ranges::for_each(edges_of(box), add);
    const std::size_t round = box.size() > first_length_ ? 8 : 3;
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
    const Sample* const first = sample_at(usual);
    const auto is_usual = [&](std::size_t axis, std::int64_t size) {
      Shape sizes = usual;
      sizes[axis] = size;
      return are_alike(first, sample_at(sizes));
    };
    std::size_t axis = 0;
    for (; is_usual(axis, odd[axis]); ++axis) usual[axis] = odd[axis];
    if (++splits_ > kMostVariants) refuse(axis, changes_between(*first, sample_at(odd)));
    std::int64_t near = count_at(axis, usual[axis]);
    std::int64_t far = count_at(axis, odd[axis]);
    while (std::abs(far - near) > 1) {
      const std::int64_t middle = std::midpoint(near, far);
      (is_usual(axis, size_at(axis, middle)) ? near : far) = middle;
    }
    for (const auto& [edge, other] : {std::pair(near, far), std::pair(far, near)}) {
      std::vector<SizeRange> part = box;
      (edge < other ? part[axis].most : part[axis].least) = size_at(axis, edge);
      add_variant(part);
    }
  }

  /// Whether the draws have covered a range from end to end, so that what is in doubt makes no difference.
  bool is_exhausted(const std::vector<SizeRange>& box) const {
    constexpr std::int64_t kFew = 48;
    return std::ranges::any_of(std::views::iota(first_length_, box.size()), [&](std::size_t axis) {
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
    refuse(std::ranges::mismatch(point, sizes[0]).in1 - point.begin(),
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

  const ArrayFunction& function_;
  const std::function<bool(const std::exception&)>& is_about_sizes_;
  const std::vector<Shape>& branch_points_;
  TensorTable& tensors_;
  Function result_;
  std::size_t first_length_ = 0;     // the first axis that is not the batch
  Shape base_;                       // sizes that the function takes
  std::vector<std::string> places_;  // of each axis, for messages
  std::map<std::string, std::optional<Sample>> samples_;
  std::size_t splits_ = 0;
  std::exception_ptr first_fault_;
  std::mt19937_64 random_;  // NOLINT(bugprone-random-generator-seed): the same model must give the same file
};

}  // namespace

Function generalize(const ArrayFunction& function, const Signature& signature, TensorTable& tensors) {
  return Generalizer(function, signature, tensors).run();
}

}  // namespace stoker::serve
