#include "tiles/tiling.h"

#include <algorithm>

#include "array/program_state.h"
#include "backends/registry.h"
#include "graph/shapes.h"

namespace stoker::tiles {
namespace {

/// A step is as long as an interrupt may have to wait.
constexpr double kMostWorkOnGpu = 1e12;
constexpr double kMostWorkOnProcessor = 1e10;
constexpr double kMostStagedBytes = 256 << 20;
constexpr std::int64_t kTilesForEachDevice = 8;
constexpr std::int64_t kShortSide = 32;

double work_of(const Extents& e) {
  return static_cast<double>(e.pairs) * static_cast<double>(e.rows) * static_cast<double>(e.columns) *
         static_cast<double>(e.depth);
}

bool fits(const Tiling& tiling, runtime::Backend& device) {
  const Extents& tile = tiling.tile;
  if (work_of(tile) > (device.info().is_gpu ? kMostWorkOnGpu : kMostWorkOnProcessor)) return false;
  const auto bytes = static_cast<double>(tiling.bytes_of(tile.of_a()) + tiling.bytes_of(tile.of_b()) +
                                         tiling.bytes_of(tile.of_result()));
  const memory::Stats stats = device.memory().stats();
  // The pool rounds each block up.
  const double room = 0.9 * static_cast<double>(stats.limit - std::min(stats.in_use, stats.limit));
  const double buffers = copies_on(device) * bytes;
  return bytes <= kMostStagedBytes && buffers <= room &&
         buffers + static_cast<double>(tiling.load_step(device, true)->workspace_bytes()) <= room;
}

/// By about an eighth, to pieces that still cover `whole` with little over.
void shorten(std::int64_t& extent, std::int64_t whole) {
  extent = ceil_div(whole, ceil_div(whole, extent - std::max<std::int64_t>(extent / 8, 1)));
}

/// The inputs are read once for each tile of the result that needs them, so that is kept large and the depth
/// short.
bool shrink(Tiling& tiling, bool keeps_pairs_together, bool may_cut_depth) {
  Extents& tile = tiling.tile;
  const std::int64_t side = std::max(tile.rows, tile.columns);
  const bool cuts_depth = may_cut_depth && tile.depth > std::max(side / 4, side > 1 ? kShortSide : 1);
  if (tile.pairs > 1 && (!keeps_pairs_together || (side <= kShortSide && !cuts_depth))) {
    shorten(tile.pairs, tiling.whole.pairs);
  } else if (cuts_depth) {
    shorten(tile.depth, tiling.whole.depth);
  } else if (side > 1) {
    tile.rows == side ? shorten(tile.rows, tiling.whole.rows) : shorten(tile.columns, tiling.whole.columns);
  } else {
    return false;
  }
  return true;
}

}  // namespace

std::int64_t Tiling::tiles() const {
  return ceil_div(whole.pairs, tile.pairs) * ceil_div(whole.rows, tile.rows) *
         ceil_div(whole.columns, tile.columns);
}

std::int64_t Tiling::steps_in_a_tile() const {
  return std::max<std::int64_t>(ceil_div(whole.depth, tile.depth), 1);
}

Extents Tiling::corner_of(std::int64_t number, std::int64_t step) const {
  const std::int64_t across = ceil_div(whole.columns, tile.columns);
  const std::int64_t down = ceil_div(whole.rows, tile.rows);
  return {number / across / down * tile.pairs, number / across % down * tile.rows,
          number % across * tile.columns, step * tile.depth};
}

std::unique_ptr<runtime::Executable> Tiling::load_step(runtime::Backend& device, bool adds) const {
  ir::Graph graph;
  const auto parameter = [&](const Triple& extents) {
    return ir::parameter(graph, {dtype, {extents.begin(), extents.end()}});
  };
  const ir::Value a = parameter(tile.of_a());
  const ir::Value product = ir::matmul(a, parameter(tile.of_b()));
  graph.outputs = {(adds ? parameter(tile.of_result()) + product : product).id};
  return device.load(detail::compile_for(device, graph, adds ? std::vector{2} : std::vector<int>{}));
}

int copies_on(const runtime::Backend& device) { return &device == &runtime::host_backend() ? 1 : 2; }

Tiling choose_tiling(DType dtype, const Extents& whole, bool keeps_pairs_together,
                     std::span<runtime::Backend* const> devices) {
  Tiling tiling{dtype, whole, whole};
  tiling.tile.depth = std::max<std::int64_t>(whole.depth, 1);
  while (devices.size() > 1 && tiling.tiles() < kTilesForEachDevice * std::ssize(devices) &&
         (tiling.tile.pairs > 1 || std::max(tiling.tile.rows, tiling.tile.columns) > kShortSide))
    shrink(tiling, keeps_pairs_together, false);
  // If nothing fits, the allocation says so.
  for (runtime::Backend* device : devices) {
    while (!fits(tiling, *device) && shrink(tiling, keeps_pairs_together, true)) {
    }
  }
  return tiling;
}

}  // namespace stoker::tiles
