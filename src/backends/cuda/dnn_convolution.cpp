// Convolutions through cuDNN.
#include <algorithm>

#include "backends/cuda/libraries.h"

namespace stoker::cuda {
namespace {

/// One of the three convolutions.
struct Direction {
  decltype(CudnnApi::suggest_forward) suggest;
  decltype(CudnnApi::size_forward) size;
  decltype(CudnnApi::run_forward) run;
  /// Later algorithms use Fourier's or Winograd's transforms, which mix a result with inputs outside its
  /// window.
  int last_algorithm;
  Handle first, second, result;  // descriptors
  bool swaps_operands = false;
};

class DnnCall final : public gpu::LibraryCall {
 public:
  DnnCall(Library<CudnnApi>& dnn, const gpu::LibraryConvolution& c)
      : dnn_(dnn),
        api_(*dnn.api),
        type_(c.dtype == DType::Float32   ? kDnnFloat32
              : c.dtype == DType::Float16 ? kDnnFloat16
                                          : kDnnBFloat16),
        input_(images(c.input)),
        output_(images(c.output)),
        kernel_(create(api_.create_kernel, api_.destroy_kernel)),
        convolution_(create(api_.create_convolution, api_.destroy_convolution)),
        way_(direction(c.op)) {
    const auto [filters, height, width, channels] = c.kernel;
    described(api_.set_kernel(kernel_.get(), type_, kDnnChannelsLast, filters, channels, height, width));
    described(api_.set_convolution(convolution_.get(), c.padding[0], c.padding[1], c.strides[0], c.strides[1],
                                   c.dilations[0], c.dilations[1], kDnnCrossCorrelation, kDnnFloat32));
    described(api_.set_math(convolution_.get(), type_ != kDnnFloat32 ? kDnnTensorCores
                                                : c.allows_tf32      ? kDnnTf32
                                                                     : kDnnExact));
  }

  /// By cuDNN's estimates, since timings would make the choice differ from run to run.
  bool choose_algorithm(std::size_t most_scratch) {
    std::array<DnnSuggestion, 16> found{};
    int count = 0;
    if (way_.suggest(dnn_.handle, way_.first, way_.second, convolution_.get(), way_.result, found.size(),
                     &count, found.data()) != 0)
      return false;
    return std::ranges::any_of(std::span(found).first(count), [&](const DnnSuggestion& one) {
      if (one.status != 0 || one.determinism != kDnnDeterministic || one.algorithm > way_.last_algorithm)
        return false;
      algorithm_ = one.algorithm;
      // Its own figure may be for another precision.
      const Result status = way_.size(dnn_.handle, way_.first, way_.second, convolution_.get(), way_.result,
                                      algorithm_, &scratch_bytes_);
      return status == 0 && scratch_bytes_ <= most_scratch;
    });
  }

  std::int64_t scratch_bytes() const override { return static_cast<std::int64_t>(scratch_bytes_); }

  void queue(std::span<const ir::Place> arrays, ir::Place scratch) override {
    const std::scoped_lock lock(dnn_.mutex);
    const Context::Guard guard(dnn_.context);
    dnn_.check(api_.set_stream(dnn_.handle, dnn_.context.stream(gpu::Queue::Compute)), "take a stream");
    const float one = 1;
    const float zero = 0;
    const int first = way_.swaps_operands ? 1 : 0;
    dnn_.check(way_.run(dnn_.handle, &one, way_.first, pointer_at(arrays[first]), way_.second,
                        pointer_at(arrays[1 - first]), convolution_.get(), algorithm_, pointer_at(scratch),
                        scratch_bytes_, &zero, way_.result, pointer_at(arrays[2])),
               "convolve");
  }

 private:
  void described(Result status) const { dnn_.check(status, "describe a convolution"); }

  Descriptor create(Result (*make)(Handle*), Result (*destroy)(Handle)) const {
    Handle made = nullptr;
    described(make(&made));
    return {made, destroy};
  }

  Descriptor images(const std::array<int, 4>& shape) const {
    const auto [batch, height, width, channels] = shape;
    Descriptor made = create(api_.create_images, api_.destroy_images);
    described(api_.set_images(made.get(), kDnnChannelsLast, type_, batch, channels, height, width));
    return made;
  }

  Direction direction(ir::Op op) const {
    if (op == ir::Op::Conv)
      return {api_.suggest_forward, api_.size_forward, api_.run_forward, kDnnLastForwardProduct,
              input_.get(),         kernel_.get(),     output_.get()};
    if (op == ir::Op::ConvInputGradient)
      return {api_.suggest_input, api_.size_input, api_.run_input, kDnnLastInputProduct,
              kernel_.get(),      output_.get(),   input_.get(),   true};
    return {api_.suggest_kernel, api_.size_kernel, api_.run_kernel, kDnnLastKernelProduct,
            input_.get(),        output_.get(),    kernel_.get()};
  }

  Library<CudnnApi>& dnn_;
  const CudnnApi& api_;
  int type_;
  Descriptor input_, output_, kernel_, convolution_;
  Direction way_;
  int algorithm_ = 0;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<gpu::LibraryCall> plan_convolution(Library<CudnnApi>& dnn,
                                                   const gpu::LibraryConvolution& convolution,
                                                   std::int64_t most_scratch) {
  const std::scoped_lock lock(dnn.mutex);
  const Context::Guard guard(dnn.context);
  auto call = std::make_unique<DnnCall>(dnn, convolution);
  return call->choose_algorithm(most_scratch) ? std::move(call) : nullptr;
}

}  // namespace stoker::cuda
