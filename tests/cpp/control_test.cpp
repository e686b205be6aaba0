#include "support.h"

namespace stoker::test {
namespace {

using Values = std::vector<float>;

Array derivative(const std::function<Array(const Array&)>& function, const Array& at) {
  return differentiate([&](const Arrays& x) { return Arrays{sum(function(x[0]))}; }, {at})
      .gradients[0]
      .value();
}

TEST(Cond, WritesVariablesInProgramOrder) {
  const Variable v(full({}, 1.0));
  const auto step = compile([&](const Arrays& in) {
    v.assign(v.value() + 1);
    const Array seen = cond(
        in[0], [&] { return v.assign(v.value() * 10), Arrays{v.value()}; },
        [&] { return Arrays{-v.value()}; })[0];
    v.assign(v.value() + 3);
    return Arrays{seen};
  });
  EXPECT_EQ(step({full({}, true)})[0].item<float>(), 20);
  EXPECT_EQ(step({full({}, false)})[0].item<float>(), -24);
  EXPECT_EQ(v.value().item<float>(), 27);
}

TEST(Cond, HasAGradientThroughWhatItCaptures) {
  const auto function = [](const Array& x) {
    return cond(greater(sum(x), 0), [&] { return Arrays{x * x}; }, [&] { return Arrays{x * 7}; })[0];
  };
  EXPECT_EQ(values_of(derivative(function, floats({1, 2}))), (Values{2, 4}));
  EXPECT_EQ(values_of(derivative(function, floats({1, -2}))), (Values{7, 7}));
}

TEST(Cond, RefusesBranchesThatDisagree) {
  const auto function = [](const Arrays& x) {
    return cond(x[0], [] { return Arrays{zeros({2})}; }, [] { return Arrays{zeros({3})}; });
  };
  EXPECT_TRUE(contains(message_of<TypeError>([&] { compile(function)({full({}, true)}); }),
                       "[float32(3,)] and another [float32(2,)]"));
}

TEST(WhileLoop, CarriesStateAndVariablesThroughNestedRegions) {
  const Variable odd_steps(full({}, 0));
  const auto collatz = [&](const Arrays& s) {
    const auto odd = [&] { return odd_steps.assign(odd_steps.value() + 1), Arrays{3 * s[0] + 1}; };
    return Arrays{cond(mod(s[0], 2), odd, [&] { return Arrays{floor_divide(s[0], 2)}; })[0], s[1] + 1};
  };
  const auto steps_from = [&](int start) {
    return while_loop([](const Arrays& s) { return greater(s[0], 1); }, collatz,
                      {full({}, start), full({}, 0)})[1]
        .item<int>();
  };
  EXPECT_EQ(steps_from(27), 111);
  EXPECT_EQ(odd_steps.value().item<int>(), 41);
  EXPECT_EQ(steps_from(1), 0);
  EXPECT_EQ(steps_from(4), 2);
}

TEST(Scan, MatchesTheUnrolledLoopToTheSecondDerivative) {
  for (const bool reverse : {false, true}) {
    const auto cell = [](const Array& h, const Array& x, const Array& w) { return tanh(matmul(h, w) + x); };
    const auto scanned = [&](const Array& w) {
      const auto body = [&](const Arrays& h, const Arrays& x) {
        return ScanResult{{cell(h[0], x[0], w)}, {h[0] * x[0]}};
      };
      const ScanResult result = scan(body, {sum(w, Axes{0})}, {w * 2}, std::nullopt, reverse);
      return sum(result.carry[0]) + sum(result.outputs[0] * w);
    };
    const auto unrolled = [&](const Array& w) {
      Array h = sum(w, Axes{0});
      Array total = zeros({}, DType::Float64);
      for (std::int64_t i = 0; i < 3; ++i) {
        const Array row = index(w, {reverse ? 2 - i : i});
        total = total + sum(h * row * 2 * row);
        h = cell(h, row * 2, w);
      }
      return sum(h) + total;
    };
    const Array w = astype(noise({3, 3}, 4), DType::Float64);
    const auto second = [&](const auto& f) {
      return derivative([&](const Array& x) { return square(derivative(f, x)); }, w);
    };
    EXPECT_LT(largest_difference(scanned(w), unrolled(w)), 1e-12);
    EXPECT_LT(largest_difference(derivative(scanned, w), derivative(unrolled, w)), 1e-12);
    EXPECT_LT(largest_difference(second(scanned), second(unrolled)), 1e-10);
  }
}

TEST(Scan, WritesVariablesAtEachIteration) {
  const Variable total(full({}, 10.0));
  const auto body = [&](const Arrays&, const Arrays& x) {
    return total.assign(total.value() + x[0]), ScanResult{{}, {total.value()}};
  };
  EXPECT_EQ(values_of(scan(body, {}, {floats({1, 2, 3})}).outputs[0]), (Values{11, 13, 16}));
  EXPECT_EQ(total.value().item<float>(), 16);
}

TEST(HostCall, RunsInsideAProgramWhichItsFailureLeavesUnwritten) {
  const Variable calls(full({}, 0));
  const auto halve = [](std::span<void* const> in, std::span<void* const> out) {
    const float x = *static_cast<const float*>(in[0]);
    if (x < 0) throw std::domain_error("negative");
    *static_cast<float*>(out[0]) = x / 2;
  };
  const auto step = compile([&](const Arrays& x) {
    calls.assign(calls.value() + 1);
    return Arrays{host_call("halve", halve, {x[0] + 1}, {x[0].spec()})[0] * 3};
  });
  EXPECT_EQ(step({full({}, 3.0)})[0].item<float>(), 6);
  EXPECT_THROW(step({full({}, -3.0)}), std::domain_error);
  EXPECT_EQ(calls.value().item<int>(), 1);
  EXPECT_THROW(derivative([&](const Array& x) { return host_call("halve", halve, {x}, {x.spec()})[0]; },
                          full({}, 1.0)),
               NotImplementedError);
}

TEST(Grad, SeparatesSourcesThatShareAValue) {
  const Variable used(floats({3}));
  const Variable twin(used.value());
  const auto found =
      differentiate([&](const Arrays&) { return Arrays{sum(used.value() * stop_gradient(twin.value()))}; },
                    {}, {used, twin, used});
  EXPECT_EQ(found.gradients[0].value().item<float>(), 3);
  EXPECT_FALSE(found.gradients[1]);
  EXPECT_EQ(found.gradients[2].value().item<float>(), 3);
}

}  // namespace
}  // namespace stoker::test
