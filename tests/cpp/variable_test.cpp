#include <cfloat>
#include <thread>

#include "support.h"

namespace stoker::test {
namespace {

using Values = std::vector<float>;

TEST(Variables, GiveSnapshots) {
  const Variable v(floats({1, 2}));
  const auto doubled = compile([&](const Arrays&) { return v.assign(v.value() * 2), Arrays{}; });
  const Array before = v.value();
  doubled({});
  doubled({});
  EXPECT_EQ(values_of(before), (Values{1, 2}));
  EXPECT_EQ(values_of(v.value()), (Values{4, 8}));
}

TEST(Variables, CanBeSwappedAndTransposedInPlace) {
  const Variable a(Array(Values{1, 2, 3, 4}, {2, 2}));
  const Variable b(zeros({2, 2}));
  const auto step = [&](const Arrays&) {
    const Array old_a = a.value();
    a.assign(b.value() + transpose(old_a));
    b.assign(old_a);
    return Arrays{old_a};
  };
  EXPECT_EQ(values_of(compile(step)({})[0]), (Values{1, 2, 3, 4}));
  EXPECT_EQ(values_of(a.value()), (Values{1, 3, 2, 4}));
  EXPECT_EQ(values_of(b.value()), (Values{1, 2, 3, 4}));
}

TEST(Variables, AreUntouchedByARunThatFails) {
  const Variable count(zeros({100000}));
  const auto step = compile([&](const Arrays& in) {
    count.assign(count.value() + 1);  // before the check, and not depending on it
    return Arrays{take(count.value(), in[0])};
  });
  const WithSettings threads({.threads = 2});
  EXPECT_THROW(step({full({}, 100000)}), OutOfRangeError);
  EXPECT_EQ(sum(count.value()).item<float>(), 0);
  EXPECT_EQ(step({full({}, -1)})[0].item<float>(), 1);
}

TEST(Variables, LoseNoUpdateBetweenThreads) {
  const Variable total(zeros({50000}));
  const auto increment = compile([&](const Arrays&) { return total.assign(total.value() + 1), Arrays{}; });
  const auto work = [&] {
    for (int i = 0; i < 200; ++i) {
      increment({});
      const Array seen = total.value();
      ASSERT_EQ(min(seen).item<float>(), max(seen).item<float>());
    }
  };
  std::thread other(work);
  work();
  other.join();
  EXPECT_EQ(min(total.value()).item<float>(), 400);
}

TEST(Variables, RefuseAnotherShape) {
  const Variable v(zeros({2}));
  EXPECT_TRUE(contains(message_of<ValueError>([&] { v.assign(zeros({3})); }),
                       "is float32(2,) but the value is float32(3,)"));
}

TEST(Tracing, RefusesValuesAndLeakedArrays) {
  std::optional<Array> leaked;
  const auto function = [&](const Arrays& x) {
    leaked = x[0] + 1;
    EXPECT_THROW(x[0].item<float>(), TraceError);
    return x;
  };
  compile(function)({zeros({})});
  EXPECT_THROW(leaked.value() + 1, TraceError);
  EXPECT_THROW(compile([&](const Arrays&) { return Arrays{*leaked}; })({}), TraceError);
  EXPECT_FALSE(is_tracing());
}

TEST(Runs, FlushDenormalsAndRestoreTheCallersMode) {
  EXPECT_EQ((full({}, FLT_MIN) / 2).item<float>(), 0);
  const volatile float smallest = FLT_MIN;
  EXPECT_GT(smallest / 2, 0);
}

TEST(Runs, RefuseAnImpossibleAllocation) {
  EXPECT_TRUE(contains(message_of<OutOfMemoryError>([] { zeros({1 << 24, 1 << 24}); }), "asked for 1.0 PiB"));
  EXPECT_THROW(zeros({1 << 30, 1 << 30, 1 << 30}), ValueError);
}

}  // namespace
}  // namespace stoker::test
