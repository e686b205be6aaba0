// Attention on tensor cores, for 128 own tokens: 16 for each warp, whose scores never leave its registers.
// The places of a lane's elements are those of PTX's mma.m16n8k8. The next tile is fetched while the present
// one is multiplied.
#include <algorithm>

#include "backends/gpu/attention.h"

namespace stoker::gpu {
namespace {

/// Up to this width, the own tokens fit in the registers beside the sums. Wider ones are read for each tile.
constexpr std::int64_t kWidestHeld = 64;

// The first turn only fetches.
constexpr std::string_view kWalk = R"($start#pragma unroll 1
for (idx other = $first - 32; other < $end; other += 32) {
if (other + 32 < $end) {
$fetch}
if (other >= $first) {
$body}
BARRIER;
$store
BARRIER;
}
)";

constexpr std::string_view kDotProducts = R"(f32 $name[16] = {0};
#pragma unroll $unroll
for (int k = 0; k < $eighths; ++k) {
f32 x[4];
#pragma unroll
for (int n = 0; n < 4; ++n) x[n] = $own;
#pragma unroll
for (int n = 0; n < 4; ++n) {
LOCAL const f32* const from = $slab + (n * 8 + t % 32 / 4) * $pitch + k * 8 + t % 4;
const f32 y[2] = {from[0], from[4]};
warp_mma($name + n * 4, x, y);
}
}
)";

// A lane holds neighbouring weights, where the instruction wants them four apart. The order of a sum's terms
// is free, so the values are read in that order too.
constexpr std::string_view kAddWeighted = R"(#pragma unroll
for (int k = 0; k < 4; ++k) {
f32 x[4];
#pragma unroll
for (int n = 0; n < 4; ++n) x[n] = round_operand($weights[k * 4 + n % 2 * 2 + n / 2]);
#pragma unroll
for (int n = 0; n < $eighths; ++n) {
LOCAL const f32* const from = $slab + (k * 8 + t % 4 * 2) * $pitch + n * 8 + t % 32 / 4;
const f32 y[2] = {from[0], from[$pitch]};
warp_mma($sums + n * 4, x, y);
}
}
)";

// Four neighbouring lanes share a row.
constexpr std::string_view kAcrossLanes = R"(f32 $name[2];
#pragma unroll
for (int n = 0; n < 2; ++n) {
$name[n] = $values[n * 2];
#pragma unroll
for (int k = 1; k < 10; ++k) {
const f32 term = k < 8 ? $values[k / 2 % 4 * 4 + n * 2 + k % 2] : warp_exchange($name[n], k - 7);
$name[n] = $combined;
}
}
)";

std::int64_t eighths(const Tokens& tokens) { return ceil_div(tokens.width, 8); }
/// An odd multiple of four, so that neither product's reads meet in a bank.
std::int64_t pitch(const Tokens& tokens) { return eighths(tokens) * 8 + 4; }

std::string unrolled(std::int64_t count, const std::string& statement) {
  return text("#pragma unroll\nfor (int k = 0; k < ", count, "; ++k) ", statement, ";\n");
}

/// The element `n` of the left operand, for columns from `k * 8`.
std::string own_element(const Tokens& tokens) {
  return text("round_operand",
              tokens.or_zero("own + t / 32 * 16 + t % 32 / 4 + n % 2 * 8", "k * 8 + t % 4 + n / 2 * 4"));
}

class TensorCoreTiles final : public AttentionTiles {
 public:
  std::int64_t own_tokens() const override { return 128; }

  std::string each_element(const std::string& body) const override {
    const auto [row, column] = place_of_sum();
    return text("#pragma unroll\nfor (int n = 0; n < 16; ++n) {\nconst int r = ", row, ", c = ", column,
                ";\n", body, "}\n");
  }

  void walk(Task& task, const std::string& first, const std::string& end, const std::vector<Pair>& pairs,
            const std::vector<Tokens>& weighed, const std::string& body) const override {
    std::vector<Tokens> others = weighed;
    for (const Pair& pair : pairs) {
      if (std::ranges::count(others, pair.other.name, &Tokens::name) == 0) others.push_back(pair.other);
    }
    const bool holds_own = std::ranges::max(others, {}, &Tokens::width).width <= kWidestHeld;
    std::string start;
    std::string fetch;
    std::string store;
    std::string products;
    for (const Tokens& tokens : others) {
      const std::string next = tokens.name + "_next";
      start += text("LOCAL f32* const ", tokens.name, "_slab = (LOCAL f32*)shared + ", task.shared_bytes / 4,
                    ";\nf32 ", next, "[", eighths(tokens), "] = {0};\n");
      task.shared_bytes += 32 * pitch(tokens) * 4;
      fetch += unrolled(eighths(tokens),
                        text(next, "[k] = ", tokens.or_zero("other + 32 + t / 8", "k * 8 + t % 8")));
      store += unrolled(eighths(tokens), text(tokens.name, "_slab[t / 8 * ", pitch(tokens),
                                              " + k * 8 + t % 8] = round_operand(", next, "[k])"));
    }
    for (const auto& [name, own, other] : pairs) {
      const std::string held = own.name + "_held";
      if (holds_own) {
        start +=
            text("f32 ", held, "[", eighths(own), "][4];\n#pragma unroll\nfor (int n = 0; n < 4; ++n) {\n",
                 unrolled(eighths(own), text(held, "[k][n] = ", own_element(own))), "}\n");
      }
      products += expand(kDotProducts, {{"name", name},
                                        {"unroll", holds_own ? eighths(own) : 2},
                                        {"eighths", eighths(own)},
                                        {"own", holds_own ? held + "[k][n]" : own_element(own)},
                                        {"slab", other.name + "_slab"},
                                        {"pitch", pitch(other)}});
    }
    task.needs_all_registers = true;
    task.code += expand(kWalk, {{"start", start},
                                {"first", first},
                                {"end", end},
                                {"fetch", fetch},
                                {"body", products + body},
                                {"store", store}});
  }

  std::string across_rows(const std::string& name, const std::string& values,
                          std::string_view combine) const override {
    const std::string combined = expand(combine, {{"a", name + "[n]"}, {"b", "term"}});
    return expand(kAcrossLanes, {{"name", name}, {"values", values}, {"combined", combined}});
  }

  std::int64_t sums(const Tokens& result) const override { return 4 * eighths(result); }

  std::pair<std::string, std::string> place_of_sum() const override {
    return {"t / 32 * 16 + t % 32 / 4 + n / 2 % 2 * 8", "n / 4 * 8 + t % 4 * 2 + n % 2"};
  }

  std::string add_weighted(const Tokens& result, const std::string& weights,
                           const Tokens& values) const override {
    return expand(kAddWeighted, {{"weights", weights},
                                 {"eighths", eighths(values)},
                                 {"slab", values.name + "_slab"},
                                 {"pitch", pitch(values)},
                                 {"sums", result.name}});
  }
};

}  // namespace

const AttentionTiles& tensor_core_attention_tiles() {
  static const TensorCoreTiles tiles;
  return tiles;
}

}  // namespace stoker::gpu
