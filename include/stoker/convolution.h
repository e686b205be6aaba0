// Convolution and pooling over arrays of [batch, space..., channels], with any number of spatial axes.
#pragma once

#include "stoker/array.h"

namespace stoker {

enum class Padding : std::uint8_t {
  Valid,  ///< None: every window lies inside.
  Same,   ///< Enough for a result at every stride. An odd element goes at the end.
};

/// Each list has a number for each spatial axis, or one for all.
struct WindowOptions {
  Shape strides{1};
  Shape dilations{1};
  Padding padding = Padding::Valid;
};

/// `kernel` is [taps..., channels of a group, filters]. With one channel in a group, it is depthwise.
Array conv(const Array& x, const Array& kernel, const WindowOptions& options = {});

/// The transpose of a convolution of an array with spatial extents `space`, whose padding starts with
/// `before` elements. `kernel` is that convolution's: [taps..., channels of the result, channels of x].
Array conv_transpose(const Array& x, const Array& kernel, const Shape& space, const Shape& before,
                     const Shape& strides = {1}, const Shape& dilations = {1});

/// Of equal maxima, the first gets the gradient.
Array max_pool(const Array& x, const Shape& size, const WindowOptions& options);
/// Padding does not count towards an average.
Array average_pool(const Array& x, const Shape& size, const WindowOptions& options);

/// Result i of n pools the elements from floor(i * extent / n) up to ceil((i + 1) * extent / n).
Array adaptive_max_pool(const Array& x, const Shape& space);
Array adaptive_average_pool(const Array& x, const Shape& space);

}  // namespace stoker
