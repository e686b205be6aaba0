// Winograd's convolutions, a group of tiles at a time: transform, a product for each point, transform back.
// The images are never padded, and a group's transformed tiles stay in the thread's cache.
#include "graph/winograd.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/lane_program.h"
#include "backends/cpu/memory.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

constexpr int kMostPoints = 36;
/// Between the matrices of two points, so that a tile's vectors do not all fall in one set of the cache.
constexpr std::int64_t kSkew = 16;

using Points = std::array<float*, kMostPoints>;

/// Dense images, of [batch, height, width, channels].
struct Images {
  float* data;
  std::int64_t height, width, channels;

  Images(float* data, const Shape& shape)
      : data(data), height(shape[1]), width(shape[2]), channels(shape[3]) {}

  /// The pixels of a square. Those beyond the image are `outside`.
  void find(std::int64_t image, std::int64_t top, std::int64_t left, int side, float* outside,
            Points& to) const {
    for (int i = 0; i < side; ++i) {
      const bool has_row = top + i >= 0 && top + i < height;
      const std::int64_t first = (image * height + top + i) * width + left;
      for (int j = 0; j < side; ++j)
        to[i * side + j] =
            has_row && left + j >= 0 && left + j < width ? data + (first + j) * channels : outside;
    }
  }
};

/// For each point, a matrix of `columns`.
struct PointMatrices {
  float* data;
  std::int64_t columns, stride;

  Matrix<float> operator[](int point) const { return {data + point * stride, columns, 1}; }

  void find(std::int64_t row, int points, Points& to) const {
    for (int point = 0; point < points; ++point) to[point] = data + point * stride + row * columns;
  }
};

const WinogradTransforms& transforms_of(const ir::Node& node, const JobContext& context) {
  return node.get(ir::attr::tile) == 2 ? context.simd().winograd->small : context.simd().winograd->large;
}

/// A line is a row of tiles of one image.
class WinogradTiles {
 public:
  /// `tiled` is the shape of the result, or of its gradient.
  WinogradTiles(const compiler::Kernel& kernel, Shape tiled, const JobContext& context)
      : inputs_(context.addresses_of(kernel.inputs)),
        x_(kernel.inputs[0].spec.shape),
        y_(std::move(tiled)),
        before_(kernel.node->get(ir::attr::before)),
        tile_(kernel.node->get(ir::attr::tile)),
        points_((tile_ + 2) * (tile_ + 2)),
        lines_in_image_(ceil_div(y_[1], tile_)),
        tiles_in_line_(ceil_div(y_[2], tile_)),
        transforms_(&transforms_of(*kernel.node, context)),
        gemm_(context.simd().gemm),
        row_kernels_(context.simd().rows),
        has_kernel_(kernel.node->inputs.size() > 2) {
    constexpr std::int64_t kNearElements = 96 << 10;
    const std::int64_t fewest = points_ * x_[3] * y_[3] > 2 * kNearElements ? 96 : 48;
    const std::int64_t tiles = std::max(fewest, kNearElements / (points_ * (x_[3] + y_[3])));
    std::int64_t groups = ceil_div(lines() * tiles_in_line_, tiles);
    // One small image must be shared too. A tile's result does not depend on its group.
    if (kernel.node->op == ir::Op::WinogradConv)
      groups = round_up(groups, threads_worth(nanoseconds(), context.machine().threads));
    lines_in_group_ = ceil_div(lines(), groups);
    if (kernel.program) {
      epilogue_ = translate(*kernel.program, context);
    } else {
      result_ = context.address_of(kernel.outputs[0]);
    }
  }

  std::int64_t lines() const { return y_[0] * lines_in_image_; }
  std::int64_t groups() const { return ceil_div(lines(), lines_in_group_); }

  double nanoseconds() const {
    return gemm_->nanoseconds_per_multiply_add *
           static_cast<double>(lines() * tiles_in_line_ * points_ * (x_[3] + 8) * (y_[3] + 8));
  }

  void convolve(Bindings bindings, std::int64_t group) const {
    const std::int64_t first = group * lines_in_group_;
    const std::int64_t last = std::min(lines(), first + lines_in_group_);
    const std::int64_t line_size = tile_ * y_[2] * y_[3];
    const Work work = make_work(line_size);
    transform(bindings, first, last, work);
    const PointMatrices weights{inputs_[1].in<float>(bindings), y_[3], x_[3] * y_[3]};
    for (int point = 0; point < points_; ++point)
      multiply((last - first) * tiles_in_line_, x_[3], work.x[point], weights[point], work.y[point], false);

    std::optional<LaneRunner> epilogue;
    if (epilogue_) epilogue.emplace(*epilogue_, bindings);
    Points from;
    Points to;
    for (std::int64_t line = first; line < last; ++line) {
      const std::int64_t top = line % lines_in_image_ * tile_;
      const std::int64_t start = (line / lines_in_image_ * y_[1] + top) * y_[2] * y_[3];
      Images rows(epilogue ? work.rest : result_.in<float>(bindings) + start, y_);
      rows.height = std::min<std::int64_t>(tile_, y_[1] - top);
      for (std::int64_t i = 0; i < tiles_in_line_; ++i) {
        work.y.find((line - first) * tiles_in_line_ + i, points_, from);
        rows.find(0, 0, i * tile_, tile_, work.dropped, to);
        transforms_->output(from.data(), to.data(), y_[3]);
      }
      if (has_kernel_) recompute_nans(bindings, line / lines_in_image_, top, rows);
      if (epilogue) epilogue->run(start, rows.height * y_[2] * y_[3], rows.data);
    }
  }

  void add_up_kernel_gradient(Bindings bindings, std::int64_t part, std::int64_t parts) const {
    const std::int64_t pairs = x_[3] * y_[3];
    const Work work = make_work(points_ * (pairs + kSkew));
    const PointMatrices sums{work.rest, y_[3], pairs + kSkew};
    const Images g(inputs_[1].in<float>(bindings), y_);
    Points from;
    Points to;
    const std::int64_t begin = lines() * part / parts;
    const std::int64_t end = lines() * (part + 1) / parts;
    for (std::int64_t first = begin; first < end; first += lines_in_group_) {
      const std::int64_t last = std::min(end, first + lines_in_group_);
      transform(bindings, first, last, work);
      for_each_tile(first, last,
                    [&](std::int64_t row, std::int64_t image, std::int64_t top, std::int64_t left) {
                      g.find(image, top, left, tile_, work.zeros, from);
                      work.y.find(row, points_, to);
                      transforms_->output_transposed(from.data(), to.data(), y_[3]);
                    });
      for (int point = 0; point < points_; ++point)
        multiply(x_[3], (last - first) * tiles_in_line_, {work.x[point].data, 1, x_[3]}, work.y[point],
                 sums[point], first > begin);
    }
    sums.find(0, points_, from);
    PointMatrices{result_.in<float>(bindings) + part * 9 * pairs, y_[3], pairs}.find(0, 9, to);
    transforms_->weights_transposed(from.data(), to.data(), pairs);
  }

 private:
  /// A thread's memory.
  struct Work {
    PointMatrices x, y;
    float *zeros, *dropped, *rest;
  };

  Work make_work(std::int64_t rest) const {
    const auto stride = [&](std::int64_t columns) {
      return round_up(lines_in_group_ * tiles_in_line_ * columns, 2 * kSkew) + kSkew;
    };
    const std::int64_t pixel = round_up(std::max(x_[3], y_[3]), kSkew);
    const std::int64_t both = points_ * (stride(x_[3]) + stride(y_[3]));
    auto* all =
        reinterpret_cast<float*>(thread_scratch(Scratch::Scores, (both + 2 * pixel + rest) * sizeof(float)));
    std::fill_n(all + both, pixel, 0.0F);
    return {{all, x_[3], stride(x_[3])},
            {all + points_ * stride(x_[3]), y_[3], stride(y_[3])},
            all + both,
            all + both + pixel,
            all + both + 2 * pixel};
  }

  /// The transforms subtract a pixel from itself, which makes NaN of an infinity that the plain sum keeps.
  void recompute_nans(Bindings bindings, std::int64_t image, std::int64_t top, const Images& rows) const {
    const std::int64_t count = rows.height * y_[2] * y_[3];
    float total = 0;
    row_kernels_->sum_each_row(rows.data, 1, count, &total);
    if (!std::isnan(total)) return;
    const Images x(inputs_[0].in<float>(bindings), x_);
    Points window;
    for (std::int64_t i = 0; i < count; ++i) {
      if (const std::int64_t pixel = i / y_[3]; i % y_[3] == 0)
        x.find(image, top + pixel / y_[2] - before_[0], pixel % y_[2] - before_[1], 3, nullptr, window);
      if (!std::isnan(rows.data[i])) continue;
      const float* weights = inputs_[2].in<float>(bindings) + i % y_[3];
      float sum = 0;
      for (std::int64_t k = 0; k < 9 * x_[3] && !std::isnan(sum); ++k) {
        const float* pixel = window[k / x_[3]];
        sum += (pixel != nullptr ? pixel[k % x_[3]] : 0) * weights[k * y_[3]];
      }
      rows.data[i] = sum;
    }
  }

  void for_each_tile(std::int64_t first, std::int64_t last, const auto& visit) const {
    for (std::int64_t line = first, row = 0; line < last; ++line) {
      const std::int64_t image = line / lines_in_image_;
      const std::int64_t top = line % lines_in_image_ * tile_;
      for (std::int64_t i = 0; i < tiles_in_line_; ++i) visit(row++, image, top, i * tile_);
    }
  }

  void transform(Bindings bindings, std::int64_t first, std::int64_t last, const Work& work) const {
    const Images x(inputs_[0].in<float>(bindings), x_);
    Points from;
    Points to;
    for_each_tile(first, last,
                  [&](std::int64_t row, std::int64_t image, std::int64_t top, std::int64_t left) {
                    x.find(image, top - before_[0], left - before_[1], tile_ + 2, work.zeros, from);
                    work.x.find(row, points_, to);
                    transforms_->input(from.data(), to.data(), x_[3]);
                  });
  }

  void multiply(std::int64_t rows, std::int64_t depth, Matrix<float> a, Matrix<float> b, Matrix<float> c,
                bool adds) const {
    for (std::int64_t j = 0; j < y_[3]; j += kGemmColumns)
      gemm_->f32({.rows = rows,
                  .columns = std::min(kGemmColumns, y_[3] - j),
                  .depth = depth,
                  .a = {a.data, a.row_stride, a.column_stride},
                  .b = {b.at(0, j), b.row_stride, 1},
                  .c = c.from(0, j),
                  .adds_to_c = adds});
  }

  std::vector<Address> inputs_;
  Address result_;
  std::shared_ptr<const LaneProgram> epilogue_;
  Shape x_, y_, before_;
  int tile_, points_;
  std::int64_t lines_in_image_, tiles_in_line_, lines_in_group_ = 1;
  const WinogradTransforms* transforms_;
  const GemmKernels* gemm_;
  const RowKernels* row_kernels_;
  bool has_kernel_;
};

void transform_weights(const compiler::Kernel& kernel, const JobContext& context, Job& job) {
  const Shape& shape = kernel.node->spec.shape;
  job.tasks = shape[2];
  job.nanoseconds = 0.15 * static_cast<double>(kernel.node->spec.size());
  job.run = [shape, taps = context.address_of(kernel.inputs[0]),
             result = context.address_of(kernel.outputs[0]),
             transform = transforms_of(*kernel.node, context).weights](Bindings bindings, std::int64_t first,
                                                                       std::int64_t last) {
    Points from;
    Points to;
    const std::int64_t pairs = shape[2] * shape[3];
    PointMatrices{taps.in<float>(bindings), shape[3], pairs}.find(first, 9, from);
    PointMatrices{result.in<float>(bindings), shape[3], pairs}.find(
        first, static_cast<int>(shape[0] * shape[1]), to);
    transform(from.data(), to.data(), (last - first) * shape[3]);
  };
}

}  // namespace

Job winograd_job(const compiler::Kernel& kernel, const JobContext& context) {
  const ir::Node& node = *kernel.node;
  Job job = context.job_for(kernel);
  if (node.op == ir::Op::WinogradWeights) {
    transform_weights(kernel, context, job);
    return job;
  }
  const bool is_forward = node.op == ir::Op::WinogradConv;
  const WinogradTiles tiles(kernel, is_forward ? node.spec.shape : kernel.inputs[1].spec.shape, context);
  job.tasks = is_forward ? tiles.groups() : node.spec.shape[0];
  job.nanoseconds = tiles.nanoseconds();
  job.run = [tiles, is_forward, tasks = job.tasks](Bindings bindings, std::int64_t first, std::int64_t last) {
    for (std::int64_t task = first; task < last; ++task)
      is_forward ? tiles.convolve(bindings, task) : tiles.add_up_kernel_gradient(bindings, task, tasks);
  };
  return job;
}

}  // namespace stoker::cpu
