// A recurrence as one kernel each way. A block takes a few rows of the batch through every step, and
// waits for no other.
//
// A step has two phases, with a barrier after each. In one, a thread owns some units, whose state it keeps
// in registers. In the other it owns columns of the weights, which it keeps there too when they fit.
#include "graph/composites/recurrence.h"

#include <algorithm>

#include "backends/gpu/task.h"

namespace stoker::gpu {
namespace {

constexpr std::int64_t kMostUnits = 768;          // the products of a row must fit in shared memory
constexpr std::int64_t kWeightsInRegisters = 64;  // for each thread
constexpr std::int64_t kFewestBlocks = 128;       // a block takes more rows only once a card is full

/// A float in generated code. Each operation on it appends a statement.
struct V {
  std::string* code = nullptr;
  std::string name;

  V then(const auto&... expression) const {
    V result{code, text("v", code->size())};
    *code += text("const f32 ", result.name, " = ", expression..., ";\n");
    return result;
  }
};

V like(const V& x, double number) { return {x.code, literal(DType::Float32, number)}; }
V operator+(const V& a, const V& b) { return a.then(a.name, " + ", b.name); }
V operator-(const V& a, const V& b) { return a.then(a.name, " - ", b.name); }
V operator*(const V& a, const V& b) { return a.then(a.name, " * ", b.name); }
V operator/(const V& a, const V& b) { return a.then(a.name, " / ", b.name); }
V operator-(const V& x) { return x.then("-", x.name); }
V where_positive(const V& x, const V& a, const V& b) {
  return x.then(x.name, " > 0 ? ", a.name, " : ", b.name);
}
V exp(const V& x) { return x.then("exp(", x.name, ")"); }
V expm1(const V& x) { return x.then("expm1(", x.name, ")"); }
V erf(const V& x) { return x.then("erf(", x.name, ")"); }
V tanh(const V& x) { return x.then("tanh(", x.name, ")"); }
V sigmoid(const V& x) { return x.then("1 / (1 + exp(-", x.name, "))"); }
V softplus(const V& x) { return x.then("fmax(", x.name, ", 0.0f) + log1p(exp(-fabs(", x.name, ")))"); }

#define STOKER_CELL_HOT
#define STOKER_CELL_COLD
#include "graph/composites/cells.inc"

constexpr std::string_view kMultiply = R"(BARRIER;
#pragma unroll $unroll_columns
for (int n = 0; n < $own_columns; ++n) {
const int j = t + n * 256;
if (j < $columns) {
f32 sum[$rows] = {0};
#pragma unroll $unroll_depth
for (int k = 0; k < $units; ++k) {
const f32 weight = $weight;
#pragma unroll
for (int r = 0; r < $rows; ++r) sum[r] = fma(left[r * $columns + j / $units * $units + k], weight, sum[r]);
}
#pragma unroll
for (int r = 0; r < $rows; ++r) products[r * $columns + j] = sum[r];
}
}
BARRIER;
)";

class RecurrenceWriter : ir::RecurrenceDims {
 public:
  RecurrenceWriter(const compiler::Kernel& kernel, const TaskContext& context)
      : RecurrenceDims(*kernel.node),
        kernel_(kernel),
        context_(context),
        columns_(gates() * units),
        rows_(std::clamp<std::int64_t>(
            std::min(batch / kFewestBlocks, std::int64_t{2} * kBlockThreads / units), 1, 4)),
        own_units_(ceil_div(rows_ * units, kBlockThreads)),
        own_columns_(ceil_div(columns_, kBlockThreads)) {}

  Task task() const {
    Task task{.code = start() + (is_backward ? backward() : forward()),
              .blocks = ceil_div(batch, rows_),
              .depth = steps * units * 8,
              .shared_bytes = 2 * rows_ * columns_ * 4};
    context_.declare(task, kernel_.inputs, kernel_.outputs);
    return task;
  }

 private:
  std::string input(int place) const { return context_.pointer(kernel_.inputs[place]); }
  std::string result(int place) const { return context_.pointer(kernel_.outputs[place]); }
  bool holds_weights() const { return own_columns_ * units <= kWeightsInRegisters; }

  /// The thread's unit in an array of [steps, batch, units].
  std::string state_at(const std::string& array, const std::string& step) const {
    return text(array, "[((", step, ") * ", batch, " + row) * ", units, " + u]");
  }
  std::string sum_at(const std::string& array, int i) const {
    return text(array, "[((step * ", batch, " + row) * ", sums(), " + ", i, ") * ", units, " + u]");
  }
  std::string on_chip(const char* array, int gate) const {
    return text(array, "[r * ", columns_, " + ", gate * units, " + u]");
  }
  std::string dropped(int gate) const {
    return has_dropout
               ? text(" * ", input(dropout_place()), "[row * ", columns_, " + ", gate * units, " + u]")
               : "";
  }
  std::string is_present() const {
    return has_mask ? text(input(mask_place()), "[step * ", batch, " + row] != 0") : "true";
  }

  static std::string each(int count, const auto& statement) {
    std::string code;
    for (int i = 0; i < count; ++i) code += statement(i);
    return code;
  }

  /// `body` for each of the thread's units `n`: unit `u` of `row`, which is the block's row `r`.
  std::string each_unit(const std::string& body) const {
    return text("#pragma unroll\nfor (int n = 0; n < ", own_units_,
                "; ++n) {\nconst int r = (t + n * 256) / ", units, ", u = (t + n * 256) % ", units,
                ";\nconst idx row = block * ", rows_, " + r;\nif (r < ", rows_, " && row < ", batch, ") {\n",
                body, "}\n}\n");
  }

  std::string start() const {
    std::string code =
        text("LOCAL f32* const left = (LOCAL f32*)shared;\nLOCAL f32* const products = left + ",
             rows_ * columns_, ";\nf32 state[2][", own_units_, "] = {{0}};\n");
    // Rows beyond the batch are multiplied too.
    code += text("for (int i = t; i < ", rows_ * columns_, "; i += 256) left[i] = 0;\nBARRIER;\n");
    if (!holds_weights()) return code;
    return code + text("f32 held[", own_columns_ * units, "];\n#pragma unroll\nfor (int i = 0; i < ",
                       own_columns_ * units, "; ++i) held[i] = ", input(kWeights), "[i % ", units, " * ",
                       columns_, " + (t + i / ", units, " * 256) % ", columns_, "];\n");
  }

  std::string multiply() const {
    return expand(kMultiply,
                  {{"own_columns", own_columns_},
                   {"columns", columns_},
                   {"rows", rows_},
                   {"units", units},
                   {"unroll_columns", holds_weights() ? own_columns_ : 1},
                   {"unroll_depth", holds_weights() ? units : 8},
                   {"weight", holds_weights() ? text("held[n * ", units, " + k]")
                                              : text(input(kWeights), "[k * ", columns_, " + j]")}});
  }

  std::string forward() const {
    std::string step;
    const V none{&step, "0"};
    CellSums totals;
    for (int i = 0; i < sums(); ++i) {
      totals.of[i] = none.then("given[n][", i, "]", i < gates() ? " + " + on_chip("products", i) : "");
      step += text(sum_at(result(states()), i), " = ", totals.of[i].name, ";\n");
    }
    const CellState before{none.then("state[0][n]"), none.then("state[1][n]")};
    const CellState after =
        ir::visit_cell(cell, [&]<Cell kCell>() { return cell_forward<kCell>(functions, totals, before); });
    step += text("if (", is_present(), ") state[0][n] = ", after.output.name,
                 ", state[1][n] = ", after.memory.name, ";\n");
    step += each(states(),
                 [&](int i) { return text(state_at(result(i), "step + 1"), " = state[", i, "][n];\n"); });

    // The inputs are asked for before the product, which hides their latency.
    return text(
        each_unit(each(states(),
                       [&](int i) {
                         return text(state_at(result(i), "0"), " = state[", i,
                                     "][n] = ", state_at(input(kState + i), "0"), ";\n");
                       })),
        "#pragma unroll 1\nfor (idx step = 0; step < ", steps, "; ++step) {\nf32 given[", own_units_,
        "][4];\n",
        each_unit(each(sums(),
                       [&](int i) { return text("given[n][", i, "] = ", sum_at(input(kSums), i), ";\n"); }) +
                  each(gates(),
                       [&](int i) { return text(on_chip("left", i), " = state[0][n]", dropped(i), ";\n"); })),
        multiply(), each_unit(step), "}\n");
  }

  /// `state` holds the gradient.
  std::string backward() const {
    const auto add_given = [&](const std::string& step) {
      return each(state_gradients, [&](int i) {
        return text("state[", i, "][n] += ", state_at(input(gradient_place() + i), step), ";\n");
      });
    };
    std::string step = add_given("step + 1");
    const V none{&step, "0"};
    CellSums totals;
    for (int i = 0; i < sums(); ++i) totals.of[i] = none.then(sum_at(input(kSums), i));
    const CellState before{none.then(state_at(input(kState), "step")),
                           none.then(state_at(input(kState + states() - 1), "step"))};
    const V memory_after = cell == Cell::Lstm ? none.then(state_at(input(kState + 1), "step + 1")) : none;
    const CellState g{none.then("state[0][n]"), none.then("state[1][n]")};
    const CellGradient found = ir::visit_cell(
        cell, [&]<Cell kCell>() { return cell_backward<kCell>(functions, totals, before, memory_after, g); });
    step += text("const bool is_present = ", is_present(),
                 ";\nif (is_present) state[0][n] = ", found.before.output.name,
                 ", state[1][n] = ", found.before.memory.name, ";\n");
    step += each(sums(), [&](int i) {
      return text(sum_at(result(states()), i), " = ", i < gates() ? on_chip("left", i) + " = " : "",
                  "is_present ? ", found.sums.of[i].name, " : 0;\n");
    });
    return text("#pragma unroll 1\nfor (idx step = ", steps - 1, "; step >= 0; --step) {\n", each_unit(step),
                multiply(),
                each_unit(each(gates(),
                               [&](int i) {
                                 return text("state[0][n] += ", on_chip("products", i), dropped(i), ";\n");
                               })),
                "}\n", each_unit(add_given("0") + each(states(), [&](int i) {
                                   return text(state_at(result(i), "0"), " = state[", i, "][n];\n");
                                 })));
  }

  const compiler::Kernel& kernel_;
  const TaskContext& context_;
  std::int64_t columns_, rows_, own_units_, own_columns_;
};

}  // namespace

bool has_recurrence_kernel(const ir::RecurrenceDims& dims) { return dims.units <= kMostUnits; }

Task recurrence_task(const compiler::Kernel& kernel, const TaskContext& context) {
  return RecurrenceWriter(kernel, context).task();
}

}  // namespace stoker::gpu
