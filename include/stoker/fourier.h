// The discrete Fourier transform. Complex values are pairs of real arrays, which every device computes with.
#pragma once

#include <utility>

#include "stoker/array.h"

namespace stoker {

/// The real and imaginary parts of the transform along the last axis, of any length. Neither direction is
/// scaled. Without `imaginary`, the signal is real.
std::pair<Array, Array> fft(const Array& real, const std::optional<Array>& imaginary, bool inverse = false);

}  // namespace stoker
