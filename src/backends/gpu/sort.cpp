#include "backends/gpu/sort.h"

#include <array>
#include <bit>

namespace stoker::gpu {
namespace {

// Merges `$ways` sorted runs. An element's place is the number of elements that go before it in each.
constexpr std::string_view kMergePass = R"(const idx n = i / $inner % $extent, start = i - n * $inner;
const idx own = n / $run * $run, first = n / $run / $ways * $ways * $run;
const i32 index = $index_at_n;
const $T key = $key;
idx place = first + (n - own);
for (idx other = first; other < $extent && (other - first) / $run < $ways; other += $run) {
if (other == own) continue;
idx low = other, high = other + $run < $extent ? other + $run : $extent;
while (low < high) {
const idx middle = low + (high - low) / 2;
const $T rival = $rival;
if (other < own ? !above_$T(rival, key) : above_$T(key, rival)) low = middle + 1; else high = middle;
}
place += low - other;
}
$to[start + place * $inner] = index;
)";

}  // namespace

std::vector<Task> Sort::tasks() const {
  const auto [outer, extent, inner] = split;
  const std::int64_t size = outer * extent * inner;
  // More ways mean more work but fewer launches, which pays until the card is full.
  const int most_bits = size <= 1 << 17 ? 4 : 2;
  const int bits = std::max(1, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(extent - 1))));
  const auto passes = static_cast<int>(ceil_div(bits, most_bits));
  const std::array places{order, scratch};
  const auto key_at = [&](const std::string& index) {
    const std::string at = text("[start + (idx)", index, " * ", inner, "]");
    return expand(key_of, {{"value", pointer_to(keys, compute_type(dtype)) + at}});
  };
  std::vector<Task> all;
  for (int pass = 0; pass < passes; ++pass) {
    // The passes alternate between two places, so that the last writes the result.
    const Storage& to = places[(passes - 1 - pass) % 2];
    const Storage& before = places[(passes - pass) % 2];
    const auto index_at = [&](const char* n) {
      return pass == 0 ? text("(i32)", n)
                       : text(pointer_to(before, "i32"), "[start + ", n, " * ", inner, "]");
    };
    // Rounded up, so that the first passes, whose searches are short, merge the most ways.
    const std::int64_t sorted_bits = ceil_div(std::int64_t{bits} * pass, passes);
    const std::int64_t ways = std::int64_t{1}
                              << (ceil_div(std::int64_t{bits} * (pass + 1), passes) - sorted_bits);
    Task& task = all.emplace_back(Task{.depth = 8 + 2 * (ways - 1) * (sorted_bits + 1),
                                       .reach = 3 * size,
                                       .reads = {keys, before},
                                       .writes = {to}});
    task.cover(size, expand(kMergePass, {{"T", compute_type(dtype)},
                                         {"to", pointer_to(to, "i32")},
                                         {"extent", extent},
                                         {"inner", inner},
                                         {"run", std::int64_t{1} << sorted_bits},
                                         {"ways", ways},
                                         {"index_at_n", index_at("n")},
                                         {"key", key_at("index")},
                                         {"rival", key_at(index_at("middle"))}}));
  }
  return all;
}

}  // namespace stoker::gpu
