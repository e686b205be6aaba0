// Attention whose scores never leave the chip.
//
// Forward, a block owns queries and keeps a running softmax (Milakov and Gimelshein, 2018). Backward, one
// task finds each query's softmax again, then one owns queries and one owns keys, so that no two blocks add
// to the same gradient.
#include "backends/gpu/attention.h"

#include "backends/gpu/library_task.h"

namespace stoker::gpu {
namespace {

constexpr std::int64_t kWidestHead = 128;  // its sums are kept in registers

// Updates the maximum of the thread's two rows, and what their earlier sums must be multiplied by.
constexpr std::string_view kRaiseMaximum = R"(f32 decay[2];
#pragma unroll
for (int n = 0; n < 2; ++n) {
decay[n] = exp(most[n] - fmax(most[n], highest[n]));
most[n] = fmax(most[n], highest[n]);
}
)";

class AttentionWriter : ir::AttentionDims {
 public:
  AttentionWriter(const compiler::Kernel& kernel, TaskContext& context, const AttentionTiles& tiles)
      : AttentionDims(*kernel.node, kernel.input_specs()),
        kernel_(kernel),
        context_(context),
        tiles_(tiles),
        query_(tokens("queries", kernel.inputs[0])),
        key_(tokens("keys", kernel.inputs[1])),
        value_(tokens("values", kernel.inputs[2])) {}

  Task forward() const {
    const Tokens result = tokens("sums", kernel_.outputs[0]);
    const std::string drop =
        dropout == 0
            ? ""
            : tiles_.each_element(text(
                  "const idx query = own + r, key = other + c;\nscore[n] = ", dropped("score[n]"), ";\n"));
    Task task = task_over(queries, {result});
    take_softmax(task, {value_},
                 drop + each_sum(result, "sums[n] *= decay[n / 2 % 2];\n") +
                     tiles_.add_weighted(result, "score", value_));
    task.code += store(result, " / total[n / 2 % 2]");
    return task;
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
  Tokens tokens(const char* name, const View& view) const {
    const Shape& shape = view.spec.shape;
    return {name, context_.pointer(view), view.spec.dtype, shape[1], shape[2], shape[3]};
  }

  Tokens incoming() const { return tokens("incoming", kernel_.inputs[4]); }

  /// With the sums of its `results` declared.
  Task task_over(std::int64_t owned, const std::vector<Tokens>& results) const {
    const std::int64_t parts = ceil_div(owned, tiles_.own_tokens());
    Task task{.code = text("const idx own = block % ", parts, " * ", tiles_.own_tokens(), ", head = block / ",
                           parts, " % ", heads, ", batch = block / ", parts * heads, ";\n"),
              .blocks = batch * heads * parts,
              .depth = (queries + keys) * 16,
              .reach = 3 * batch * heads * queries};
    for (const Tokens& result : results)
      task.code += text("f32 ", result.name, "[", tiles_.sums(result), "] = {0};\n");
    context_.declare(task, kernel_.inputs, kernel_.outputs);
    return task;
  }

  std::string each_sum(const Tokens& result, const std::string& body) const {
    return text("#pragma unroll\nfor (int n = 0; n < ", tiles_.sums(result), "; ++n) {\n", body, "}\n");
  }

  std::string store(const Tokens& result, const std::string& scaling) const {
    const auto [row, column] = tiles_.place_of_sum();
    const std::string token = "own + " + row;
    return each_sum(result, text("if (", result.has(token, column), ") ", result.at(token, column), " = ",
                                 result.name, "[n]", scaling, ";\n"));
  }

  std::string times_scale() const { return scale == 1 ? "" : " * " + literal(DType::Float32, scale); }

  /// Past the last key that the block's queries may see.
  std::string end_of_keys() const {
    const std::string own_end = text("own + ", tiles_.own_tokens());
    return skips_later_keys() ? text("(", own_end, " < ", keys, " ? ", own_end, " : ", keys, ")")
                              : text(keys);
  }

  /// Finishes `score[n]`, and declares `query`, `key`, `exists` and `is_hidden` for it.
  std::string masked_score(bool owns_queries) const {
    std::string code = text(owns_queries ? "const idx query = own + r, key = other + c;\n"
                                         : "const idx query = other + c, key = own + r;\n",
                            "const bool exists = query < ", queries, " && key < ", keys,
                            ";\nbool is_hidden = ", is_causal ? "key > query" : "false",
                            ";\nscore[n] = score[n]", times_scale(), ";\n");
    if (has_bias) {
      const View& bias = kernel_.inputs.back();
      const std::string element =
          text(context_.pointer(bias), "[batch * ", bias_strides[0], " + head * ", bias_strides[1],
               " + query * ", bias_strides[2], " + key * ", bias_strides[3], "]");
      code += text("const f32 bias = exists ? ", decode(bias.spec.dtype, element),
                   " : 0;\nis_hidden = is_hidden || bias == as_float(0xFF800000U);\nscore[n] += bias;\n");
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
        {{"seeds", context_.pointer(kernel_.inputs[place_of_seeds(kernel_.inputs.size())])},
         {"queries", queries},
         {"keys", keys},
         {"weight", weight},
         {"keep", literal(DType::Float32, 1 - dropout)},
         {"gain", literal(DType::Float32, 1 / (1 - dropout))}});
  }

  /// Declares `most` and `total`. `after_tile` finds exp(score - most) in `score`.
  void take_softmax(Task& task, const std::vector<Tokens>& weighed, const std::string& after_tile) const {
    task.code += "f32 most[2] = {as_float(0xFF7FFFFFU), as_float(0xFF7FFFFFU)}, total[2] = {0, 0};\n";
    tiles_.walk(
        task, "0", end_of_keys(), {{"score", query_, key_}}, weighed,
        text(tiles_.each_element(masked_score(true)), tiles_.across_rows("highest", "score", "fmax($a, $b)"),
             kRaiseMaximum, tiles_.each_element("score[n] = exp(score[n] - most[n / 2 % 2]);\n"),
             tiles_.across_rows("added", "score", "$a + $b"),
             "total[0] = total[0] * decay[0] + added[0], total[1] = total[1] * decay[1] + added[1];\n",
             after_tile));
  }

  /// For each query: its maximum, the inverse of its sum, and the product of its result with that result's
  /// gradient.
  Task row_statistics(const std::string& row) const {
    const Tokens result = tokens("result", kernel_.inputs[3]);
    Task task = task_over(queries, {});
    take_softmax(task, {}, "");
    task.code += tiles_.each_element(
        text("const idx query = own + r;\nif (c == 0 && query < ", queries, ") {\n", row,
             "f32 along = 0;\nfor (int k = 0; k < ", value_width, "; ++k) along = fma(",
             result.or_zero("query", "k"), ", ", incoming().or_zero("query", "k"),
             ", along);\nrow[0] = most[n / 2 % 2], row[1] = 1 / total[n / 2 % 2], row[2] = along;\n}\n"));
    return task;
  }

  /// Turns `score` into the weights of the values, and `slope`, their gradient, into that of the scores.
  std::string weights_and_slopes(bool owns_queries, const std::string& row) const {
    return tiles_.each_element(text(masked_score(owns_queries), row,
                                    "score[n] = exists ? exp(score[n] - row[0]) * row[1] : 0;\n",
                                    "slope[n] = exists && !is_hidden ? score[n] * (", dropped("slope[n]"),
                                    " - row[2]) : 0;\n", "score[n] = ", dropped("score[n]"), ";\n"));
  }

  Task query_gradient(const std::string& row) const {
    const Tokens result = tokens("sums", kernel_.outputs[0]);
    Task task = task_over(queries, {result});
    tiles_.walk(task, "0", end_of_keys(), {{"score", query_, key_}, {"slope", incoming(), value_}}, {key_},
                weights_and_slopes(true, row) + tiles_.add_weighted(result, "slope", key_));
    task.code += store(result, times_scale());
    return task;
  }

  Task key_and_value_gradients(const std::string& row) const {
    const Tokens to_keys = tokens("key_sums", kernel_.outputs[1]);
    const Tokens to_values = tokens("value_sums", kernel_.outputs[2]);
    Task task = task_over(keys, {to_keys, to_values});
    tiles_.walk(task, skips_later_keys() ? "own" : "0", text(queries),
                {{"score", key_, query_}, {"slope", value_, incoming()}}, {incoming(), query_},
                weights_and_slopes(false, row) + tiles_.add_weighted(to_values, "score", incoming()) +
                    tiles_.add_weighted(to_keys, "slope", query_));
    task.code += store(to_keys, times_scale()) + store(to_values, "");
    return task;
  }

  const compiler::Kernel& kernel_;
  TaskContext& context_;
  const AttentionTiles& tiles_;
  Tokens query_, key_, value_;
};

/// TF32 holds every bfloat16 and float16 exactly.
bool uses_tensor_cores(const compiler::Kernel& kernel, const TaskContext& context) {
  const DType operands = kernel.inputs[0].spec.dtype;
  Backend& backend = context.backend();
  return (operands != DType::Float32 || context.allows_tf32()) && backend.driver().has_tensor_cores() &&
         backend.trials().admits({FastPath::Kind::TensorCoreAttention, DType::Float32, true},
                                 is_large_attention({*kernel.node, kernel.input_specs()}));
}

}  // namespace

bool has_attention_kernel(const ir::AttentionDims& dims) {
  return dims.key_heads == dims.heads && std::max(dims.width, dims.value_width) <= kWidestHead;
}

bool is_large_attention(const ir::AttentionDims& dims) {
  const double pairs =
      static_cast<double>(dims.batch * dims.heads * dims.queries) * static_cast<double>(dims.keys);
  return std::min(dims.queries, dims.keys) >= 64 &&
         pairs * static_cast<double>(dims.width + dims.value_width) >= kLeastLibraryWork;
}

std::vector<Task> attention_tasks(const compiler::Kernel& kernel, TaskContext& context) {
  if (std::vector<Task> tasks = library_attention_tasks(kernel, context); !tasks.empty()) return tasks;
  const bool by_warps = uses_tensor_cores(kernel, context);
  if (by_warps) Trials::note_use();
  const AttentionWriter writer(kernel, context,
                               by_warps ? tensor_core_attention_tiles() : plain_attention_tiles());
  return kernel.node->op == ir::Op::Attention ? std::vector{writer.forward()} : writer.backward();
}

}  // namespace stoker::gpu
