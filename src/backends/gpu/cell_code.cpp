#include "backends/gpu/cell_code.h"

namespace stoker::gpu {
namespace {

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

std::string each(int count, const auto& statement) {
  std::string code;
  for (int i = 0; i < count; ++i) code += statement(i);
  return code;
}

}  // namespace

CellCode::CellCode(const compiler::Kernel& kernel, const TaskContext& context, std::int64_t row_pitch,
                   std::int64_t gate_pitch)
    : RecurrenceDims(*kernel.node),
      kernel_(kernel),
      context_(context),
      row_pitch_(row_pitch),
      gate_pitch_(gate_pitch) {}

std::string CellCode::begin_history() const {
  return each(states(), [&](int i) {
    return text(state_at(result(i), "0"), " = state[", i, "][n] = ", state_at(input(kState + i), "0"), ";\n");
  });
}

std::string CellCode::fetch_inputs() const {
  return each(sums(), [&](int i) { return text("given[n][", i, "] = ", sum_at(input(kSums), i), ";\n"); });
}

std::string CellCode::offer_output() const {
  return each(gates(), [&](int i) { return text(gate_at("left", i), " = state[0][n]", dropped(i), ";\n"); });
}

std::string CellCode::advance() const {
  std::string code;
  const V none{&code, "0"};
  CellSums totals;
  for (int i = 0; i < sums(); ++i) {
    totals.of[i] = none.then("given[n][", i, "]", i < gates() ? " + " + gate_at("products", i) : "");
    code += text(sum_at(result(states()), i), " = ", totals.of[i].name, ";\n");
  }
  const CellState before{none.then("state[0][n]"), none.then("state[1][n]")};
  const CellState after =
      ir::visit_cell(cell, [&]<Cell kCell>() { return cell_forward<kCell>(functions, totals, before); });
  return text(code, "if (", is_present(), ") state[0][n] = ", after.output.name,
              ", state[1][n] = ", after.memory.name, ";\n", each(states(), [&](int i) {
                return text(state_at(result(i), "step + 1"), " = state[", i, "][n];\n");
              }));
}

std::string CellCode::retreat() const {
  std::string code = add_given_gradient("step + 1");
  const V none{&code, "0"};
  CellSums totals;
  for (int i = 0; i < sums(); ++i) totals.of[i] = none.then(sum_at(input(kSums), i));
  const CellState before{none.then(state_at(input(kState), "step")),
                         none.then(state_at(input(kState + states() - 1), "step"))};
  const V memory_after = cell == Cell::Lstm ? none.then(state_at(input(kState + 1), "step + 1")) : none;
  const CellState g{none.then("state[0][n]"), none.then("state[1][n]")};
  const CellGradient found = ir::visit_cell(
      cell, [&]<Cell kCell>() { return cell_backward<kCell>(functions, totals, before, memory_after, g); });
  return text(code, "const bool is_present = ", is_present(),
              ";\nif (is_present) state[0][n] = ", found.before.output.name,
              ", state[1][n] = ", found.before.memory.name, ";\n", each(sums(), [&](int i) {
                return text(sum_at(result(states()), i), " = ", i < gates() ? gate_at("left", i) + " = " : "",
                            "is_present ? ", found.sums.of[i].name, " : 0;\n");
              }));
}

std::string CellCode::add_products() const {
  return each(gates(),
              [&](int i) { return text("state[0][n] += ", gate_at("products", i), dropped(i), ";\n"); });
}

std::string CellCode::finish_gradient() const { return add_given_gradient("0") + store_gradient(); }

std::string CellCode::load_state() const {
  return each(states(), [&](int i) {
    return text("state[", i, "][n] = ", state_at(result(i), is_backward ? "0" : "step"), ";\n");
  });
}

std::string CellCode::store_gradient() const {
  return each(states(), [&](int i) { return text(state_at(result(i), "0"), " = state[", i, "][n];\n"); });
}

std::string CellCode::state_at(const std::string& array, const std::string& step) const {
  return text(array, "[((", step, ") * ", batch, " + row) * ", units, " + u]");
}

std::string CellCode::sum_at(const std::string& array, int i) const {
  return text(array, "[((step * ", batch, " + row) * ", sums(), " + ", i, ") * ", units, " + u]");
}

std::string CellCode::gate_at(const char* array, int gate) const {
  return text(array, "[r * ", row_pitch_, " + ", gate * gate_pitch_, " + u]");
}

std::string CellCode::dropped(int gate) const {
  if (!has_dropout) return {};
  return text(" * ", input(dropout_place()), "[row * ", gates() * units, " + ", gate * units, " + u]");
}

std::string CellCode::is_present() const {
  return has_mask ? text(input(mask_place()), "[step * ", batch, " + row] != 0") : "true";
}

std::string CellCode::add_given_gradient(const std::string& step) const {
  return each(state_gradients, [&](int i) {
    return text("state[", i, "][n] += ", state_at(input(gradient_place() + i), step), ";\n");
  });
}

}  // namespace stoker::gpu
