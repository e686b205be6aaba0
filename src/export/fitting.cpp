// Sizes flow through a graph, so each new number is one short step from some that are already explained.
// The steps are tried from the simplest on.
#include "export/fitting.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <ranges>

namespace stoker::serve {
namespace {

using Kind = Formula::Kind;
using Column = std::vector<double>;  // a value for each sample

constexpr int kLargestPeriod = 64, kLargestNumerator = 16;

struct Term {
  Formula formula;
  std::shared_ptr<const Term> a, b;
  Column values;
};

using Expression = std::shared_ptr<const Term>;

bool is_constant(const Column& column) { return std::ranges::count(column, column[0]) == std::ssize(column); }
bool is_whole(double value) { return value == std::floor(value) && std::abs(value) < 0x1p53; }

Column mapped(Column column, const auto& function) {
  for (std::size_t i = 0; i < column.size(); ++i) column[i] = function(column[i], i);
  return column;
}

/// The greatest number that divides every difference between two values.
double spacing(const Column& column) {
  std::int64_t step = 0;
  for (const double value : column) step = std::gcd(step, static_cast<std::int64_t>(value - column[0]));
  return static_cast<double>(step);
}

Expression combined(Kind kind, const Expression& a, const Expression& b) {
  return std::make_shared<const Term>(Term{{kind}, a, b, mapped(a->values, [&](double x, std::size_t i) {
                                             return evaluate(kind, x, b->values[i]);
                                           })});
}

Expression number_like(const Expression& other, double number) {
  return std::make_shared<const Term>(Term{{.number = number}, {}, {}, Column(other->values.size(), number)});
}

Expression combined(Kind kind, const Expression& a, double number) {
  const bool changes_nothing = kind == Kind::Add ? number == 0 : kind <= Kind::FloorDivide && number == 1;
  return changes_nothing ? a : combined(kind, a, number_like(a, number));
}

Expression line(const Expression& x, double slope, double offset) {
  return combined(Kind::Add, combined(Kind::Multiply, x, slope), offset);
}

/// slope * x + offset through the samples that `counts`. One sample alone gets the slope `otherwise`.
Expression line_through(const Expression& x, const Column& y, const auto& counts, double otherwise = 0) {
  std::optional<std::size_t> first;
  double slope = otherwise;
  for (std::size_t i = 0; i < y.size(); ++i) {
    if (!counts(i)) continue;
    if (!first) first = i;
    if (x->values[i] != x->values[*first]) slope = (y[i] - y[*first]) / (x->values[i] - x->values[*first]);
  }
  if (!first || slope == 0 || !is_whole(slope)) return nullptr;
  const double offset = y[*first] - slope * x->values[*first];
  for (std::size_t i = 0; i < y.size(); ++i) {
    if (counts(i) && slope * x->values[i] + offset != y[i]) return nullptr;
  }
  return line(x, slope, offset);
}

Expression line_through(const Expression& x, const Column& y) {
  return line_through(x, y, [](std::size_t) { return true; });
}

/// The number with the fewest decimal digits first.
std::vector<double> roundings_of(double value) {
  std::vector<double> all;
  for (int digits = 0; digits < std::numeric_limits<double>::max_digits10; ++digits) {
    std::array<char, 32> words{};
    const char* end =
        std::to_chars(words.begin(), words.end(), value, std::chars_format::scientific, digits).ptr;
    std::from_chars(words.data(), end, all.emplace_back());
  }
  return all;
}

class Fitter {
 public:
  Fitter(const std::vector<FreeAxis>& axes, const std::vector<Shape>& sizes) {
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      const Column values = mapped(
          Column(sizes.size()), [&](double, std::size_t i) { return static_cast<double>(sizes[i][axis]); });
      if (is_constant(values)) continue;
      const auto size = std::make_shared<const Term>(Term{{Kind::Axis, axis}, {}, {}, values});
      learn(size);
      learn(combined(Kind::FloorDivide, size, static_cast<double>(axes[axis].step)));
    }
  }

  /// Null, if there is no formula. `effort` says how far down the list of steps to go.
  Expression explain(const std::vector<Number>& numbers, int effort) {
    const Column y =
        mapped(Column(numbers.size()), [&](double, std::size_t i) { return numbers[i].value(); });
    is_doubtful = false;
    if (const auto known = by_values_.find(y); known != by_values_.end()) return known->second;
    const bool are_whole = std::ranges::all_of(y, is_whole);
    Expression found;
    if (are_whole) found = effort == 0 ? simple(y) : intricate(y);
    if (found) learn(found);
    return !found && effort > 0 && is_float(numbers[0].dtype) ? real(numbers) : found;
  }

  bool is_doubtful = false;

 private:
  void learn(const Expression& x) {
    if (by_values_.try_emplace(x->values, x).second) known_.insert(known_.begin(), x);
  }

  Expression first_of(const auto& attempt) const {
    for (const Expression& x : known_) {
      if (Expression found = attempt(x)) return found;
    }
    return nullptr;
  }

  Expression simple(const Column& y) {
    if (Expression found = first_of([&](const Expression& x) { return line_through(x, y); })) return found;
    if (Expression found = product(y, 3)) return found;
    return quotient(y, 1);
  }

  Expression intricate(const Column& y) {
    if (Expression found = simple(y)) return found;
    if (Expression found = first_of([&](const Expression& x) { return clamped(x, y); })) return found;
    if (Expression found = pair(y)) return found;
    if (Expression found = padding(y)) return found;
    for (int numerator = 2; numerator <= kLargestNumerator; ++numerator) {
      if (Expression found = quotient(y, numerator)) return found;
    }
    // Rounded to a multiple.
    const double step = spacing(y);
    const Expression count =
        quotient(mapped(y, [&](double v, std::size_t) { return std::floor(v / step); }), 1);
    return count ? line_through(count, y) : nullptr;
  }

  /// A count of elements: a number times up to `factors` known ones.
  Expression product(const Column& y, int factors) const {
    if (factors == 0) return nullptr;
    return first_of([&](const Expression& x) -> Expression {
      const Column rest = mapped(y, [&](double v, std::size_t i) { return v / x->values[i]; });
      if (!std::ranges::all_of(rest, is_whole)) return nullptr;
      if (is_constant(rest)) return line(x, rest[0], 0);
      const Expression others = product(rest, factors - 1);
      return others ? combined(Kind::Multiply, x, others) : nullptr;
    });
  }

  /// floor((x + offset) / divisor). With `is_clamped`, a result of 0 may stand for a negative one.
  Expression floor_through(const Expression& x, const Column& y, double divisor, bool is_clamped = false) {
    double least = -INFINITY;
    double most = INFINITY;
    for (std::size_t i = 0; i < y.size() && least <= most; ++i) {
      if (!is_clamped || y[i] != 0) least = std::max(least, y[i] * divisor - x->values[i]);
      most = std::min(most, (y[i] + 1) * divisor - 1 - x->values[i]);
    }
    if (least > most) return nullptr;
    is_doubtful = most - least >= spacing(x->values);
    const Expression found = combined(Kind::FloorDivide, line(x, 1, std::clamp(0.0, least, most)), divisor);
    return is_clamped ? combined(Kind::Max, found, 0) : found;
  }

  /// What a stride leaves of an axis. The smallest divisor wins, so a chain of strides is followed.
  Expression quotient(const Column& y, int numerator) {
    const auto [lowest, highest] = std::ranges::minmax_element(y);
    std::multimap<double, Expression> candidates;
    for (const Expression& x : known_) {
      const double ratio =
          numerator * (x->values[highest - y.begin()] - x->values[lowest - y.begin()]) / (*highest - *lowest);
      for (const double divisor : {std::round(ratio), std::floor(ratio), std::ceil(ratio)}) {
        if (divisor > 1) candidates.emplace(divisor, x);
      }
    }
    for (const auto& [divisor, x] : candidates) {
      if (Expression found = floor_through(line(x, numerator, 0), y, divisor)) return found;
    }
    return nullptr;
  }

  /// What a slice takes of an axis that may be shorter than its bounds.
  static Expression clamped(const Expression& x, const Column& y) {
    for (const Kind kind : {Kind::Max, Kind::Min}) {
      const double bound = kind == Kind::Max ? std::ranges::min(y) : std::ranges::max(y);
      const Expression inner = line_through(x, y, [&](std::size_t i) { return y[i] != bound; }, 1);
      if (Expression found = inner ? combined(kind, inner, bound) : nullptr; found && found->values == y)
        return found;
    }
    const double least = std::ranges::min(y);
    const double most = std::ranges::max(y);
    const Expression inner =
        line_through(x, y, [&](std::size_t i) { return y[i] != least && y[i] != most; }, 1);
    const Expression found = inner ? combined(Kind::Min, combined(Kind::Max, inner, least), most) : nullptr;
    return found && found->values == y ? found : nullptr;
  }

  /// Two axes joined, the rest of one after another, or the shorter or longer of two.
  Expression pair(const Column& y) const {
    return first_of([&](const Expression& a) {
      return first_of([&](const Expression& b) -> Expression {
        for (const double sign : {1, -1}) {
          const Column rest = mapped(y, [&](double v, std::size_t i) { return v - sign * b->values[i]; });
          if (const Expression found = line_through(a, rest))
            return combined(Kind::Add, found, line(b, sign, 0));
        }
        for (const Kind kind : {Kind::Multiply, Kind::Min, Kind::Max}) {
          if (Expression found = line_through(combined(kind, a, b), y)) return found;
        }
        return clamped(combined(Kind::Add, a, line(b, -1, 0)), y);
      });
    });
  }

  /// What an axis lacks to be a multiple of a stride, or half of that, as padding="same" takes it.
  Expression padding(const Column& y) {
    if (std::ranges::max(y) - std::ranges::min(y) >= kLargestPeriod) return nullptr;
    for (int period = 2; period <= kLargestPeriod; ++period) {
      Expression found = first_of([&](const Expression& x) -> Expression {
        const Expression whole = line(combined(Kind::FloorDivide, line(x, 1, period - 1), period), period, 0);
        const Expression lack = combined(Kind::Add, whole, line(x, -1, 0));
        if (Expression straight = line_through(lack, y)) return straight;
        if (Expression rest = line_through(
                combined(Kind::Add, x, line(combined(Kind::FloorDivide, x, period), -period, 0)), y))
          return rest;
        return floor_through(lack, y, 2, true);
      });
      if (found) return found;
    }
    return nullptr;
  }

  /// A factor that a mean, a scale or a range of steps takes from a size.
  Expression real(const std::vector<Number>& y) const {
    const auto accepted = [&](const Expression& x) {
      for (std::size_t i = 0; i < y.size(); ++i) {
        if (Number::of(x->values[i], y[i].dtype) != y[i]) return Expression();
      }
      return x;
    };
    const auto scaled = [&](const Expression& x) -> Expression {
      const auto i =
          std::ranges::find_if(y, [](const Number& n) { return std::isnormal(n.value()); }) - y.begin();
      if (i == std::ssize(y)) return nullptr;
      const std::vector<double> factors = roundings_of(y[i].value() / x->values[i]);
      const std::vector<double> divisors = roundings_of(x->values[i] / y[i].value());
      const std::vector<double> dividends = roundings_of(y[i].value() * x->values[i]);
      for (std::size_t digits = 0; digits < factors.size(); ++digits) {
        for (const Expression& candidate :
             {combined(Kind::Multiply, x, factors[digits]), combined(Kind::Divide, x, divisors[digits]),
              combined(Kind::Divide, number_like(x, dividends[digits]), x)}) {
          if (accepted(candidate)) return candidate;
        }
      }
      return nullptr;
    };
    return first_of([&](const Expression& x) -> Expression {
      const Expression gaps = line(x, 1, -1);
      for (const Expression& base :
           {x, combined(Kind::Sqrt, x, x), gaps, combined(Kind::Max, gaps, 1), line(x, 1, 1)}) {
        if (Expression found = scaled(base)) return found;
      }
      return first_of([&](const Expression& other) { return accepted(combined(Kind::Divide, x, other)); });
    });
  }

  std::vector<Expression> known_;  // whole numbers, the latest first
  std::map<Column, Expression> by_values_;
};

/// Adds `x` to the list, after its operands.
int listed(const Expression& x, Formulas& formulas, std::map<Expression, int>& places) {
  if (const auto known = places.find(x); known != places.end()) return known->second;
  Formula formula = x->formula;
  if (x->a) formula.a = listed(x->a, formulas, places), formula.b = listed(x->b, formulas, places);
  formulas.push_back(formula);
  return places[x] = static_cast<int>(formulas.size()) - 1;
}

}  // namespace

Fit fit_formulas(const std::vector<FreeAxis>& axes, const std::vector<Shape>& sizes,
                 const std::vector<const std::vector<Number>*>& numbers) {
  Fit fit{.formula_of = std::vector<int>(numbers[0]->size(), kFixed)};
  Fitter fitter(axes, sizes);
  std::map<Expression, int> places;
  std::vector<Number> column(numbers.size());
  // Whether it has a formula now, or needs none.
  const auto settle = [&](std::size_t place, int effort) {
    std::ranges::transform(numbers, column.begin(), [&](const auto* sample) { return (*sample)[place]; });
    if (std::ranges::count(column, column[0]) == std::ssize(column)) return true;
    const Expression found = fitter.explain(column, effort);
    if (found) fit.formula_of[place] = listed(found, fit.formulas, places);
    if (found && fitter.is_doubtful) fit.doubtful = place;
    return found != nullptr;
  };
  std::vector<std::size_t> open(fit.formula_of.size());
  std::iota(open.begin(), open.end(), 0);
  // A number may follow from a later one, as padding does from the size of the result.
  while (!open.empty()) {
    if (std::erase_if(open, [&](std::size_t place) { return settle(place, 0); }) > 0) continue;
    if (std::erase_if(open, [&](std::size_t place) { return settle(place, 1); }) > 0) continue;
    fit.unexplained = open[0];
    break;
  }
  return fit;
}

}  // namespace stoker::serve
