#pragma once

#include <string>

namespace stoker::python {

/// The docstring of a public name, such as "sum" or "Array.reshape". The texts are in docstrings/. It is
/// empty for a name that has none yet, which tests/manual reports.
const char* doc(const std::string& name);

}  // namespace stoker::python
