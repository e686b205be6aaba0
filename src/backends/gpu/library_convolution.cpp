// Hands large convolutions to the vendor's library.
#include "backends/gpu/library_task.h"
#include "graph/composites/convolution.h"

namespace stoker::gpu {
namespace {

using ir::Op;

constexpr std::size_t kMostConvolutionScratch = 256 << 20;

/// As the library takes it, if it does.
std::optional<LibraryConvolution> describe_convolution(const ir::Node& node, const ir::Specs& inputs) {
  auto [axes, groups, size] = ir::ConvAttributes::of(node);
  auto [input, kernel, output] = ir::ConvShapes::of(node, inputs);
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

/// Whether all that is wanted of the kernel's sums is their rounding to `dtype`.
bool only_rounds_to(const compiler::Kernel& kernel, DType dtype) {
  if (!kernel.program) return false;
  const auto is_sum = [&](int id) { return kernel.program->code[id].op == Op::Result; };
  return std::ranges::none_of(kernel.program->outputs, is_sum,
                              &compiler::ElementProgram::Output::instruction) &&
         std::ranges::all_of(kernel.program->code, [&](const compiler::Instruction& step) {
           return step.op == Op::Parameter || std::ranges::none_of(step.operands, is_sum) ||
                  (step.op == Op::Cast && step.dtype == dtype);
         });
}

/// The stored element that comes to position `i` when a matrix of `columns` is transposed.
std::string transposed_element(const Storage& matrix, DType dtype, std::int64_t size, std::int64_t columns) {
  return text(pointer_to(matrix, stored_type(dtype)), "[",
              strided_offset({{columns, size / columns}, {1, columns}}, "i"), "]");
}

}  // namespace

bool has_library_convolution(const ir::Node& node, const ir::Specs& inputs, Backend& backend) {
  const DType dtype = inputs[0].dtype;
  const bool is_narrow = dtype == DType::BFloat16 || dtype == DType::Float16;
  if (inputs[1].dtype != dtype ||
      (is_narrow ? !backend.driver().has_tensor_cores() : dtype != DType::Float32))
    return false;
  std::optional<LibraryConvolution> convolution = describe_convolution(node, inputs);
  if (!convolution) return false;
  const auto [filters, height, width, channels] = convolution->kernel;
  const auto [batch, rows, columns, unused] = convolution->output;
  const bool is_large =
      std::min(filters, channels) >= 16 &&
      1.0 * batch * rows * columns * filters * height * width * channels >= kLeastLibraryWork;
  // A claim does not know whether its plan will take the operands' precision or TF32. A trial admits only
  // its own.
  int served = 0;
  for (const bool tf32 : {false, true}) {
    convolution->dtype = tf32 ? DType::Float32 : dtype;
    convolution->allows_tf32 = tf32;
    if (backend.trials().admits({FastPath::Kind::LibraryConvolution, convolution->dtype, tf32}, is_large) &&
        backend.driver().plan(*convolution, most_scratch(backend, kMostConvolutionScratch)))
      ++served;
  }
  return served == (Trials::are_running() ? 1 : 2);
}

std::vector<Task> library_convolution_tasks(const compiler::Kernel& kernel, TaskContext& context) {
  // From 16-bit operands the library gives only 16-bit results. Where more is wanted, as for a sum across
  // devices, they go as TF32, which holds them exactly.
  const DType given = kernel.inputs[0].spec.dtype;
  const DType dtype = only_rounds_to(kernel, given) ? given : DType::Float32;
  LibraryConvolution convolution = describe_convolution(*kernel.node, kernel.input_specs()).value();
  convolution.dtype = dtype;
  convolution.allows_tf32 = dtype == DType::Float32 && (given != dtype || context.allows_tf32());
  // The limit may have fallen since the claim, and the pool then has the last word.
  Driver& driver = context.backend().driver();
  std::shared_ptr<LibraryCall> call =
      driver.plan(convolution, most_scratch(context.backend(), kMostConvolutionScratch));
  if (!call) call = driver.plan(convolution, kMostConvolutionScratch);
  if (!call)
    throw Error("cuDNN has no algorithm for a convolution that it had accepted. Please report this.");

  // An array goes through the workspace to change its layout or dtype, to start on 16 bytes, or to meet an
  // epilogue.
  const std::size_t weights = kernel.node->op == Op::ConvKernelGradient ? 2 : 1;
  const std::array sizes{kernel.inputs[0].spec.size(), kernel.inputs[1].spec.size(),
                         kernel.node->spec.size()};
  const std::array own{context.place_of(kernel.inputs[0]), context.place_of(kernel.inputs[1]),
                       kernel.program ? Storage{} : context.place_of(kernel.outputs[0])};
  std::vector<std::int64_t> copied_bytes;
  for (std::size_t i = 0; i < 3; ++i) {
    const bool is_copied =
        i == weights || given != dtype || own[i].offset % 16 != 0 || (i == 2 && kernel.program);
    copied_bytes.push_back(is_copied ? sizes[i] * static_cast<std::int64_t>(size_of(dtype)) : 0);
  }
  std::vector<Storage> arrays = context.borrow_workspaces(joined(copied_bytes, {call->scratch_bytes()}));
  const Storage scratch = arrays[3];
  arrays.resize(3);
  const std::int64_t filters = convolution.kernel[0];
  std::vector<Task> tasks;
  for (std::size_t i = 0; i < 3; ++i) {
    if (copied_bytes[i] == 0) arrays[i] = own[i];
    if (copied_bytes[i] == 0 || i == 2) continue;
    const std::string element = transposed_element(own[i], given, sizes[i], i == weights ? filters : 1);
    tasks.emplace_back(Task{.reads = {own[i]}, .writes = {arrays[i]}})
        .cover(sizes[i], text(pointer_to(arrays[i], stored_type(dtype)),
                              "[i] = ", given == dtype ? element : decode(given, element), ";\n"));
  }
  tasks.push_back(call_task(call, arrays, scratch));
  if (copied_bytes[2] == 0) return tasks;
  Task& last = tasks.emplace_back(Task{.depth = 16, .reads = {arrays[2]}});
  const std::string sum =
      transposed_element(arrays[2], dtype, sizes[2], weights == 2 ? sizes[2] / filters : 1);
  last.cover(sizes[2], text("const f32 product = ", decode(dtype, sum), ";\n",
                            delivery_statements(kernel, context, last)));
  return tasks;
}

}  // namespace stoker::gpu
