// Float32 attention in tiles of 32 queries by 32 keys, which never leave the chip.
//
// A block owns 32 tokens of one head and walks over the others' tiles. Forward, it owns queries and
// keeps a running softmax (Milakov and Gimelshein, 2018). Backward, one task finds each query's softmax
// again, then one owns queries and one owns keys, so that no two blocks add to the same gradient.
#include "graph/composites/attention.h"

#include "backends/gpu/task.h"

namespace stoker::gpu {
namespace {

constexpr std::int64_t kTile = 32;
constexpr std::int64_t kWidestHead = 128;  // its sums are kept in registers

// Of a tile, a thread has the four elements (r, c). Rows are padded by one, to spread them over the banks.
constexpr std::string_view kStart = R"(LOCAL f32* const slab_a = (LOCAL f32*)shared;
LOCAL f32* const slab_b = slab_a + 32 * 33;
LOCAL f32* const tile = slab_b + 32 * 33;
const idx own = block % $tiles * 32, head = block / $tiles % $heads, batch = block / ($tiles * $heads);
)";

/// `body` for each of the thread's elements `n`, at row `r` and column `c`.
std::string each_element(const std::string& body) {
  return text(
      "#pragma unroll\nfor (int n = 0; n < 4; ++n) {\nconst int r = t / 16 + n / 2 * 16, c = t % 16 + n % 2 "
      "* 16;\n",
      body, "}\n");
}

/// An array of [batch, tokens, heads, width].
struct Tokens {
  std::string pointer;
  std::int64_t count, heads, width;

  std::int64_t chunks() const { return ceil_div(width, kTile); }

  std::string at(const std::string& token, const std::string& column) const {
    return text(pointer, "[((batch * ", count, " + ", token, ") * ", heads, " + head) * ", width, " + ",
                column, "]");
  }

  std::string has(const std::string& first) const {
    return text(first, " + r < ", count, " && chunk * 32 + c < ", width);
  }

  /// Loads columns `chunk` of 32 tokens from `first` on.
  std::string load(const char* slab, const std::string& first) const {
    return each_element(
        text(slab, "[r * 33 + c] = ", has(first), " ? ", at(first + " + r", "chunk * 32 + c"), " : 0;\n"));
  }

  std::string each_chunk(const std::string& body) const {
    return text("#pragma unroll\nfor (int chunk = 0; chunk < ", chunks(), "; ++chunk) {\n", body, "}\n");
  }

  /// Declares the thread's sums for 32 such tokens.
  std::string declare(const char* sums) const { return text("f32 ", sums, "[", 4 * chunks(), "] = {0};\n"); }

  std::string store(const char* sums, const char* scaling = "") const {
    return each_chunk(each_element(text("if (", has("own"), ") ", at("own + r", "chunk * 32 + c"), " = ",
                                        sums, "[chunk * 4 + n]", scaling, ";\n")));
  }
};

/// Declares `name`: the products of the block's own tokens in `left` with the other tile's in `right`.
std::string dot_products(const char* name, const Tokens& left, const Tokens& right) {
  return text("f32 ", name, "[4] = {0};\n#pragma unroll 1\nfor (int chunk = 0; chunk < ", left.chunks(),
              "; ++chunk) {\n", left.load("slab_a", "own"), right.load("slab_b", "other"),
              "BARRIER;\n#pragma unroll 4\nfor (int k = 0; k < ", std::min(left.width, kTile), "; ++k) {\n",
              each_element(text(name, "[n] = fma(slab_a[r * 33 + k], slab_b[c * 33 + k], ", name, "[n]);\n")),
              "}\nBARRIER;\n}\n");
}

/// Adds the other tile's tokens in `values` to `sums`, weighted by `tile`.
std::string add_weighted(const char* sums, const Tokens& values) {
  return values.each_chunk(
      text(values.load("slab_b", "other"), "BARRIER;\n#pragma unroll 4\nfor (int k = 0; k < 32; ++k) {\n",
           each_element(text(sums, "[chunk * 4 + n] = fma(tile[r * 33 + k], slab_b[k * 33 + c], ", sums,
                             "[chunk * 4 + n]);\n")),
           "}\nBARRIER;\n"));
}

// Updates the maximum and the sum of the thread's two rows, and leaves exp(score - maximum) in the tile.
constexpr std::string_view kRunningSoftmax = R"(BARRIER;
f32 decay[2];
#pragma unroll
for (int n = 0; n < 2; ++n) {
f32 highest = most[n];
for (int k = 0; k < 32; ++k) highest = fmax(highest, tile[(t / 16 + n * 16) * 33 + k]);
decay[n] = exp(most[n] - highest);
most[n] = highest;
}
BARRIER;
$exponentiate
BARRIER;
#pragma unroll
for (int n = 0; n < 2; ++n) {
total[n] *= decay[n];
for (int k = 0; k < 32; ++k) total[n] += tile[(t / 16 + n * 16) * 33 + k];
}
)";

class AttentionWriter : ir::AttentionDims {
 public:
  AttentionWriter(const compiler::Kernel& kernel, TaskContext& context)
      : AttentionDims(*kernel.node, kernel.input_specs()),
        kernel_(kernel),
        context_(context),
        query_{input(0), queries, heads, width},
        key_{input(1), keys, heads, width},
        value_{input(2), keys, heads, value_width} {}

  Task forward() const {
    const Tokens result{output(0), queries, heads, value_width};
    const std::string drop =
        dropout == 0
            ? ""
            : "BARRIER;\n" +
                  each_element(text("const idx query = own + r, key = other + c;\ntile[r * 33 + c] = ",
                                    dropped("tile[r * 33 + c]"), ";\n"));
    const std::string add_values = drop +
                                   result.each_chunk(each_element("sums[chunk * 4 + n] *= decay[n / 2];\n")) +
                                   add_weighted("sums", value_);
    return task_over(
        queries, result.declare("sums") + softmax_loop(add_values) + result.store("sums", " / total[n / 2]"));
  }

  std::vector<Task> backward() const {
    const Storage rows = context_.borrow_workspace(batch * heads * queries * 3 * 4);
    const std::string row = text("GLOBAL f32* const row = ", pointer_to(rows, "f32"), " + ((batch * ", heads,
                                 " + head) * ", queries, " + query) * 3;\n");
    std::vector<Task> tasks{row_statistics(row), query_gradient(row), key_and_value_gradients(row)};
    tasks[0].writes = {rows};
    for (const int i : {1, 2}) {
      tasks[i].reads.push_back(rows);
      tasks[i].family = &kernel_;
    }
    return tasks;
  }

 private:
  std::string input(int i) const { return context_.pointer(kernel_.inputs[i]); }
  std::string output(int i) const { return context_.pointer(kernel_.outputs[i]); }
  Tokens incoming() const { return {input(4), queries, heads, value_width}; }

  Task task_over(std::int64_t owned, const std::string& code) const {
    Task task{.code = expand(kStart, {{"tiles", ceil_div(owned, kTile)}, {"heads", heads}}) + code,
              .blocks = batch * heads * ceil_div(owned, kTile),
              .depth = (queries + keys) * 16,
              .shared_bytes = 3 * kTile * (kTile + 1) * 4,
              .reach = 3 * batch * heads * queries};
    context_.declare(task, kernel_.inputs, kernel_.outputs);
    return task;
  }

  std::string each_key_tile(const std::string& body) const {
    return text("for (idx other = 0; other < ", keys, skips_later_keys() ? " && other <= own" : "",
                "; other += 32) {\n", body, "}\n");
  }

  /// Finishes `score[n]`, and declares `query`, `exists` and `is_hidden` for it.
  std::string masked_score(bool owns_queries) const {
    std::string code = text(owns_queries ? "const idx query = own + r, key = other + c;\n"
                                         : "const idx query = other + c, key = own + r;\n",
                            "const bool exists = query < ", queries, " && key < ", keys,
                            ";\nbool is_hidden = ", is_causal ? "key > query" : "false", ";\n");
    if (has_bias) {
      code += text("const f32 bias = exists ? ", context_.pointer(kernel_.inputs.back()), "[batch * ",
                   bias_strides[0], " + head * ", bias_strides[1], " + query * ", bias_strides[2],
                   " + key * ", bias_strides[3],
                   "] : 0;\nis_hidden = is_hidden || bias == as_float(0xFF800000U);\nscore[n] += bias;\n");
    }
    return code + text("score[n] = !exists ? as_float(0xFF800000U) : is_hidden ? ",
                       literal(DType::Float32, ir::kHiddenScore), " : score[n];\n");
  }

  /// `weight`, for `query` and `key`, as dropout leaves it. Every task draws the same again.
  std::string dropped(const std::string& weight) const {
    if (dropout == 0) return weight;
    return expand(
        "(uniform_u32($seeds[batch * 3], $seeds[batch * 3 + 1], $seeds[batch * 3 + 2] + "
        "((u32)head * $queries + (u32)query) * $keys + (u32)key) < $keep ? $weight * $gain : 0)",
        {{"seeds", input(static_cast<int>(place_of_seeds(kernel_.inputs.size())))},
         {"queries", queries},
         {"keys", keys},
         {"weight", weight},
         {"keep", literal(DType::Float32, 1 - dropout)},
         {"gain", literal(DType::Float32, 1 / (1 - dropout))}});
  }

  /// Declares `most` and `total`, and runs `after_tile` as each tile of keys is taken in.
  std::string softmax_loop(const std::string& after_tile) const {
    return "f32 most[2] = {as_float(0xFF7FFFFFU), as_float(0xFF7FFFFFU)}, total[2] = {0, 0};\n" +
           each_key_tile(
               dot_products("score", query_, key_) +
               each_element(masked_score(true) + "tile[r * 33 + c] = score[n];\n") +
               expand(kRunningSoftmax,
                      {{"exponentiate", each_element("tile[r * 33 + c] = exp(score[n] - most[n / 2]);\n")}}) +
               after_tile);
  }

  /// For each query: its maximum, its sum, and the product of its result with that result's gradient.
  Task row_statistics(const std::string& row) const {
    const Tokens result{input(3), queries, heads, value_width};
    return task_over(
        queries, softmax_loop("") +
                     each_element(text(
                         "const idx query = own + r;\nif (c == 0 && query < ", queries, ") {\n", row,
                         "f32 along = 0;\nfor (int k = 0; k < ", value_width, "; ++k) along = fma(",
                         result.at("query", "k"), ", ", incoming().at("query", "k"),
                         ", along);\nrow[0] = most[n / 2], row[1] = total[n / 2], row[2] = along;\n}\n")));
  }

  /// Turns `score` into the weights of the values, and `slope`, their gradient, into that of the scores.
  std::string weights_and_slopes(bool owns_queries, const std::string& row) const {
    return each_element(text(masked_score(owns_queries), row,
                             "score[n] = exists ? exp(score[n] - row[0]) / row[1] : 0;\n",
                             "slope[n] = exists && !is_hidden ? score[n] * (", dropped("slope[n]"),
                             " - row[2]) : 0;\n", "score[n] = ", dropped("score[n]"), ";\n"));
  }

  Task query_gradient(const std::string& row) const {
    const Tokens result{output(0), queries, heads, width};
    return task_over(
        queries,
        result.declare("sums") +
            each_key_tile(dot_products("score", query_, key_) + dot_products("slope", incoming(), value_) +
                          weights_and_slopes(true, row) + each_element("tile[r * 33 + c] = slope[n];\n") +
                          add_weighted("sums", key_)) +
            result.store("sums"));
  }

  Task key_and_value_gradients(const std::string& row) const {
    const Tokens to_keys{output(1), keys, heads, width};
    const Tokens to_values{output(2), keys, heads, value_width};
    return task_over(
        keys, text(to_keys.declare("key_sums"), to_values.declare("value_sums"),
                   "for (idx other = ", skips_later_keys() ? "own" : "0", "; other < ", queries,
                   "; other += 32) {\n", dot_products("score", key_, query_),
                   dot_products("slope", value_, incoming()), weights_and_slopes(false, row),
                   each_element("tile[r * 33 + c] = score[n];\n"), add_weighted("value_sums", incoming()),
                   each_element("tile[r * 33 + c] = slope[n];\n"), add_weighted("key_sums", query_), "}\n",
                   to_keys.store("key_sums"), to_values.store("value_sums")));
  }

  const compiler::Kernel& kernel_;
  TaskContext& context_;
  Tokens query_, key_, value_;
};

}  // namespace

bool has_attention_kernel(const ir::AttentionDims& dims) {
  return dims.is_plain() && std::max(dims.width, dims.value_width) <= kWidestHead;
}

std::vector<Task> attention_tasks(const compiler::Kernel& kernel, TaskContext& context) {
  const AttentionWriter writer(kernel, context);
  return kernel.node->op == ir::Op::Attention ? std::vector{writer.forward()} : writer.backward();
}

}  // namespace stoker::gpu
