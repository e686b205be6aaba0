// Matrix products, with their epilogue fused in. Small ones, and all of integers and float64, have the kernel
// here, which is quick to start.
#include <algorithm>

#include "backends/gpu/helpers.h"
#include "backends/gpu/product.h"

namespace stoker::gpu {
namespace {

// A block of 16 x 16 threads makes a square tile, `$each` x `$each` elements per thread. A thread's
// columns are 16 apart, so that neighbours read distinct banks and store side by side. Slabs are
// loaded along whichever axis is contiguous, and padded by one to spread those stores over the banks.
constexpr std::string_view kTiledProduct = R"(LOCAL $T* const slab_a = (LOCAL $T*)shared;
LOCAL $T* const slab_b = slab_a + $slab * ($tile + 1);
const idx left = block % $tiles_across * $tile, top = block / $tiles_across % $tiles_down * $tile;
const idx layer = block / ($tiles_across * $tiles_down), batch = layer / $parts;
const idx k_first = layer % $parts * $part_depth;
GLOBAL const $Stored* const a = $a + ($a_batch);
GLOBAL const $Stored* const b = $b + ($b_batch);
$T sums[$each * $each];
#pragma unroll
for (int n = 0; n < $each * $each; ++n) sums[n] = 0;
$start_totals
for (idx step = 0; step < $part_depth; step += $slab) {
#pragma unroll
for (int n = 0; n < $slab * $tile; n += 256) {
const int e = n + t, a_k = $a_k, a_row = $a_row, b_k = $b_k, b_column = $b_column;
const idx k = k_first + step;
slab_a[a_k * ($tile + 1) + a_row] = top + a_row < $rows && k + a_k < $depth ? $a_element : 0;
slab_b[b_k * ($tile + 1) + b_column] = left + b_column < $columns && k + b_k < $depth ? $b_element : 0;
}
BARRIER;
#pragma unroll 4
for (int k = 0; k < $slab; ++k) {
#pragma unroll
for (int n = 0; n < $each * $each; ++n) {
const $T x = slab_a[k * ($tile + 1) + t / 16 + n / $each * 16], y = slab_b[k * ($tile + 1) + t % 16 + n % $each * 16];
sums[n] = $multiply_add;
}
}
BARRIER;
$add_to_totals
}
#pragma unroll
for (int n = 0; n < $each * $each; ++n) {
const idx row = top + t / 16 + n / $each * 16, column = left + t % 16 + n % $each * 16;
if (row < $rows && column < $columns) {
const idx i = (layer * $rows + row) * $columns + column;
const $T product = $sums[n];
$finish}
}
)";

// In a very deep product `sums` holds one slab's share, and the slabs are added with compensation.
constexpr std::int64_t kDeepestPlainProduct = 2048;
constexpr std::string_view kStartTotals = "f32 totals[$count] = {0}, excess[$count] = {0};";
constexpr std::string_view kAddToTotals = R"(#pragma unroll
for (int n = 0; n < $count; ++n) {
$add
sums[n] = 0;
})";

std::vector<Task> tiled_tasks(const Product& p, TaskContext& context) {
  const std::int64_t tile = p.tiles(64, 64) >= kManyBlocks && size_of(p.dtype) == 4 ? 64 : 32;
  const std::int64_t slab = 1024 / tile;
  // A deep product with few tiles is cut along its depth, to give the card more blocks.
  const std::int64_t wanted_parts =
      p.batches == 1 && p.depth >= 256
          ? std::clamp(kManyBlocks / p.tiles(tile, tile), std::int64_t{1}, p.depth / 64)
          : 1;
  const std::int64_t part_depth = round_up(ceil_div(p.depth, wanted_parts), slab);
  const std::int64_t parts = wanted_parts > 1 ? ceil_div(p.depth, part_depth) : 1;

  const std::string type = compute_type(p.dtype);
  std::vector<Task> tasks{
      {.blocks = p.tiles(tile, tile) * parts,
       .depth = part_depth + 32,
       .shared_bytes = 2 * slab * (tile + 1) * static_cast<std::int64_t>(size_of(p.dtype)),
       .reach = std::max(parts * p.size(), p.depth)}};
  context.declare(tasks[0], p.kernel.inputs, {});
  std::string delivery;
  if (parts > 1) {
    const Storage held = context.borrow_workspace(parts * p.bytes());
    tasks[0].writes = {held};
    delivery = pointer_to(held, type) + "[i] = product;\n";
    tasks.push_back(p.finishing_task(held, parts, context));
  } else {
    delivery = delivery_statements(p.kernel, context, tasks[0]);
  }

  const bool a_along_k = p.a.depth.strides.back() == 1;
  const bool b_along_k = p.b.strides.back() != 1;
  const auto depth_of = [&](bool along_k) { return along_k ? text("e % ", slab) : text("e / ", tile); };
  const auto side_of = [&](bool along_k) { return along_k ? text("e / ", slab) : text("e % ", tile); };
  const std::string a_element = text("a[", strided_offset(p.a.rows, "(top + a_row)"), " + ",
                                     strided_offset(p.a.depth, "(k + a_k)"), "]");
  const std::string b_element =
      text("b[(k + b_k) * ", p.b.strides.end()[-2], " + (left + b_column) * ", p.b.strides.back(), "]");
  const std::string integer_step =
      combined(ir::Combine::Sum, p.dtype, "sums[n]", combined(ir::Combine::Product, p.dtype, "x", "y"));
  const bool is_deep = p.dtype == DType::Float32 && part_depth > kDeepestPlainProduct;
  const std::vector<Substitution> totals{{"count", tile * tile / kBlockThreads},
                                         {"add", add_compensated("totals[n]", "excess[n]", "sums[n]")}};
  tasks[0].code =
      expand(kTiledProduct, {{"T", type},
                             {"Stored", stored_type(p.b.spec.dtype)},
                             {"tile", tile},
                             {"slab", slab},
                             {"each", tile / 16},
                             {"rows", p.rows},
                             {"columns", p.columns},
                             {"depth", p.depth},
                             {"tiles_down", ceil_div(p.rows, tile)},
                             {"tiles_across", ceil_div(p.columns, tile)},
                             {"parts", parts},
                             {"part_depth", part_depth},
                             {"a", context.pointer(p.kernel.inputs[0])},
                             {"a_batch", strided_offset(p.a.batch, "batch")},
                             {"a_k", depth_of(a_along_k)},
                             {"a_row", side_of(a_along_k)},
                             {"a_element", decode(p.b.spec.dtype, a_element)},
                             {"b", context.pointer(p.b)},
                             {"b_batch", strided_offset(p.b_batch, "batch")},
                             {"b_k", depth_of(b_along_k)},
                             {"b_column", side_of(b_along_k)},
                             {"b_element", decode(p.b.spec.dtype, b_element)},
                             {"multiply_add", is_float(p.dtype) ? "fma(x, y, sums[n])" : integer_step},
                             {"start_totals", is_deep ? expand(kStartTotals, totals) : ""},
                             {"add_to_totals", is_deep ? expand(kAddToTotals, totals) : ""},
                             {"sums", is_deep ? "totals" : "sums"},
                             {"finish", delivery}});
  return tasks;
}

}  // namespace

Product::Product(const compiler::Kernel& kernel)
    : kernel(kernel),
      a(compiler::LeftOperand::of(*kernel.node, kernel.inputs[0])),
      b(kernel.inputs[1]),
      b_batch(b, 0, rank_of(b.spec.shape) - 2),
      dtype(kernel.node->spec.dtype),
      batches(a.batch.size()),
      rows(a.rows.size()),
      columns(b.spec.shape.back()),
      depth(a.depth.size()) {}

Task Product::finishing_task(const Storage& held, std::int64_t parts, const TaskContext& context) const {
  const std::string type = compute_type(dtype);
  Task task{.depth = 16 + parts, .reach = parts * size(), .reads = {held}};
  const std::string sum =
      expand("$T product = $held[i];\nfor (idx part = 1; part < $parts; ++part) product = $sum;\n",
             {{"T", type},
              {"held", pointer_to(held, type)},
              {"parts", parts},
              {"sum", combined(ir::Combine::Sum, dtype, "product",
                               text(pointer_to(held, type), "[part * ", size(), " + i]"))}});
  task.cover(size(), sum + delivery_statements(kernel, context, task));
  return task;
}

std::vector<Task> product_tasks(const Product& product, TaskContext& context) {
  std::vector<Task> tasks = library_product_tasks(product, context);
  if (tasks.empty()) tasks = large_product_tasks(product, context);
  return tasks.empty() ? tiled_tasks(product, context) : tasks;
}

std::vector<Task> matmul_tasks(const compiler::Kernel& kernel, TaskContext& context) {
  return product_tasks(Product(kernel), context);
}

}  // namespace stoker::gpu
