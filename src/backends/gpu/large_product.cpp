// Products with enough tiles to fill a card. A thread keeps up to 8 x 8 sums in registers, and the next slabs
// of both operands are fetched while the present ones are multiplied, by plain arithmetic or tensor cores.
#include <algorithm>

#include "backends/gpu/backend.h"
#include "backends/gpu/product.h"

namespace stoker::gpu {
namespace {

// The first turn only fetches. Afterwards the sums pass through shared memory, a quarter of the rows at a
// time, so that the epilogue is written once and stores side by side.
constexpr std::string_view kLargeProduct = R"(LOCAL f32* const slabs = (LOCAL f32*)shared;
const idx left = block % $tiles_across * $wide, top = block / $tiles_across % $tiles_down * $high;
const idx layer = block / $tiles_across / $tiles_down, batch = layer % $batches;
const idx k_first = layer / $batches * $part_depth, k_end = $depth - k_first < $part_depth ? $depth : k_first + $part_depth;
$start
f32 sums[$count];
#pragma unroll
for (int n = 0; n < $count; ++n) sums[n] = 0;
int half_used = 0;
#pragma unroll 1
for (idx k = k_first; k < k_end + $slab; k += $slab) {
if (k < k_end) {
$fetch}
if (k > k_first) {
LOCAL const f32* const slab_a = slabs + half_used;
LOCAL const f32* const slab_b = slab_a + $slab * $a_pitch;
$multiply}
half_used = $slab * ($a_pitch + $b_pitch) - half_used;
if (k < k_end) {
LOCAL f32* const slab_a = slabs + half_used;
LOCAL f32* const slab_b = slab_a + $slab * $a_pitch;
$store}
BARRIER;
}
#pragma unroll 1
for (int quarter = 0; quarter < 4; ++quarter) {
if (t / 64 == quarter) {
#pragma unroll
for (int n = 0; n < $count; ++n) slabs[($row_in_quarter) * $b_pitch + $column_in_tile] = sums[n];
}
BARRIER;
#pragma unroll 1
for (int e = t * $lanes; e < $high / 4 * $wide; e += 256 * $lanes) {
const idx row = top + quarter * ($high / 4) + e / $wide, column = left + e % $wide;
LOCAL const f32* const staged = slabs + e / $wide * $b_pitch + e % $wide;
if (row < $rows && column < $columns) {
const idx i = ((layer * $rows + row) * $columns + column) / $lanes;
$finish}
}
BARRIER;
}
)";

// A thread has neighbouring rows, and runs of neighbouring columns that are 16 runs apart.
constexpr std::string_view kMultiplyPlainly = R"(#pragma unroll
for (int j = 0; j < $slab; ++j) {
f32 x[$down], y[$across];
#pragma unroll
for (int n = 0; n < $down; ++n) x[n] = slab_a[j * $a_pitch + t / 16 * $down + n];
#pragma unroll
for (int n = 0; n < $across; ++n) y[n] = slab_b[j * $b_pitch + n / $run * 16 * $run + t % 16 * $run + n % $run];
#pragma unroll
for (int n = 0; n < $count; ++n) sums[n] = fma(x[n / $across], y[n % $across], sums[n]);
}
)";

// Warps stand 4 by 2. The places of a lane's elements are those of PTX's mma.m16n8k8.
constexpr std::string_view kMultiplyByWarps = R"(#pragma unroll
for (int j = t % 4; j < $slab + t % 4; j += 8) {
f32 x[$down * 4];
#pragma unroll
for (int n = 0; n < $down * 4; ++n)
x[n] = slab_a[(j + n % 4 / 2 * 4) * $a_pitch + t / 64 * ($high / 4) + n / 4 * 16 + n % 2 * 8 + t % 32 / 4];
#pragma unroll
for (int n = 0; n < $across; ++n) {
LOCAL const f32* const from = slab_b + j * $b_pitch + t / 32 % 2 * ($wide / 2) + n * 8 + t % 32 / 4;
const f32 y[2] = {from[0], from[4 * $b_pitch]};
#pragma unroll
for (int m = 0; m < $down; ++m) warp_mma(sums + (m * $across + n) * 4, x + m * 4, y);
}
}
)";

/// Brings an operand's slab from memory into registers, and from there into shared memory.
class SlabLoader {
 public:
  struct Operand {
    std::string name, corner;  // the variable that holds the tile's first row or column
    const View& view;
    compiler::StridedAxes batch, side, depth;
    std::int64_t tile;
  };

  SlabLoader(Operand operand, std::int64_t slab, const TaskContext& context)
      : operand_(std::move(operand)), along_depth_(operand_.depth.strides.back() == 1) {
    lanes_ = has_whole_words(context) ? 4 : 1;
    pieces_ = operand_.tile * slab / lanes_;
    const std::int64_t in_line = (along_depth_ ? slab : operand_.tile) / lanes_;
    // A thread keeps its place in a line, so that it needs only one offset along that axis.
    within_ = text("t % ", in_line, " * ", lanes_);
    lines_ = kBlockThreads / in_line;
    line_ = text("t / ", in_line);
    pointer_ = context.pointer(operand_.view);
  }

  /// What lies past the last row or column repeats it. Its results are dropped.
  std::string start() const {
    const auto& [name, corner, view, batch, side, depth, tile] = operand_;
    const std::int64_t last = side.size() - (along_depth_ ? 1 : lanes_);
    std::string code = text("f32 ", name, "_held[", loads() * lanes_, "] = {0};\n");
    for (std::int64_t n = 0; n < (along_depth_ ? loads() : 1); ++n) {
      const std::string place = text(name, "_side", n);
      code += text("const idx ", place, " = ", corner, " + ", side_of(n), " < ", last, " ? ", corner, " + ",
                   side_of(n), " : ", last, ", ", name, "_at", n, " = ", strided_offset(batch, "batch"),
                   " + ", strided_offset(side, place), ";\n");
    }
    return code;
  }

  std::string fetch() const {
    const std::string& name = operand_.name;
    std::string code;
    for (std::int64_t n = 0; n < loads(); ++n) {
      const std::string k = text("(k + ", depth_of(n), ")");
      const std::string at = text(pointer_, " + (", name, "_at", along_depth_ ? n : 0, " + ",
                                  strided_offset(operand_.depth, k), ")");
      const std::vector<Substitution> names{
          {"held", text(name, "_held")},
          {"n", n * lanes_},
          {"k", k},
          {"at", at},
          {"element", decode(operand_.view.spec.dtype, text("*(", at, ")"))}};
      code += expand(
          lanes_ == 1 ? "$held[$n] = $k < k_end ? $element : 0;\n"
                      : "{ float4 w = {0, 0, 0, 0}; if ($k < k_end) w = *(GLOBAL const float4*)($at); "
                        "$held[$n] = w.x, $held[$n + 1] = w.y, $held[$n + 2] = w.z, $held[$n + 3] = w.w; }\n",
          names);
    }
    return code;
  }

  std::string store(std::int64_t pitch, bool rounds) const {
    std::string code;
    for (std::int64_t n = 0; n < loads() * lanes_; ++n) {
      const std::string held = text(operand_.name, "_held[", n, "]");
      code += text("slab_", operand_.name, "[(", depth_of(n / lanes_), ") * ", pitch, " + ",
                   side_of(n / lanes_), " + ", n % lanes_ * (along_depth_ ? pitch : 1),
                   "] = ", rounds ? text("round_operand(", held, ")") : held, ";\n");
    }
    return pieces_ < kBlockThreads ? text("if (t < ", pieces_, ") {\n", code, "}\n") : code;
  }

 private:
  /// Whether runs of four float32 along the contiguous axis always start on 16 bytes.
  bool has_whole_words(const TaskContext& context) const {
    const compiler::StridedAxes& line = along_depth_ ? operand_.depth : operand_.side;
    const Strides others =
        joined(operand_.batch.strides, (along_depth_ ? operand_.side : operand_.depth).strides,
               {line.strides.begin(), line.strides.end() - 1});
    return operand_.view.spec.dtype == DType::Float32 && line.strides.back() == 1 &&
           line.shape.back() % 4 == 0 && context.place_of(operand_.view).offset % 16 == 0 &&
           std::ranges::all_of(others, [](std::int64_t stride) { return stride % 4 == 0; });
  }

  std::int64_t loads() const { return ceil_div(pieces_, kBlockThreads); }
  std::string line_of(std::int64_t load) const { return text(line_, " + ", load * lines_); }
  std::string side_of(std::int64_t load) const { return along_depth_ ? line_of(load) : within_; }
  std::string depth_of(std::int64_t load) const { return along_depth_ ? within_ : line_of(load); }

  Operand operand_;
  bool along_depth_;
  std::int64_t lanes_, pieces_, lines_;
  std::string within_, line_, pointer_;
};

struct Tiling {
  std::int64_t high, wide, parts;

  /// A deep product with few tiles is cut along its depth. So is a very deep one, whose sums would drift.
  Tiling(const Product& p, std::int64_t high, std::int64_t wide) : high(high), wide(wide) {
    const std::int64_t longest_chain = std::max<std::int64_t>(2048, 16 * std::min(p.rows, p.columns));
    parts = std::max({std::min(kManyBlocks / p.tiles(high, wide), p.depth / 256),
                      ceil_div(p.depth, longest_chain), std::int64_t{1}});
  }

  std::int64_t blocks(const Product& p) const { return p.tiles(high, wide) * parts; }
};

/// The largest tile that leaves the card enough blocks.
Tiling choose_tiling(const Product& p) {
  Tiling tiling(p, p.rows > 64 ? 128 : 64, p.columns > 64 ? 128 : p.columns > 32 ? 64 : 32);
  if (Trials::are_running()) return tiling;
  if (tiling.blocks(p) < kManyBlocks) tiling = {p, tiling.high, std::min<std::int64_t>(tiling.wide, 64)};
  return tiling.blocks(p) < kManyBlocks ? Tiling{p, 64, tiling.wide} : tiling;
}

/// TF32 holds every bfloat16 and float16 exactly, so one instruction serves all three.
bool uses_tensor_cores(const Product& p, const Tiling& tiling, bool is_large, TaskContext& context) {
  const DType operands = p.b.spec.dtype;
  const bool may = p.takes_tf32(context) || operands == DType::BFloat16 || operands == DType::Float16;
  const FastPath path{FastPath::Kind::TensorCores, operands, p.takes_tf32(context), tiling.high, tiling.wide};
  return may && context.backend().driver().has_tensor_cores() &&
         context.backend().trials().admits(path, is_large && p.depth >= 64);
}

/// For each of `lanes` positions from `lanes * i`, whose products are `staged`.
std::string deliver_staged(const Product& p, const Storage* held, std::int64_t lanes,
                           const TaskContext& context, Task& task) {
  if (held == nullptr && lanes == 1)
    return "const f32 product = *staged;\n" + delivery_statements(p.kernel, context, task);
  if (held == nullptr && p.kernel.program)
    return element_statements_for_four(*p.kernel.program, "const f32 product = staged[lane];\n", context,
                                       task);
  const Storage to = held != nullptr ? *held : context.place_of(p.kernel.outputs[0]);
  task.writes.push_back(to);
  const std::string word = lanes == 4 ? "float4" : "f32";
  return text(pointer_to(to, word), "[i] = *(LOCAL const ", word, "*)staged;\n");
}

}  // namespace

std::vector<Task> large_product_tasks(const Product& p, TaskContext& context) {
  if (p.dtype != DType::Float32 || p.rows <= 32 || p.columns <= 16 || p.depth == 0) return {};
  const Tiling tiling = choose_tiling(p);
  const auto [high, wide, wanted_parts] = tiling;
  const bool is_large = tiling.blocks(p) >= kManyBlocks / 2;
  const bool by_warps = uses_tensor_cores(p, tiling, is_large, context);
  if (!is_large && !by_warps) return {};
  if (by_warps) Trials::note_use();

  // OpenCL promises 32 KB of shared memory. The padding spreads a warp's accesses over the banks.
  const std::int64_t slab = high + wide > 192 ? 8 : 16;
  const std::int64_t a_pitch = high + (by_warps ? 8 : 4);
  const std::int64_t b_pitch = wide + (by_warps ? 8 : 4);
  const std::int64_t part_depth = round_up(ceil_div(p.depth, wanted_parts), slab);
  const std::int64_t parts = ceil_div(p.depth, part_depth);
  const int rank = rank_of(p.b.spec.shape);
  const SlabLoader a({"a", "top", p.kernel.inputs[0], p.a.batch, p.a.rows, p.a.depth, high}, slab, context);
  const SlabLoader b({"b", "left", p.b, p.b_batch, {p.b, rank - 1, rank}, {p.b, rank - 2, rank - 1}, wide},
                     slab, context);

  Task task{.blocks = p.tiles(high, wide) * parts,
            .depth = 4 * part_depth + 64,
            .shared_bytes = 4 * std::max(2 * slab * (a_pitch + b_pitch), high / 4 * b_pitch),
            .reach = std::max(parts * p.size(), p.depth)};
  context.declare(task, p.kernel.inputs, {});
  const Storage held = context.borrow_workspace(parts > 1 ? parts * p.bytes() : 0);
  const std::int64_t lanes = p.columns % 4 == 0 ? 4 : 1;
  const std::int64_t across = wide / 16;
  std::vector<Substitution> names{{"high", high},
                                  {"wide", wide},
                                  {"slab", slab},
                                  {"a_pitch", a_pitch},
                                  {"b_pitch", b_pitch},
                                  {"count", high * wide / kBlockThreads},
                                  {"down", high / (by_warps ? 64 : 16)},
                                  {"across", across},
                                  {"run", std::min<std::int64_t>(across, 4)}};
  task.code = expand(
      kLargeProduct,
      joined(names, {{"batches", p.batches},
                     {"rows", p.rows},
                     {"columns", p.columns},
                     {"depth", p.depth},
                     {"part_depth", part_depth},
                     {"tiles_down", ceil_div(p.rows, high)},
                     {"tiles_across", ceil_div(p.columns, wide)},
                     {"lanes", lanes},
                     {"start", a.start() + b.start()},
                     {"fetch", a.fetch() + b.fetch()},
                     {"store", a.store(a_pitch, by_warps) + b.store(b_pitch, by_warps)},
                     {"multiply", expand(by_warps ? kMultiplyByWarps : kMultiplyPlainly, names)},
                     {"row_in_quarter", expand(by_warps ? "n / 4 / $across * 16 + n % 4 / 2 * 8 + t % 32 / 4"
                                                        : "t % 64 / 16 * $down + n / $across",
                                               names)},
                     {"column_in_tile",
                      expand(by_warps ? "t / 32 % 2 * ($wide / 2) + n / 4 % $across * 8 + t % 4 * 2 + n % 2"
                                      : "n % $across / $run * 16 * $run + t % 16 * $run + n % $run",
                             names)},
                     {"finish", deliver_staged(p, parts > 1 ? &held : nullptr, lanes, context, task)}}));
  if (parts == 1) return {task};
  return {task, p.finishing_task(held, parts, context)};
}

}  // namespace stoker::gpu
