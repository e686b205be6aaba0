// Hands large products and convolutions to the vendor's libraries.
#include <algorithm>
#include <numeric>

#include "backends/gpu/backend.h"
#include "backends/gpu/product.h"
#include "graph/composites/convolution.h"

namespace stoker::gpu {
namespace {

using ir::Op;

/// Multiply-adds. Less does not repay a launch of its own, and a separate pass for the epilogue.
constexpr double kLeastLibraryWork = 1 << 27;

/// A workspace comes from the device's pool, and counts towards its limit.
std::int64_t most_scratch(Backend& backend, std::size_t bytes) {
  return static_cast<std::int64_t>(std::min(bytes, backend.memory().stats().limit / 16));
}

Task call_task(std::shared_ptr<LibraryCall> call, std::vector<Storage> arrays, const Storage& scratch) {
  Trials::note_use();
  return {.on_host = [call = std::move(call), arrays = std::move(arrays), scratch](Bindings bindings) {
    std::vector<DevicePointer> places;
    for (const Storage& array : arrays) places.push_back(locate(array, bindings));
    call->queue(places, locate(scratch, bindings));
  }};
}

/// Matrices as a BLAS takes them, if it can: with one contiguous axis, and evenly spaced.
std::optional<LibraryProduct::Operand> library_operand(const compiler::StridedAxes& batch, const Shape& shape,
                                                       const Strides& strides, const Storage& place,
                                                       DType dtype) {
  const bool is_transposed = strides[1] != 1;
  const std::int64_t leading = strides[is_transposed ? 1 : 0];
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

/// As the library takes it, if it does.
std::optional<LibraryConvolution> describe_convolution(const ir::Node& node, const ir::Specs& inputs) {
  auto [axes, groups, size] = ir::ConvAttributes::of(node);
  Shape input = node.op == Op::ConvInputGradient ? node.spec.shape : inputs[0].shape;
  Shape kernel = node.op == Op::ConvKernelGradient ? node.spec.shape : inputs[1].shape;
  Shape output =
      node.op == Op::Conv ? node.spec.shape : inputs[node.op == Op::ConvInputGradient ? 0 : 1].shape;
  if (axes.size() == 1) {
    axes.emplace(axes.begin());
    input = with_new_axis(input, 1), kernel = with_new_axis(kernel, 0), output = with_new_axis(output, 1);
  }
  const auto [fewest, most] =
      std::minmax({element_count(input), element_count(kernel), element_count(output)});
  if (axes.size() != 2 || groups != 1 || fewest == 0 || most > std::numeric_limits<int>::max())
    return std::nullopt;
  LibraryConvolution convolution{node.op};
  for (int i = 0; i < 2; ++i) {
    const std::int64_t room = input[i + 1] + 2 * axes[i].before - axes[i].span(1, kernel[i]);
    if (axes[i].before < 0 || room < 0 || room / axes[i].stride + 1 != output[i + 1]) return std::nullopt;
    convolution.padding[i] = static_cast<int>(axes[i].before);
    convolution.strides[i] = static_cast<int>(axes[i].stride);
    convolution.dilations[i] = static_cast<int>(axes[i].dilation);
  }
  std::ranges::copy(input, convolution.input.begin());
  std::ranges::copy(picked(kernel, {3, 0, 1, 2}), convolution.kernel.begin());
  std::ranges::copy(output, convolution.output.begin());
  return convolution;
}

constexpr std::size_t kMostConvolutionScratch = 256 << 20;

Task transposing_task(const Storage& to, const Storage& from, std::int64_t from_columns) {
  const std::int64_t size = from.bytes / 4;
  Task task{.reads = {from}, .writes = {to}};
  task.cover(size,
             expand("$to[i] = $from[i % $rows * $columns + i / $rows];\n", {{"to", pointer_to(to, "f32")},
                                                                            {"from", pointer_to(from, "f32")},
                                                                            {"rows", size / from_columns},
                                                                            {"columns", from_columns}}));
  return task;
}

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
    return backend.trials().admits({kind, dtype, p.takes_tf32(context)}, is_large);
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

bool has_library_convolution(const ir::Node& node, const ir::Specs& inputs, Backend& backend) {
  std::optional<LibraryConvolution> convolution = describe_convolution(node, inputs);
  if (!convolution) return false;
  const auto [filters, height, width, channels] = convolution->kernel;
  const auto [batch, rows, columns, unused] = convolution->output;
  const bool is_large =
      std::min(filters, channels) >= 16 &&
      1.0 * batch * rows * columns * filters * height * width * channels >= kLeastLibraryWork;
  // A claim does not know the precision that its plan will have. A trial admits only its own.
  int served = 0;
  for (const bool tf32 : {false, true}) {
    convolution->allows_tf32 = tf32;
    if (backend.trials().admits({FastPath::Kind::LibraryConvolution, DType::Float32, tf32}, is_large) &&
        backend.driver().plan(*convolution, most_scratch(backend, kMostConvolutionScratch)))
      ++served;
  }
  return served == (Trials::are_running() ? 1 : 2);
}

std::vector<Task> library_convolution_tasks(const compiler::Kernel& kernel, TaskContext& context) {
  const Op op = kernel.node->op;
  LibraryConvolution convolution = describe_convolution(*kernel.node, kernel.input_specs()).value();
  convolution.allows_tf32 = context.allows_tf32();
  // The limit may have fallen since the claim, and the pool then has the last word.
  Driver& driver = context.backend().driver();
  std::shared_ptr<LibraryCall> call =
      driver.plan(convolution, most_scratch(context.backend(), kMostConvolutionScratch));
  if (!call) call = driver.plan(convolution, kMostConvolutionScratch);
  if (!call)
    throw Error("cuDNN has no algorithm for a convolution that it had accepted. Please report this.");

  // The weights change their layout, and an image that starts off 16 bytes is copied.
  const std::vector given{context.place_of(kernel.inputs[0]), context.place_of(kernel.inputs[1]),
                          context.place_of(kernel.outputs[0])};
  const std::size_t weights = op == Op::ConvKernelGradient ? 2 : 1;
  std::vector<std::int64_t> sizes;
  for (std::size_t i = 0; i < 3; ++i)
    sizes.push_back(i == weights || given[i].offset % 16 != 0 ? given[i].bytes : 0);
  std::vector<Storage> arrays = context.borrow_workspaces(joined(sizes, {call->scratch_bytes()}));
  const Storage scratch = arrays[3];
  arrays.resize(3);
  const std::int64_t filters = convolution.kernel[0];
  std::vector<Task> tasks;
  for (std::size_t i = 0; i < 3; ++i) {
    if (sizes[i] == 0) arrays[i] = given[i];
    if (sizes[i] > 0 && i < 2)
      tasks.push_back(transposing_task(arrays[i], given[i], i == weights ? filters : 1));
  }
  tasks.push_back(call_task(call, arrays, scratch));
  if (sizes[2] > 0)
    tasks.push_back(transposing_task(given[2], arrays[2], weights == 2 ? given[2].bytes / 4 / filters : 1));
  return tasks;
}

}  // namespace stoker::gpu
