#include "graph/winograd.h"

#include <algorithm>

#include "graph/composites/convolution.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

std::int64_t count_tiles(const Shape& image, int tile) {
  return image[0] * ceil_div(image[1], tile) * ceil_div(image[2], tile);
}

/// The images that are cut into tiles.
const Shape& tiled_images(const Node& node, const Values& inputs) {
  return node.op == Op::ConvKernelGradient ? inputs[1].shape() : node.spec.shape;
}

}  // namespace

int winograd_tile(const Node& node, const Values& inputs) {
  const bool is_convolution =
      node.op == Op::Conv || node.op == Op::ConvInputGradient || node.op == Op::ConvKernelGradient;
  if (!is_convolution || inputs[0].dtype() != DType::Float32 || inputs[0].size() == 0) return 0;
  const ConvAttributes attributes = ConvAttributes::of(node);
  const Shape& kernel = node.op == Op::ConvKernelGradient ? node.spec.shape : inputs[1].shape();
  const auto is_plain = [](const WindowAxis& along) { return along.stride == 1 && along.dilation == 1; };
  if (kernel.size() != 4 || kernel[0] != 3 || kernel[1] != 3 || attributes.groups != 1 ||
      !std::ranges::all_of(attributes.window_axes, is_plain) || std::min(kernel[2], kernel[3]) < 16)
    return 0;

  // Estimates, in multiply-adds. Transformed weights are read for every few tiles, from afar if they are
  // large.
  const Shape& images = tiled_images(node, inputs);
  const auto pairs = static_cast<double>(kernel[2] * kernel[3]);
  double least = 0.9 * 9 * pairs * static_cast<double>(element_count(without_axis(images, 3)));
  int best = 0;
  for (const int tile : {2, 4}) {
    if (tile == 4 && !node.attributes.contains(attr::is_gradient)) break;
    const double points = (tile + 2) * (tile + 2);
    const auto tiles = static_cast<double>(count_tiles(images, tile));
    const double readings = std::max(1.0, tiles / 64);
    const double reading = (points * pairs > 160'000 ? 24 : 6) * (node.op == Op::ConvKernelGradient ? 2 : 1);
    const double transforms = (3 + tile) * static_cast<double>(kernel[2] + kernel[3]);
    const double cost = points * (tiles * (pairs + transforms) + readings * reading * pairs);
    if (cost < least) least = cost, best = tile;
  }
  return best;
}

Value as_winograd_convolution(const Node& node, const Values& inputs, int tile) {
  const WindowAxes axes = ConvAttributes::of(node).window_axes;
  Shape before{axes[0].before, axes[1].before};
  if (node.op == Op::ConvKernelGradient) {
    // Parts for the threads, and so that no chain of additions is long. The shapes alone decide.
    const std::int64_t tiles = count_tiles(inputs[1].shape(), tile);
    const std::int64_t parts = std::min(std::max(std::clamp<std::int64_t>(tiles / 256, 1, 16), tiles / 4096),
                                        tiles / ceil_div(inputs[1].shape()[2], tile));
    const Value sums =
        add_node(Op::WinogradKernelGradient, {node.spec.dtype, with_new_axis(node.spec.shape, 0, parts)},
                 inputs, {attr::tile(tile), attr::before(before)});
    return reshape(reduce(sums, {0}, Combine::Sum), node.spec.shape);
  }
  Value kernel = inputs[1];
  if (node.op == Op::ConvInputGradient) {
    kernel = transpose(flip(flip(kernel, 0), 1), {0, 1, 3, 2});
    before = {2 - before[0], 2 - before[1]};
  }
  const Shape shape{tile + 2, tile + 2, kernel.shape()[2], kernel.shape()[3]};
  const Value weights = add_node(Op::WinogradWeights, {kernel.dtype(), shape}, {kernel}, {attr::tile(tile)});
  Values operands{inputs[0], weights};
  if (!node.attributes.contains(attr::is_gradient)) operands.push_back(kernel);
  return add_node(Op::WinogradConv, node.spec, operands, {attr::tile(tile), attr::before(before)});
}

}  // namespace stoker::ir
