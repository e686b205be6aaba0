// Builds error messages: text("shape ", shape, " has ", 3, " axes").
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "stoker/shape.h"

namespace stoker {

std::string to_text(double value);
std::string to_text(const Shape& shape);
std::string to_text(const ArraySpec& spec);
std::string to_text(const std::vector<ArraySpec>& specs);
inline std::string_view to_text(std::string_view value) { return value; }
inline std::string_view to_text(DType dtype) { return name_of(dtype); }
std::string to_text(std::integral auto value) { return std::to_string(value); }

/// A size such as "1.2 GiB".
std::string byte_size_text(std::size_t bytes);

template <class... Parts>
std::string text(const Parts&... parts) {
  std::string result;
  ((result += to_text(parts)), ...);
  return result;
}

}  // namespace stoker
