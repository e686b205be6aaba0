// The FFT as small matrix products. So it runs on every device's fastest kernel, fuses with its neighbours,
// and needs no rule of its own for gradients, batches or replicas.
#include "stoker/fourier.h"

#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "graph/convert.h"
#include "ops/arguments.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/products.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

/// Longer transforms are cheaper in stages. From 64, a GPU may also round a product's operands to TF32.
constexpr std::int64_t kMostRadix = 63;

/// Complex rows. No imaginary part means zeros, which saves half of a product.
struct Signal {
  Array real;
  std::optional<Array> imaginary;

  std::int64_t length() const { return real.shape().back(); }
  Signal map(FunctionRef<Array(const Array&)> function) const {
    return {function(real), imaginary ? std::optional(function(*imaginary)) : std::nullopt};
  }
  Signal reshaped(const Shape& shape) const {
    return map([&](const Array& part) { return reshape(part, shape); });
  }
};

/// At least one of `a` and `b` has both parts, and so has the result.
Signal complex_product(const Signal& a, const Signal& b,
                       FunctionRef<Array(const Array&, const Array&)> times) {
  const Array real = times(a.real, b.real);
  if (!a.imaginary) return {real, times(a.real, b.imaginary.value())};
  if (!b.imaginary) return {real, times(*a.imaginary, b.real)};
  return {real - times(*a.imaginary, *b.imaginary),
          times(a.real, *b.imaginary) + times(*a.imaginary, b.real)};
}

Signal operator*(const Signal& a, const Signal& b) {
  return complex_product(a, b, [](const Array& x, const Array& y) { return x * y; });
}

Signal complex_matmul(const Signal& a, const Signal& b) {
  return complex_product(a, b, [](const Array& x, const Array& y) { return matmul(x, y); });
}

/// exp(2 pi i power / n), exactly at the quarter turns.
std::complex<double> root_of_unity(std::int64_t power, std::int64_t n) {
  const std::int64_t quarters = 4 * ((power % n + n) % n);
  const double within = static_cast<double>(quarters % n) / static_cast<double>(n);
  std::complex<double> root = std::polar(1.0, within * std::numbers::pi / 2);
  for (std::int64_t turn = 0; turn < quarters / n; ++turn) root = {-root.imag(), root.real()};
  return root;
}

/// The factor of `n` for the first of the fewest, and most nearly equal, stages. It is 1 if there is none.
std::int64_t first_radix(std::int64_t n) {
  const double stages = std::ceil(std::log(n) / std::log(kMostRadix));
  const auto even_share = std::llround(std::pow(n, 1 / stages));
  std::int64_t radix = 1;
  for (std::int64_t factor = 2; factor <= kMostRadix && (factor <= even_share || radix == 1); ++factor) {
    if (n % factor == 0) radix = factor;
  }
  return radix;
}

/// Transforms the rows of matrices.
class FourierTransform {
 public:
  FourierTransform(DType dtype, bool inverse) : dtype_(dtype), sign_(inverse ? 1 : -1) {}

  Signal operator()(const Signal& x) const {
    const std::int64_t n = x.length();
    if (n <= kMostRadix) return complex_matmul(x, powers(n, n, n));
    const std::int64_t radix = first_radix(n);
    return radix > 1 ? in_stages(x, radix) : as_convolution(x);
  }

 private:
  /// Roots of unity from the host, since a device's float32 sine would cost several bits.
  Signal table(const Shape& shape, FunctionRef<std::complex<double>(std::int64_t)> element) const {
    std::vector<double> real(element_count(shape));
    std::vector<double> imaginary(real.size());
    for (std::int64_t i = 0; i < std::ssize(real); ++i) {
      const std::complex<double> value = element(i);
      real[i] = value.real();
      imaginary[i] = value.imag();
    }
    const ArraySpec spec{DType::Float64, shape};
    return {Array(HostView{real.data(), spec}, dtype_), Array(HostView{imaginary.data(), spec}, dtype_)};
  }

  /// The n-th root of unity, to the power of row times column.
  Signal powers(std::int64_t rows, std::int64_t columns, std::int64_t n) const {
    return table({rows, columns},
                 [&](std::int64_t i) { return root_of_unity(sign_ * (i / columns) * (i % columns), n); });
  }

  /// Cooley and Tukey: fold each row into a matrix, and transform its columns and then its rows.
  Signal in_stages(const Signal& x, std::int64_t radix) const {
    const std::int64_t n = x.length();
    const Shape folded{x.real.shape()[0], radix, n / radix};
    const Signal columns = complex_matmul(powers(radix, radix, radix), x.reshaped(folded));
    const Signal rows = (*this)((columns * powers(radix, n / radix, n)).reshaped({-1, n / radix}));
    return rows.reshaped(folded).map(
        [&](const Array& part) { return reshape(swapaxes(part, 1, 2), {-1, n}); });
  }

  /// Bluestein, for lengths with no small factor: j k is (j^2 + k^2 - (k - j)^2) / 2, so the transform is a
  /// convolution with a chirp, which may be padded to any length.
  Signal as_convolution(const Signal& x) const {
    const std::int64_t n = x.length();
    const auto padded = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * n - 1)));
    const auto chirp_at = [&](std::int64_t j) { return root_of_unity(sign_ * j * j, 2 * n); };
    const Signal chirp = table({1, n}, chirp_at);
    const Signal filter = table({1, padded}, [&](std::int64_t i) {
      const std::int64_t lag = std::min(i, padded - i);
      return lag < n ? std::conj(chirp_at(lag)) / static_cast<double>(padded) : 0.0;
    });
    const Signal y = (x * chirp).map([&](const Array& part) { return pad(part, {{0, 0}, {0, padded - n}}); });
    const FourierTransform forward(dtype_, false);
    const Signal filtered = FourierTransform(dtype_, true)(forward(y) * forward(filter));
    return filtered.map([&](const Array& part) { return detail::slice_axis(part, 1, 0, n); }) * chirp;
  }

  DType dtype_;
  std::int64_t sign_;
};

}  // namespace

std::pair<Array, Array> fft(const Array& real, const std::optional<Array>& imaginary, bool inverse) {
  const DeviceScope scope = detail::beside(real);
  const Shape& shape = real.shape();
  if (shape.empty()) throw ValueError("fft: a scalar has no axis to transform. Give it one.");
  if (imaginary && imaginary->shape() != shape) {
    throw ValueError(
        text("fft: the real part has shape ", shape, " and the imaginary ", imaginary->shape(), "."));
  }
  const DType dtype = detail::inexact_dtype(result_type(real, imaginary.value_or(real)));
  detail::require_real("fft", dtype);
  detail::require_indexable("fft", shape.back());
  if (real.size() == 0) return {zeros(shape, dtype), zeros(shape, dtype)};

  const DType wide = compute_dtype(dtype);
  const Signal rows = Signal{real, imaginary}.map(
      [&](const Array& part) { return reshape(astype(part, wide), {-1, shape.back()}); });
  const Signal spectrum = FourierTransform(wide, inverse)(rows).map(
      [&](const Array& part) { return astype(reshape(part, shape), dtype); });
  return {spectrum.real, spectrum.imaginary.value()};
}

}  // namespace stoker
