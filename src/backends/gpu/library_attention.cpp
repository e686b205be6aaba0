// Hands large attention on 16-bit floats to the vendor's library. It has no gradient for float32, cannot draw
// our dropout, and makes NaN of a query whose keys are all masked, so our own kernels keep those.
#include "backends/gpu/attention.h"
#include "backends/gpu/library_task.h"

namespace stoker::gpu {
namespace {

constexpr std::size_t kMostAttentionScratch = 1 << 30;

/// A deterministic gradient stores all its scores, so a batch goes in as few equal parts as memory allows.
std::shared_ptr<LibraryCall> plan_in_parts(LibraryAttention& attention, Backend& backend) {
  const std::int64_t most = most_scratch(backend, kMostAttentionScratch);
  const std::int64_t batch = attention.batch;
  const std::int64_t row_bytes =
      2 * attention.heads * round_up(attention.queries, 128) * round_up(attention.keys, 128);
  for (; attention.batch > 0; --attention.batch) {
    if (batch % attention.batch == 0 && (!attention.is_backward || attention.batch * row_bytes < most))
      return backend.plan(attention, most);
  }
  return nullptr;
}

Task conversion_task(const Storage& to, DType to_dtype, const Storage& from, DType from_dtype) {
  const std::string element = decode(from_dtype, text(pointer_to(from, stored_type(from_dtype)), "[i]"));
  Task task{.reads = {from}, .writes = {to}};
  task.cover(from.bytes / static_cast<std::int64_t>(size_of(from_dtype)),
             text(pointer_to(to, stored_type(to_dtype)), "[i] = ", encode(to_dtype, element), ";\n"));
  return task;
}

}  // namespace

std::vector<Task> library_attention_tasks(const compiler::Kernel& kernel, TaskContext& context) {
  const ir::AttentionDims dims(*kernel.node, kernel.input_specs());
  const DType dtype = kernel.inputs[0].spec.dtype;
  const bool is_backward = kernel.node->op == ir::Op::AttentionGradient;
  Backend& backend = context.backend();
  if ((dtype != DType::BFloat16 && dtype != DType::Float16) || dims.has_bias || dims.dropout > 0 ||
      dims.width % 8 != 0 || dims.value_width % 8 != 0 || !backend.driver().has_tensor_cores() ||
      !backend.trials().admits({FastPath::Kind::LibraryAttention, dtype}, is_large_attention(dims)))
    return {};
  LibraryAttention attention{is_backward, dims.batch,       dims.heads, dims.queries, dims.keys,
                             dims.width,  dims.value_width, dtype,      dims.scale,   dims.is_causal};
  // The gradient needs each row's statistics, which only the library's own forward pass gives.
  const std::shared_ptr<LibraryCall> backward = is_backward ? plan_in_parts(attention, backend) : nullptr;
  if (is_backward && !backward) return {};
  attention.is_backward = false;
  const std::shared_ptr<LibraryCall> forward = plan_in_parts(attention, backend);
  if (!forward) return {};

  // In the library's order. An array goes through the workspace to change its dtype, or to start on 16 bytes.
  std::vector<View> views{kernel.inputs[0], kernel.inputs[1], kernel.inputs[2]};
  if (is_backward) views.push_back(kernel.inputs[4]);
  const std::size_t inputs = views.size();
  views = joined(std::move(views), kernel.outputs);
  const std::int64_t rows = attention.batch * dims.heads * dims.queries;
  std::vector<std::int64_t> sizes;
  for (const View& view : views)
    sizes.push_back(view.spec.dtype != dtype || context.place_of(view).offset % 16 != 0 ? view.spec.size() * 2
                                                                                        : 0);
  const std::int64_t scratch_bytes =
      std::max(forward->scratch_bytes(), is_backward ? backward->scratch_bytes() : 0);
  std::vector<Storage> arrays = context.borrow_workspaces(
      joined(sizes, {is_backward ? rows * dims.value_width * 2 : 0, rows * 4, rows * 4, scratch_bytes}));
  const auto [result, statistics, row_products, scratch] =
      std::array{arrays.end()[-4], arrays.end()[-3], arrays.end()[-2], arrays.back()};

  std::vector<Task> tasks;
  for (std::size_t i = 0; i < inputs; ++i) {
    if (sizes[i] == 0)
      arrays[i] = context.place_of(views[i]);
    else
      tasks.push_back(conversion_task(arrays[i], dtype, context.place_of(views[i]), views[i].spec.dtype));
  }
  const std::int64_t parts = dims.batch / attention.batch;
  for (std::int64_t n = 0; n < parts; ++n) {
    const auto part = [&](std::size_t i) {
      return Storage{arrays[i].binding, arrays[i].offset + n * (arrays[i].bytes / parts),
                     arrays[i].bytes / parts};
    };
    const std::vector common{part(0), part(1), part(2), is_backward ? result : part(3), statistics};
    tasks.push_back(call_task(forward, common, scratch));
    if (is_backward)
      tasks.push_back(
          call_task(backward, joined(common, {part(3), row_products, part(4), part(5), part(6)}), scratch));
  }
  for (std::size_t i = inputs; i < views.size(); ++i)
    tasks.push_back(conversion_task(context.place_of(views[i]), views[i].spec.dtype, arrays[i], dtype));
  return tasks;
}

}  // namespace stoker::gpu
