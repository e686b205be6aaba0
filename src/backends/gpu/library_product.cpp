// Hands large products to the vendor's library.
#include <algorithm>
#include <numeric>

#include "backends/gpu/library_task.h"
#include "backends/gpu/product.h"

namespace stoker::gpu {
namespace {

using ir::Op;

/// Matrices as a BLAS takes them, if it can: with one contiguous axis, and evenly spaced.
std::optional<LibraryProduct::Operand> library_operand(const compiler::StridedAxes& batch, const Shape& shape,
                                                       const Strides& strides, const Storage& place,
                                                       DType dtype) {
  const bool is_transposed = strides[1] != 1;
  const std::int64_t leading = is_transposed ? strides[1] : shape[0] == 1 ? shape[1] : strides[0];
  if ((is_transposed && strides[0] != 1) || leading < shape[is_transposed ? 0 : 1] ||
      batch.shape.size() > 1 || batch.strides[0] < 0)
    return std::nullopt;
  // Another library's memory is known to start on 16 bytes, and no more.
  const std::int64_t steps = std::gcd(leading, batch.strides[0]) * static_cast<std::int64_t>(size_of(dtype));
  return LibraryProduct::Operand{is_transposed, leading, batch.strides[0],
                                 std::gcd(std::gcd(place.offset, steps), 16)};
}

/// An element program that a library can run as its own epilogue.
struct LibraryEpilogue {
  std::optional<Storage> bias;
  bool has_relu = false;

  static std::optional<LibraryEpilogue> of(const Product& p, const TaskContext& context) {
    const compiler::ElementProgram& program = *p.kernel.program;
    if (program.outputs.size() != 1 || program.outputs[0].padding ||
        context.is_parameter(program.outputs[0].view))
      return std::nullopt;
    LibraryEpilogue epilogue;
    const compiler::Instruction* last = &program.code[program.outputs[0].instruction];
    epilogue.has_relu = last->op == Op::Relu;
    if (epilogue.has_relu) last = &program.code[last->operands[0]];
    if (last->op == Op::Add) {
      const compiler::Instruction* term = &program.code[last->operands[1]];
      last = &program.code[last->operands[0]];
      if (term->op == Op::Result) std::swap(term, last);
      if (term->op != Op::Parameter) return std::nullopt;
      const View& bias = program.inputs[term->operands[0]];
      epilogue.bias = context.place_of(bias);
      if (bias.strides != Strides{0, 1} || bias.spec.shape[1] != p.columns || epilogue.bias->offset % 16 != 0)
        return std::nullopt;
    }
    return last->op == Op::Result ? std::optional(epilogue) : std::nullopt;
  }
};

}  // namespace

std::vector<Task> library_product_tasks(const Product& p, TaskContext& context) {
  constexpr std::size_t kMostScratch = 32 << 20;
  Backend& backend = context.backend();
  const DType dtype = p.b.spec.dtype;
  if (p.dtype != DType::Float32 || !p.a.is_matrix() ||
      (dtype != DType::Float32 && dtype != DType::BFloat16 && dtype != DType::Float16))
    return {};
  std::vector arrays{context.place_of(p.kernel.inputs[0]), context.place_of(p.b), Storage{}};
  const auto a = library_operand(p.a.batch, {p.rows, p.depth}, {p.a.rows.strides[0], p.a.depth.strides[0]},
                                 arrays[0], dtype);
  const auto b = library_operand(p.b_batch, {p.depth, p.columns}, {p.b.strides.end()[-2], p.b.strides.back()},
                                 arrays[1], dtype);
  if (!a || !b) return {};
  const bool is_large = std::min({p.rows, p.columns, p.depth}) >= 64 &&
                        static_cast<double>(p.size()) * static_cast<double>(p.depth) >= kLeastLibraryWork;
  const auto admits = [&](FastPath::Kind kind) {
    return backend.trials().admits({kind, dtype, p.takes_tf32(context)}, is_large || p.has_own_launch);
  };
  const auto plan = [&](const LibraryEpilogue& epilogue) {
    return backend.driver().plan(
        LibraryProduct{p.batches, p.rows, p.columns, p.depth, dtype, *a, *b, p.takes_tf32(context),
                       epilogue.bias.has_value(), epilogue.has_relu},
        most_scratch(backend, kMostScratch));
  };

  const auto epilogue = p.kernel.program ? LibraryEpilogue::of(p, context) : std::nullopt;
  std::shared_ptr<LibraryCall> call;
  if (epilogue && admits(epilogue->has_relu ? FastPath::Kind::LibraryRelu : FastPath::Kind::LibraryProduct))
    call = plan(*epilogue);
  const bool is_whole = call || !p.kernel.program;
  if (call && epilogue->bias) arrays.push_back(*epilogue->bias);
  if (!call && admits(FastPath::Kind::LibraryProduct)) call = plan({});
  if (!call) return {};
  const std::vector<Storage> scratch =
      context.borrow_workspaces({call->scratch_bytes(), is_whole ? 0 : p.bytes()});
  arrays[2] = is_whole ? context.place_of(p.kernel.writes()[0]) : scratch[1];
  std::vector tasks{call_task(call, arrays, scratch[0])};
  if (!is_whole) tasks.push_back(p.finishing_task(scratch[1], 1, context));
  return tasks;
}

}  // namespace stoker::gpu
