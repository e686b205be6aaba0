#include "graph/text.h"

#include <array>
#include <cstdio>

namespace stoker {

std::string to_text(double value) {
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.10g", value);
  return digits.data();
}

std::string to_text(const Shape& shape) {
  std::string result = "(";
  for (std::size_t i = 0; i < shape.size(); ++i) result += text(i > 0 ? ", " : "", shape[i]);
  return result + (shape.size() == 1 ? ",)" : ")");
}

std::string to_text(const ArraySpec& spec) { return text(spec.dtype, spec.shape); }

std::string to_text(const std::vector<ArraySpec>& specs) {
  std::string list;
  for (const ArraySpec& spec : specs) list += text(list.empty() ? "" : ", ", spec);
  return "[" + list + "]";
}

std::string byte_size_text(std::size_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), unit == 0 ? "%.0f %s" : "%.1f %s", amount, kUnits[unit]);
  return digits.data();
}

}  // namespace stoker
