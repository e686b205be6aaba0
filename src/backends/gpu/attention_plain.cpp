// Attention by plain float32 arithmetic, for 32 own tokens. Operands pass through shared memory 32 columns at
// a time. Rows are padded by one there, to spread them over the banks.
#include "backends/gpu/attention.h"

namespace stoker::gpu {
namespace {

constexpr std::string_view kStart = R"(LOCAL f32* const slab_a = (LOCAL f32*)shared;
LOCAL f32* const slab_b = slab_a + 32 * 33;
LOCAL f32* const tile = slab_b + 32 * 33;
)";

constexpr std::string_view kAcrossRows = R"(BARRIER;
f32 $name[2];
#pragma unroll
for (int n = 0; n < 2; ++n) {
LOCAL const f32* const line = tile + (t / 16 + n * 16) * 33;
$name[n] = line[0];
for (int k = 1; k < 32; ++k) $name[n] = $combined;
}
BARRIER;
)";

class PlainTiles final : public AttentionTiles {
 public:
  std::int64_t own_tokens() const override { return 32; }

  std::string each_element(const std::string& body) const override {
    return text("#pragma unroll\nfor (int n = 0; n < 4; ++n) {\n",
                "const int r = t / 16 + n / 2 * 16, c = t % 16 + n % 2 * 16;\n", body, "}\n");
  }

  void walk(Task& task, const std::string& first, const std::string& end, const std::vector<Pair>& pairs,
            const std::vector<Tokens>& /*weighed*/, const std::string& body) const override {
    task.shared_bytes = std::int64_t{3} * 32 * 33 * 4;
    task.code += text(kStart, "for (idx other = ", first, "; other < ", end, "; other += 32) {\n");
    for (const Pair& pair : pairs) task.code += dot_products(pair);
    task.code += body + "}\n";
  }

  std::string across_rows(const std::string& name, const std::string& values,
                          std::string_view combine) const override {
    const std::string combined = expand(combine, {{"a", name + "[n]"}, {"b", "line[k]"}});
    return fill_tile(values) + expand(kAcrossRows, {{"name", name}, {"combined", combined}});
  }

  std::int64_t sums(const Tokens& result) const override { return 4 * chunks(result); }

  std::pair<std::string, std::string> place_of_sum() const override {
    return {"t / 16 + n / 2 % 2 * 16", "n / 4 * 32 + t % 16 + n % 2 * 16"};
  }

  std::string add_weighted(const Tokens& result, const std::string& weights,
                           const Tokens& values) const override {
    const std::string sum = result.name + "[chunk * 4 + n]";
    return text(fill_tile(weights), "#pragma unroll\nfor (int chunk = 0; chunk < ", chunks(values),
                "; ++chunk) {\n", load("slab_b", values, "other"),
                "BARRIER;\n#pragma unroll 4\nfor (int k = 0; k < 32; ++k) {\n",
                each_element(text(sum, " = fma(tile[r * 33 + k], slab_b[k * 33 + c], ", sum, ");\n")),
                "}\nBARRIER;\n}\n");
  }

 private:
  static std::int64_t chunks(const Tokens& tokens) { return ceil_div(tokens.width, 32); }

  std::string fill_tile(const std::string& values) const {
    return each_element(text("tile[r * 33 + c] = ", values, "[n];\n"));
  }

  /// Columns `chunk` of 32 tokens from `first` on.
  std::string load(const char* slab, const Tokens& tokens, const std::string& first) const {
    return each_element(
        text(slab, "[r * 33 + c] = ", tokens.or_zero(first + " + r", "chunk * 32 + c"), ";\n"));
  }

  std::string dot_products(const Pair& pair) const {
    const auto& [name, own, other] = pair;
    return text(
        "f32 ", name, "[4] = {0};\n#pragma unroll 1\nfor (int chunk = 0; chunk < ", chunks(own),
        "; ++chunk) {\n", load("slab_a", own, "own"), load("slab_b", other, "other"),
        "BARRIER;\n#pragma unroll 4\nfor (int k = 0; k < ", std::min<std::int64_t>(own.width, 32),
        "; ++k) {\n",
        each_element(text(name, "[n] = fma(slab_a[r * 33 + k], slab_b[c * 33 + k], ", name, "[n]);\n")),
        "}\nBARRIER;\n}\n");
  }
};

}  // namespace

const AttentionTiles& plain_attention_tiles() {
  static const PlainTiles tiles;
  return tiles;
}

}  // namespace stoker::gpu
