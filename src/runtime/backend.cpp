#include "runtime/backend.h"

#include <cmath>

#include "graph/text.h"

namespace stoker::runtime {
namespace {

std::int64_t rows_of(const Shape& shape) { return shape.empty() ? 1 : shape[0]; }

std::int64_t row_of(const Shape& shape, std::int64_t position) {
  return position / (element_count(shape) / rows_of(shape));
}

/// A check's label names what it checks. A second line, if any, says what is demanded and gives the remedy.
std::string subject_of(const ir::Node& check, double value) {
  return text(check.label.substr(0, check.label.find('\n')), " ", value);
}

std::string complaint_of(const ir::Node& check, double value) {
  const std::string_view fault =
      std::isfinite(value) && std::trunc(value) != value ? " is not a whole number: " : " is out of range: ";
  if (const std::size_t line = check.label.find('\n'); line != std::string::npos)
    return text(fault, check.label.substr(line + 1));
  return text(fault, "it must be from ", check.get(ir::attr::low), " to ", check.get(ir::attr::high) - 1,
              ". Correct the data, or make the layer that it selects from larger.");
}

}  // namespace

IndexCheckError::IndexCheckError(const ir::Node& check, std::int64_t position, double value)
    : IndexCheckError({subject_of(check, value), complaint_of(check, value)}, check.spec.shape, position) {}

IndexCheckError::IndexCheckError(Words words, const Shape& shape, std::int64_t position)
    : OutOfRangeError(text(words.subject, shape.empty() ? "" : text(" in row ", row_of(shape, position)),
                           words.complaint)),
      words_(std::make_shared<const Words>(std::move(words))),
      rows_(rows_of(shape)),
      row_(row_of(shape, position)) {}

OutOfRangeError IndexCheckError::in_data_row(std::int64_t row) const {
  const OutOfRangeError error(text(words_->subject, " in row ", row, words_->complaint));
  return error;
}

}  // namespace stoker::runtime
