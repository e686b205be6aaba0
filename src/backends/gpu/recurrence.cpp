// A recurrence as one kernel each way. A block takes a few rows of the batch through every step, and
// waits for no other.
//
// A step has two phases, with a barrier after each. In one, a thread owns some units, whose state it keeps
// in registers. In the other it owns columns of the weights, which it keeps there too when they fit.
#include <algorithm>

#include "backends/gpu/backend.h"
#include "backends/gpu/cell_code.h"

namespace stoker::gpu {
namespace {

constexpr std::int64_t kMostUnits = 768;          // the products of a row must fit in shared memory
constexpr std::int64_t kWeightsInRegisters = 64;  // for each thread
constexpr std::int64_t kFewestBlocks = 128;       // a block takes more rows only once a card is full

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
        columns_(gates() * units),
        rows_(std::clamp<std::int64_t>(
            std::min(batch / kFewestBlocks, std::int64_t{2} * kBlockThreads / units), 1, 4)),
        own_units_(ceil_div(rows_ * units, kBlockThreads)),
        own_columns_(ceil_div(columns_, kBlockThreads)),
        cell_(kernel, context, columns_, units) {}

  Task task() const {
    return {.code = start() + (is_backward ? backward() : forward()),
            .blocks = ceil_div(batch, rows_),
            .depth = steps * units * 8,
            .shared_bytes = 2 * rows_ * columns_ * 4};
  }

 private:
  bool holds_weights() const { return own_columns_ * units <= kWeightsInRegisters; }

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
                       own_columns_ * units, "; ++i) held[i] = ", cell_.input(kWeights), "[i % ", units,
                       " * ", columns_, " + (t + i / ", units, " * 256) % ", columns_, "];\n");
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
                                              : text(cell_.input(kWeights), "[k * ", columns_, " + j]")}});
  }

  /// The inputs are asked for before the product, which hides their latency.
  std::string forward() const {
    return text(each_unit(cell_.begin_history()), "#pragma unroll 1\nfor (idx step = 0; step < ", steps,
                "; ++step) {\nf32 given[", own_units_, "][4];\n",
                each_unit(cell_.fetch_inputs() + cell_.offer_output()), multiply(),
                each_unit(cell_.advance()), "}\n");
  }

  std::string backward() const {
    return text("#pragma unroll 1\nfor (idx step = ", steps - 1, "; step >= 0; --step) {\n",
                each_unit(cell_.retreat()), multiply(), each_unit(cell_.add_products()), "}\n",
                each_unit(cell_.finish_gradient()));
  }

  std::int64_t columns_, rows_, own_units_, own_columns_;
  CellCode cell_;
};

/// Each block reads all the weights at every step, at some 100 GB/s. That should not take longer than two
/// launches do, and OpenCL has no graphs to make those cheap.
bool suits_one_kernel(const ir::RecurrenceDims& dims, Dialect dialect) {
  const std::int64_t weights = dims.gates() * dims.units * dims.units;
  const std::int64_t waves = ceil_div(dims.batch, 4 * kFewestBlocks);
  return dims.units <= kMostUnits && weights * waves < (dialect == Dialect::Cuda ? 3 << 16 : 3 << 18);
}

}  // namespace

std::vector<Task> recurrence_tasks(const compiler::Kernel& kernel, TaskContext& context) {
  if (!suits_one_kernel(ir::RecurrenceDims(*kernel.node), context.backend().driver().dialect()))
    return wide_recurrence_tasks(kernel, context);
  Task task = RecurrenceWriter(kernel, context).task();
  context.declare(task, kernel.inputs, kernel.outputs);
  return {task};
}

}  // namespace stoker::gpu
