// A convolution's gradients, from the nonzero elements of its output's. A block of places is listed at a
// time, and each line of a patch is then a sparse product of its own, whose dense side stays in cache.
#include "graph/sparse_convolution.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/job.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/offset_iterator.h"
#include "graph/shapes.h"
#include "runtime/counted_flops.h"

namespace stoker::cpu {
namespace {

using compiler::StridedAxes;

constexpr std::int64_t kBlockPlaces = 256;
constexpr std::int64_t kBlockFilters = 64;

/// Room for a block with no zeros.
struct List {
  static constexpr std::int64_t kRoom = kBlockPlaces * kBlockFilters + SparseRows::kOverrun;

  std::array<std::int32_t, kBlockPlaces + 1> starts;
  std::array<std::int32_t, kRoom> offsets;
  std::array<float, kRoom> values;

  SparseRows rows() { return {starts.data(), offsets.data(), values.data()}; }
};

struct SparseBlock {
  List by_place, by_filter;
  std::array<std::int32_t, kBlockPlaces> corners;  // where each place's patch starts in the image

  static SparseBlock& of_this_thread() {
    return *reinterpret_cast<SparseBlock*>(thread_scratch(Scratch::Scores, sizeof(SparseBlock)));
  }

  /// A counting sort. The filters in `by_place` become rows, and the places' corners offsets.
  void sort_by_filter(std::int64_t places) {
    std::array<std::int32_t, kBlockFilters> next{};
    for (std::int32_t i = 0; i < by_place.starts[places]; ++i) ++next[by_place.offsets[i]];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    std::ranges::copy(next, by_filter.starts.begin());
    by_filter.starts[kBlockFilters] = by_place.starts[places];
    for (std::int64_t place = 0; place < places; ++place) {
      for (std::int32_t i = by_place.starts[place], end = by_place.starts[place + 1]; i < end; ++i) {
        const std::int32_t to = next[by_place.offsets[i]]++;
        by_filter.offsets[to] = corners[place];
        by_filter.values[to] = by_place.values[i];
      }
    }
  }
};

class SparseConvolution {
 public:
  /// `patch` is [taps..., channels].
  SparseConvolution(const compiler::Kernel& kernel, const JobContext& context, const Shape& image,
                    const Shape& patch)
      : inputs_(context.addresses_of(kernel.inputs)),
        result_(context.address_of(kernel.outputs[0])),
        simd_(context.simd().sparse),
        filters_(kernel.inputs[0].spec.shape.back()),
        patch_size_(element_count(patch)),
        image_size_(element_count(without_axis(image, 0))),
        places_(without_axis(kernel.inputs[0].spec.shape, rank_of(patch)),
                joined({image_size_}, ir::SparseAttributes::of(*kernel.node).position_strides)),
        places_in_image_(places_.size() / image[0]) {
    const StridedAxes taps(patch, joined(ir::SparseAttributes::of(*kernel.node).tap_strides, {1}));
    line_length_ = taps.shape.back();
    for (std::int64_t start = 0; start < patch_size_; start += line_length_)
      lines_.push_back(OffsetIterator(taps, start).next());
  }

  std::int64_t filter_blocks() const { return ceil_div(filters_, kBlockFilters); }

  void input_gradient(Bindings bindings, std::int64_t image) const {
    auto* result = result_.in<float>(bindings);
    std::fill_n(result + image * image_size_, image_size_, 0.0F);
    SparseBlock& block = SparseBlock::of_this_thread();
    const std::int64_t end = (image + 1) * places_in_image_;
    for (std::int64_t place = image * places_in_image_; place < end; place += kBlockPlaces) {
      const std::int64_t places = std::min(kBlockPlaces, end - place);
      for (std::int64_t filter = 0; filter < filters_; filter += kBlockFilters) {
        list(bindings, block, place, places, filter, patch_size_);
        const float* weights = inputs_[1].in<float>(bindings) + filter * patch_size_;
        for (const std::int64_t line : lines_) {
          simd_->add_product(block.by_place.rows(), places, weights, result + line, block.corners.data(),
                             line_length_);
          weights += line_length_;
        }
      }
    }
  }

  /// A task is a block of filters, over one of `parts` of the places.
  void kernel_gradient(Bindings bindings, std::int64_t task, std::int64_t parts) const {
    const std::int64_t part = task / filter_blocks();
    const std::int64_t filter = task % filter_blocks() * kBlockFilters;
    const std::int64_t filters = std::min(kBlockFilters, filters_ - filter);
    float* const result = result_.in<float>(bindings) + (part * filters_ + filter) * patch_size_;
    std::fill_n(result, filters * patch_size_, 0.0F);
    std::array<std::int32_t, kBlockFilters> rows{};
    for (std::int64_t i = 0; i < filters; ++i) rows[i] = static_cast<std::int32_t>(i * patch_size_);
    SparseBlock& block = SparseBlock::of_this_thread();
    const std::int64_t end = places_.size() * (part + 1) / parts;
    for (std::int64_t place = places_.size() * part / parts; place < end; place += kBlockPlaces) {
      const std::int64_t places = std::min(kBlockPlaces, end - place);
      list(bindings, block, place, places, filter, 1);
      block.sort_by_filter(places);
      float* to = result;
      for (const std::int64_t line : lines_) {
        simd_->add_product(block.by_filter.rows(), filters, inputs_[1].in<float>(bindings) + line, to,
                           rows.data(), line_length_);
        to += line_length_;
      }
    }
  }

 private:
  void list(Bindings bindings, SparseBlock& block, std::int64_t place, std::int64_t places,
            std::int64_t filter, std::int64_t step) const {
    OffsetIterator offsets(places_, place);
    std::generate_n(block.corners.begin(), places, [&] { return static_cast<std::int32_t>(offsets.next()); });
    const Matrix<const float> g{inputs_[0].in<float>(bindings), filters_, 1};
    simd_->list_nonzeros(g.from(place, filter), places, std::min(kBlockFilters, filters_ - filter),
                         static_cast<std::int32_t>(step), block.by_place.rows());
    runtime::count_flops(2.0 * block.by_place.starts[places] * static_cast<double>(patch_size_));
  }

  std::vector<Address> inputs_;
  Address result_;
  const SparseKernels* simd_;
  std::int64_t filters_, patch_size_, image_size_;
  StridedAxes places_;
  std::int64_t places_in_image_;
  std::vector<std::int64_t> lines_;  // where each run of a patch lies in the image, from its corner
  std::int64_t line_length_;
};

}  // namespace

Job sparse_convolution_job(const compiler::Kernel& kernel, const JobContext& context) {
  const bool to_input = kernel.node->op == ir::Op::SparseInputGradient;
  const Shape& result = kernel.node->spec.shape;
  const Shape& other = kernel.inputs[1].spec.shape;
  const Shape patch = without_axis(to_input ? other : without_axis(result, 0), 0);
  const SparseConvolution convolution(kernel, context, to_input ? result : other, patch);
  Job job = context.job_for(kernel);
  job.tasks = result[0] * (to_input ? 1 : convolution.filter_blocks());
  job.nanoseconds = 0.2 * static_cast<double>(kernel.inputs[0].spec.size()) +
                    0.03 * static_cast<double>(ir::SparseAttributes::of(*kernel.node).nonzeros) *
                        static_cast<double>(element_count(patch));
  job.run = [convolution, to_input, parts = result[0]](Bindings bindings, std::int64_t first,
                                                       std::int64_t last) {
    for (std::int64_t task = first; task < last; ++task)
      to_input ? convolution.input_gradient(bindings, task)
               : convolution.kernel_gradient(bindings, task, parts);
  };
  return job;
}

}  // namespace stoker::cpu
