// cuDNN's handles, and its convolutions with the channels last.
#include <array>
#include <cstring>

#include "dnn.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct cudnnTensorStruct {
  std::int64_t count, channels, height, width;
  cudnnDataType_t type;

  std::int64_t size() const { return count * channels * height * width; }
  std::int64_t bytes() const { return size() * (type == CUDNN_DATA_FLOAT ? 4 : 2); }
  std::int64_t at(std::int64_t n, std::int64_t row, std::int64_t column) const {
    return ((n * height + row) * width + column) * channels;
  }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  std::array<int, 2> padding, strides, dilations;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr std::size_t kWorkspaceBytes = 1 << 16;
constexpr int kRightAlgorithm = 1;

template <class T>
cudnnStatus_t make(T** handle) {
  return status_of("cudnnCreateDescriptor", [&] { *handle = create(T{}); });
}

cudnnStatus_t destroy(const void* handle) {
  return status_of("cudnnDestroyDescriptor", [&] { retire(handle); });
}

template <class T>
cudnnStatus_t describe(T* handle, cudnnTensorFormat_t format, const T& shape) {
  return status_of("cudnnSetDescriptor", [&] {
    const std::set types{CUDNN_DATA_FLOAT, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16};
    require(format == CUDNN_TENSOR_NHWC && types.contains(shape.type) && shape.size() > 0,
            CUDA_ERROR_NOT_SUPPORTED, "the stand-in takes floats of 16 and 32 bits, with the channels last");
    live(handle) = shape;
  });
}

/// Of the images, the kernel and the output.
enum class Wanted : std::uint8_t { Input, Kernel, Output };

struct Convolution {
  cudnnTensorStruct x, w, y;
  cudnnConvolutionStruct how;

  Convolution(cudnnTensorStruct* input, cudnnFilterStruct* kernel, cudnnTensorStruct* output,
              cudnnConvolutionStruct* convolution)
      : x(live(input)),
        w(static_cast<const cudnnTensorStruct&>(live(kernel))),
        y(live(output)),
        how(live(convolution)) {
    const auto positions = [&](int axis, std::int64_t extent, std::int64_t taps) {
      return 1 +
             (extent + 2L * how.padding[axis] - ((taps - 1) * how.dilations[axis] + 1)) / how.strides[axis];
    };
    require(y.count == x.count && y.channels == w.count && x.channels == w.channels &&
                y.height == positions(0, x.height, w.height) && y.width == positions(1, x.width, w.width),
            CUDA_ERROR_INVALID_VALUE, "the output has the size that the convolution gives");
    require(x.type == w.type && x.type == y.type, CUDA_ERROR_NOT_SUPPORTED, "the three arrays have one type");
    require(x.type != CUDNN_DATA_BFLOAT16 || current_context()->capability >= 80, CUDA_ERROR_NOT_SUPPORTED,
            "bfloat16 needs compute capability 8.0");
  }

  /// Visits the channels of an input pixel, those of a tap of one filter, and the output that they meet in.
  void for_each_meeting(const auto& visit) const {
    for (std::int64_t place = 0; place < y.size() / y.channels; ++place) {
      for (std::int64_t tap = 0; tap < w.height * w.width; ++tap) {
        const std::int64_t row =
            place / y.width % y.height * how.strides[0] - how.padding[0] + tap / w.width * how.dilations[0];
        const std::int64_t column =
            place % y.width * how.strides[1] - how.padding[1] + tap % w.width * how.dilations[1];
        if (row < 0 || row >= x.height || column < 0 || column >= x.width) continue;
        for (std::int64_t filter = 0; filter < w.count; ++filter)
          visit(x.at(place / y.width / y.height, row, column), w.at(filter, tap / w.width, tap % w.width),
                place * y.channels + filter);
      }
    }
  }

  void compute(Wanted wanted, const std::vector<Range>& ranges) const {
    const std::array sizes{x.size(), w.size(), y.size()};
    const auto result = static_cast<std::size_t>(wanted);
    std::array<std::vector<double>, 3> all;
    for (std::size_t i = 0; i < 3; ++i) {
      all[i].resize(sizes[i], machine().planned_failures.contains("library arithmetic") ? 1 : 0);
      with_elements(x.type, ranges[i], [&](const auto* given) {
        for (std::int64_t n = 0; i != result && n < sizes[i]; ++n)
          all[i][n] = how.math == CUDNN_FMA_MATH ? float{given[n]} : to_tf32(given[n]);
      });
    }
    for_each_meeting([&](std::int64_t pixel, std::int64_t tap, std::int64_t output) {
      double* const in = all[0].data() + pixel;
      double* const weights = all[1].data() + tap;
      double& out = all[2][output];
      for (std::int64_t c = 0; wanted == Wanted::Input && c < x.channels; ++c) in[c] += weights[c] * out;
      for (std::int64_t c = 0; wanted == Wanted::Kernel && c < x.channels; ++c) weights[c] += in[c] * out;
      for (std::int64_t c = 0; wanted == Wanted::Output && c < x.channels; ++c) out += in[c] * weights[c];
    });
    with_elements(x.type, ranges[result], [&](auto* to) {
      for (const double sum : all[result]) *to++ = static_cast<float>(sum);
    });
  }
};

/// The best two are a transform, and one that is not deterministic.
template <class Suggestion>
cudnnStatus_t suggest(const std::function<Convolution()>& convolution, int most, int* count,
                      Suggestion* results) {
  return status_of("cudnnGetAlgorithm", [&] {
    convolution();
    *count = std::min(most, 3);
    for (int i = 0; i < *count; ++i) {
      results[i] = {static_cast<decltype(Suggestion::algo)>(std::array{5, 0, kRightAlgorithm}[i]),
                    CUDNN_STATUS_SUCCESS};
      results[i].determinism = i == 1 ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC;
    }
  });
}

cudnnStatus_t size_workspace(std::size_t* bytes) {
  return status_of("cudnnGetWorkspaceSize", [&] { *bytes = kWorkspaceBytes; });
}

struct Call {
  cudnnHandle_t handle;
  const void *alpha, *beta;
  int algorithm;
  void* workspace;
  std::size_t workspace_bytes;

  cudnnStatus_t queue(const std::function<Convolution()>& described, Wanted wanted,
                      std::array<const void*, 3> arrays) const {
    return status_of("cudnnConvolution", [&] {
      const Convolution c = described();
      require(algorithm == kRightAlgorithm, CUDA_ERROR_NOT_SUPPORTED,
              "the algorithm is deterministic, and no transform");
      require(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,
              CUDA_ERROR_NOT_SUPPORTED, "the stand-in does not scale");
      require(workspace_bytes >= kWorkspaceBytes, CUDA_ERROR_INVALID_VALUE,
              "the workspace is as large as was asked for");
      const auto range = [&](const void* data, std::size_t bytes) {
        return aligned_range(handle, data, bytes);
      };
      const std::vector ranges{range(arrays[0], c.x.bytes()), range(arrays[1], c.w.bytes()),
                               range(arrays[2], c.y.bytes()), range(workspace, workspace_bytes)};
      if (c.x.type != CUDNN_DATA_FLOAT) count("16-bit convolution");
      enqueue(handle->stream, [=] {
        std::memset(ranges[3].use(), 0xFF, kWorkspaceBytes);
        c.compute(wanted, ranges);
      });
    });
  }
};

}  // namespace

std::size_t cudnnGetVersion() { return std::stoul(setting("STAND_IN_CUDNN", "92800")); }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return status_of("cudnnCreate", [&] {
    forbid_during_capture();
    *handle = create(cudnnContext{current_context()});
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return status_of("cudnnSetStream", [&] { live(handle).stream = stream; });
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* handle) { return make(handle); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* handle) { return make(handle); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* handle) { return make(handle); }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t handle) { return destroy(handle); }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t handle) { return destroy(handle); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t handle) {
  return destroy(handle);
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t handle, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  return describe(handle, format, {n, c, h, w, type});
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t handle, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return describe(handle, format, {{k, c, h, w, type}});
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t handle, int pad_h, int pad_w,
                                              int u, int v, int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t type) {
  return status_of("cudnnSetConvolution2dDescriptor", [&] {
    require(pad_h >= 0 && pad_w >= 0 && mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT,
            CUDA_ERROR_INVALID_VALUE, "a float32 cross-correlation, with no negative padding");
    live(handle) = {{pad_h, pad_w}, {u, v}, {dilation_h, dilation_w}};
  });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t handle, cudnnMathType_t math) {
  return status_of("cudnnSetConvolutionMathType", [&] { live(handle).math = math; });
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                     cudnnFilterDescriptor_t w,
                                                     cudnnConvolutionDescriptor_t how,
                                                     cudnnTensorDescriptor_t y, int most, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
  return suggest([&] { return Convolution(x, w, y, how); }, most, count, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t, cudnnFilterDescriptor_t w,
                                                          cudnnTensorDescriptor_t y,
                                                          cudnnConvolutionDescriptor_t how,
                                                          cudnnTensorDescriptor_t x, int most, int* count,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* results) {
  return suggest([&] { return Convolution(x, w, y, how); }, most, count, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                            cudnnTensorDescriptor_t y,
                                                            cudnnConvolutionDescriptor_t how,
                                                            cudnnFilterDescriptor_t w, int most, int* count,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  return suggest([&] { return Convolution(x, w, y, how); }, most, count, results);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                      cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t,
                                                      cudnnTensorDescriptor_t, cudnnConvolutionFwdAlgo_t,
                                                      std::size_t* bytes) {
  return size_workspace(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t, cudnnConvolutionDescriptor_t,
    cudnnTensorDescriptor_t, cudnnConvolutionBwdDataAlgo_t, std::size_t* bytes) {
  return size_workspace(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnConvolutionDescriptor_t,
    cudnnFilterDescriptor_t, cudnnConvolutionBwdFilterAlgo_t, std::size_t* bytes) {
  return size_workspace(bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_is,
                                      const void* x, cudnnFilterDescriptor_t w_is, const void* w,
                                      cudnnConvolutionDescriptor_t how, cudnnConvolutionFwdAlgo_t algorithm,
                                      void* workspace, std::size_t bytes, const void* beta,
                                      cudnnTensorDescriptor_t y_is, void* y) {
  return Call{handle, alpha, beta, algorithm, workspace, bytes}.queue(
      [&] { return Convolution(x_is, w_is, y_is, how); }, Wanted::Output, {x, w, y});
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t w_is, const void* w,
                                           cudnnTensorDescriptor_t y_is, const void* y,
                                           cudnnConvolutionDescriptor_t how,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           std::size_t bytes, const void* beta, cudnnTensorDescriptor_t x_is,
                                           void* x) {
  return Call{handle, alpha, beta, algorithm, workspace, bytes}.queue(
      [&] { return Convolution(x_is, w_is, y_is, how); }, Wanted::Input, {x, w, y});
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x_is, const void* x,
                                             cudnnTensorDescriptor_t y_is, const void* y,
                                             cudnnConvolutionDescriptor_t how,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace,
                                             std::size_t bytes, const void* beta,
                                             cudnnFilterDescriptor_t w_is, void* w) {
  return Call{handle, alpha, beta, algorithm, workspace, bytes}.queue(
      [&] { return Convolution(x_is, w_is, y_is, how); }, Wanted::Kernel, {x, w, y});
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
