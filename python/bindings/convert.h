// Python values as the engine's arguments.
//
// NumPy makes float64 without being asked, so such values narrow to the default float type unless
// float64 is requested or they meet an array that has it.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <climits>

#include "numpy.h"

namespace stoker::python {

/// `name_of_type()` gives the default float type. Without one it is float32.
void set_default_float(nb::callable name_of_type);

/// Whether `object` is an array of 64-bit floats or complex numbers, or a list that holds one.
bool holds_double_array(nb::handle object);

/// Whether arithmetic with `object` is ours to do, rather than its own type's.
bool is_array_like(nb::handle object);

Array to_array(nb::handle object, bool keep_double = false);
Array to_array(nb::handle object, DType dtype);
/// Valid for as long as `object` is.
Operand to_operand(nb::handle object, bool keep_double = false);

/// From one integer or a sequence of them.
Shape to_shape(nb::handle object);

/// How a parameter of type T is received from Python.
template <class T>
struct Parameter {
  using Received = T;
  static T convert(T value, bool /*keep_double*/) { return value; }
};

#define STOKER_PARAMETER(Type, expression)                                                           \
  template <>                                                                                        \
  struct Parameter<Type> {                                                                           \
    using Received = nb::handle;                                                                     \
    static Type convert(nb::handle object, [[maybe_unused]] bool keep_double) { return expression; } \
  };

inline Axes to_axes(nb::handle object) {
  Axes axes;
  for (const std::int64_t axis : to_shape(object))
    axes.push_back(static_cast<int>(std::clamp<std::int64_t>(axis, INT_MIN, INT_MAX)));
  return axes;
}

Arrays to_arrays(nb::handle sequence, bool keep_double = false);

STOKER_PARAMETER(Array, to_array(object, keep_double))
STOKER_PARAMETER(Arrays, to_arrays(object, keep_double))
STOKER_PARAMETER(Operand, to_operand(object, keep_double))
STOKER_PARAMETER(Shape, to_shape(object))
STOKER_PARAMETER(Axes, to_axes(object))
STOKER_PARAMETER(DType, to_dtype(object))
STOKER_PARAMETER(std::optional<Array>,
                 object.is_none() ? std::nullopt : std::optional(to_array(object, keep_double)))
STOKER_PARAMETER(std::optional<Shape>, object.is_none() ? std::nullopt : std::optional(to_shape(object)))
STOKER_PARAMETER(std::optional<Axes>, object.is_none() ? std::nullopt : std::optional(to_axes(object)))
STOKER_PARAMETER(std::optional<DType>, object.is_none() ? std::nullopt : std::optional(to_dtype(object)))
#undef STOKER_PARAMETER

/// `function`, taking what Python users pass: NumPy arrays, lists, numbers, dtype names.
template <class Result, class... Parameters>
auto lenient(Result (*function)(Parameters...)) {
  return [function](const Parameter<std::decay_t<Parameters>>::Received&... arguments) {
    const auto is_double = []<class T>(const T& argument) {
      if constexpr (std::same_as<T, nb::handle>) return holds_double_array(argument);
      return false;
    };
    const bool keep_double = (is_double(arguments) || ...);
    return function(Parameter<std::decay_t<Parameters>>::convert(arguments, keep_double)...);
  };
}

}  // namespace stoker::python
