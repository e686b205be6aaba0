// Everything Stoker throws. Each type reaches Python as the exception of the same name.
#pragma once

#include <stdexcept>

namespace stoker {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ValueError : Error {
  using Error::Error;
};

struct TypeError : Error {
  using Error::Error;
};

/// A label or an index lies outside the range that it selects from.
struct OutOfRangeError : ValueError {
  using ValueError::ValueError;
};

/// A traced array was asked for its value, or was used after its trace ended.
struct TraceError : TypeError {
  using TypeError::TypeError;
};

struct NotImplementedError : Error {
  using Error::Error;
};

struct OutOfMemoryError : Error {
  using Error::Error;
};

}  // namespace stoker
