#include "docstrings.h"

#include <map>
#include <string_view>

#include "graph/text.h"

namespace stoker::python {
namespace {

using Docstrings = std::map<std::string, std::string>;
using Words = std::string_view;

constexpr Words kSameDtype = "An array of the results, in the dtype of the input.";
constexpr Words kFloats = "An array of floats. Integers give float32.";
constexpr Words kReals = "An array of real numbers.";
constexpr Words kBooleans = "An array of booleans.";

Docstrings::value_type elementwise_doc(Words name, Words summary, Words parameters, Words result,
                                       Words arguments, Words printed) {
  return {std::string(name), text(summary, "\n\nArgs:\n    ", parameters, "\n\nReturns:\n    ", result,
                                  "\n\nExample:\n    >>> sk.", name, "(", arguments, ")\n    ", printed)};
}

Docstrings all_docstrings() {
  const auto unary = [](Words name, Words summary, Words result, Words arguments, Words printed) {
    const Words parameters = "x: An array, or anything that `sk.array` takes.";
    return elementwise_doc(name, summary, parameters, result, arguments, printed);
  };
  const auto binary = [](Words name, Words summary, Words result, Words arguments, Words printed) {
    const Words parameters =
        "x1: An array, or anything that `sk.array` takes.\n"
        "    x2: A second one. The two broadcast together, and are promoted to one dtype.";
    return elementwise_doc(name, summary, parameters, result, arguments, printed);
  };
  Docstrings docstrings = {
#include "docstrings/array.def"
#include "docstrings/creation.def"
#include "docstrings/elementwise.def"
#include "docstrings/indexing.def"
#include "docstrings/math.def"
#include "docstrings/nn.def"
#include "docstrings/reductions.def"
#include "docstrings/runtime.def"
#include "docstrings/shaping.def"
  };
  for (auto& [name, words] : docstrings) {
    if (words.starts_with('\n')) words = words.substr(1, words.size() - 2);  // a raw string's first and last
  }
  return docstrings;
}

}  // namespace

const char* doc(const std::string& name) {
  static const Docstrings docstrings = all_docstrings();
  const auto found = docstrings.find(name);
  return found == docstrings.end() ? "" : found->second.c_str();
}

}  // namespace stoker::python
