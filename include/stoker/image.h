// Resampling of images, and of any other grid of values. Integers give float32, unless a function says
// otherwise.
#pragma once

#include "stoker/shaping.h"

namespace stoker::image {

enum class Filter : std::uint8_t { Linear, Cubic, Lanczos3, Lanczos5 };

/// Gives `axis` `extent` elements, so that what lay at t lies at t * scale + translation. Elements are
/// centred on halves, and those beyond the input are zero. With `antialias`, shrinking widens the filter.
Array resample(const Array& x, int axis, std::int64_t extent, const Array& scale, const Array& translation,
               Filter filter, bool antialias);

/// Gives `axis` `extent` elements, each a copy of the one under its centre.
Array resize_nearest(const Array& x, int axis, std::int64_t extent);

struct Sampling {
  bool interpolates = true;      ///< Linearly. Otherwise the nearest element is taken.
  std::optional<Border> border;  ///< Without one, all that lies outside is `fill`.
  Operand fill = 0;
};

/// Reads x[batch, space..., channels] at `coordinates`, an array of [batch, ...] for each spatial axis, and
/// gives [batch, ..., channels]. Integers are rounded, and keep their dtype.
Array sample(const Array& x, const Arrays& coordinates, const Sampling& sampling);

/// The eight numbers h with which (h0 x + h1 y + h2, h3 x + h4 y + h5) / (h6 x + h7 y + 1) takes each of
/// the points `from` to the same one of `to`. Both have the shape [batch, 4, 2].
Array homography(const Array& from, const Array& to);

/// Along the last axis. Hue is in turns.
Array rgb_to_hsv(const Array& rgb);
Array hsv_to_rgb(const Array& hsv);

}  // namespace stoker::image
