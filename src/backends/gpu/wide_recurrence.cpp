// A recurrence whose weights are too many for one block to read at every step. Each step is a product across
// the whole card and one kernel for the cells, as in cuDNN's standard algorithm. Unlike that, it takes masks,
// recurrent dropout and any activation.
#include "backends/gpu/cell_code.h"
#include "backends/gpu/product.h"

namespace stoker::gpu {
namespace {

class WideRecurrence : ir::RecurrenceDims {
 public:
  WideRecurrence(const compiler::Kernel& kernel, const TaskContext& context)
      : RecurrenceDims(*kernel.node),
        kernel_(kernel),
        context_(context),
        cell_(kernel, context, units, batch * units),
        left_(keep(gates())),
        products_(keep(gates())),
        steps_(keep(1)) {}

  std::vector<Task> forward(std::vector<Task> product) const {
    const Task step =
        over_units(text("const idx step = steps[i]++;\nf32 given[1][4];\n", cell_.fetch_inputs(),
                        cell_.load_state(), cell_.advance(), cell_.offer_output()));
    return {over_units("steps[i] = 0;\n" + cell_.begin_history() + cell_.offer_output()),
            repeated_task(joined(std::move(product), {step}), steps, context_.backend())};
  }

  std::vector<Task> backward(const std::vector<Task>& product) const {
    const std::string resume =
        text("if (steps[i] < ", steps, ") {\n", cell_.load_state(), cell_.add_products(), "}\n");
    const Task step =
        over_units(resume + "const idx step = --steps[i];\n" + cell_.retreat() + cell_.store_gradient());
    return {over_units(text("steps[i] = ", steps, ";\n")),
            repeated_task(joined(std::vector{step}, product), steps, context_.backend()),
            over_units(resume + cell_.finish_gradient())};
  }

  /// One matrix for each gate, so that recurrent dropout can give each its own operand.
  std::vector<Task> product() const {
    const compiler::View& weights = kernel_.inputs[kWeights];
    const compiler::Plan plan{.storages = {left_, context_.storage_of(weights), products_},
                              .allows_tf32 = context_.allows_tf32()};
    const ArraySpec all{DType::Float32, {gates(), batch, units}};
    const ArraySpec each_gate{DType::Float32, {gates(), units, units}};
    const View states{0, all, row_major_strides(all.shape)};
    const View squares{1, each_gate, {units, gates() * units, 1}, weights.offset};
    const View products{2, all, states.strides};
    const compiler::Kernel kernel{.node = ir::Node{.op = ir::Op::Matmul, .spec = all},
                                  .inputs = {states, squares},
                                  .outputs = {products}};
    TaskContext inner(plan, context_, kept_bytes_);
    Product product(kernel);
    product.has_own_launch = true;
    return product_tasks(product, inner);
  }

 private:
  /// Room for so many words for each unit.
  Storage keep(std::int64_t words) { return context_.keep_workspace(words * batch * units * 4, kept_bytes_); }

  /// Each unit counts the steps for itself, so that no launch is needed to advance a shared counter.
  Task over_units(const std::string& body) const {
    Task task{.depth = 64, .reach = gates() * batch * units, .reads = {products_}, .writes = {left_, steps_}};
    task.cover(batch * units, text("GLOBAL f32* const left = ", pointer_to(left_, "f32"),
                                   ";\nGLOBAL const f32* const products = ", pointer_to(products_, "f32"),
                                   ";\nGLOBAL i32* const steps = ", pointer_to(steps_, "i32"),
                                   ";\nconst idx row = i / ", units, ", r = row, u = i % ", units,
                                   ";\nconst int n = 0;\nf32 state[2][1] = {{0}};\n", body));
    context_.declare(task, kernel_.inputs, kernel_.outputs);
    return task;
  }

  const compiler::Kernel& kernel_;
  const TaskContext& context_;
  CellCode cell_;
  std::int64_t kept_bytes_ = 0;
  Storage left_, products_, steps_;
};

}  // namespace

std::vector<Task> wide_recurrence_tasks(const compiler::Kernel& kernel, const TaskContext& context) {
  const WideRecurrence recurrence(kernel, context);
  return kernel.node->op == ir::Op::Recurrence ? recurrence.forward(recurrence.product())
                                               : recurrence.backward(recurrence.product());
}

}  // namespace stoker::gpu
