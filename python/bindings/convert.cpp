#include "convert.h"

#include <algorithm>
#include <limits>

#include "array/state.h"
#include "gil.h"
#include "graph/text.h"
#include "stoker/elementwise.h"
#include "stoker/error.h"
#include "stoker/shaping.h"

namespace stoker::python {
namespace {

/// A method by which other objects, such as Keras' variables, give their value.
constexpr const char* kValueMethod = "__stoker_array__";

nb::handle default_float_source;

DType default_float() {
  return default_float_source.is_valid() ? to_dtype(default_float_source()) : DType::Float32;
}

bool is_sequence(nb::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }
bool is_number(nb::handle object) { return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()); }

std::optional<Array> as_own_array(nb::handle object) {
  if (nb::isinstance<Array>(object)) return nb::cast<Array>(object);
  if (!is_number(object) && !is_sequence(object) && nb::hasattr(object.type(), kValueMethod))
    return nb::cast<Array>(calling_python(object.attr(kValueMethod)));
  return std::nullopt;
}

/// Whether any item of nested lists satisfies `test`.
bool any_leaf(nb::handle object, const auto& test, int depth = 0) {
  constexpr int kDeepest = 64;  // NumPy's limit. It also ends a list that contains itself.
  if (!is_sequence(object)) return !is_number(object) && test(object);
  if (depth > kDeepest) throw ValueError("array: the lists are nested too deeply");
  return std::any_of(object.begin(), object.end(),
                     [&](nb::handle item) { return any_leaf(item, test, depth + 1); });
}

bool is_own(nb::handle object) {
  return nb::isinstance<Array>(object) || nb::hasattr(object.type(), kValueMethod);
}

nb::object as_ndarray(nb::handle object) {
  if (object.is_none()) throw TypeError("expected an array or a number, but received None");
  return calling_python([&] { return numpy().attr("asarray")(object); });
}

/// Python's integers are int32 where they fit.
bool fits_int32(nb::handle ndarray) {
  using Limits = std::numeric_limits<std::int32_t>;
  const HostView view = view_of(ndarray);
  const auto* values = static_cast<const std::int64_t*>(view.data);
  return std::all_of(values, values + view.spec.size(),
                     [](std::int64_t v) { return v >= Limits::min() && v <= Limits::max(); });
}

}  // namespace

void set_default_float(nb::callable name_of_type) {
  default_float_source.dec_ref();
  default_float_source = name_of_type.release();
}

bool holds_double_array(nb::handle object) {
  return any_leaf(object, [](nb::handle leaf) {
    if (!is_own(leaf)) return false;
    const DType dtype =
        nb::isinstance<Array>(leaf) ? nb::cast<const Array&>(leaf).dtype() : to_dtype(leaf.attr("dtype"));
    return dtype == DType::Float64 || dtype == DType::Complex128;
  });
}

bool is_array_like(nb::handle object) {
  return is_own(object) || is_number(object) || is_sequence(object) || is_numpy_value(object) ||
         PyComplex_Check(object.ptr());
}

Array to_array(nb::handle object, bool keep_double) {
  if (std::optional<Array> own = as_own_array(object)) return *own;
  if (is_sequence(object) && any_leaf(object, is_own)) return stack(to_arrays(object, keep_double));
  const nb::object ndarray = as_ndarray(object);
  const HostView view = view_of(ndarray);
  DType dtype = view.spec.dtype;
  if (dtype == DType::Float64 && !keep_double) dtype = default_float();
  if (dtype == DType::Complex128 && !keep_double && default_float() != DType::Float64)
    dtype = DType::Complex64;
  if (dtype == DType::Int64 && (is_number(object) || is_sequence(object)) && fits_int32(ndarray))
    dtype = DType::Int32;
  return detail::portable_array(view, dtype);
}

Array to_array(nb::handle object, DType dtype) {
  if (any_leaf(object, is_own)) return astype(to_array(object, dtype == DType::Float64), dtype);
  return detail::portable_array(view_of(as_ndarray(object)), dtype);
}

Operand to_operand(nb::handle object, bool keep_double) {
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (std::int64_t integer = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, integer)) return integer;
  return to_array(object, keep_double);
}

Arrays to_arrays(nb::handle sequence, bool keep_double) {
  Arrays arrays;
  for (const nb::handle item : sequence) arrays.push_back(to_array(item, keep_double));
  return arrays;
}

Shape to_shape(nb::handle object) {
  const auto to_integer = [&](nb::handle item) {
    if (!PyIndex_Check(item.ptr()))
      throw TypeError(text("shapes and axes are integers, but received ", nb::repr(object).c_str()));
    const Py_ssize_t integer = PyNumber_AsSsize_t(item.ptr(), PyExc_OverflowError);
    if (integer == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    return integer;
  };
  const bool is_single = nb::hasattr(object, "ndim") ? nb::cast<int>(object.attr("ndim")) == 0
                                                     : !nb::isinstance<nb::iterable>(object);
  if (is_single) return {to_integer(object)};
  Shape shape;
  for (const nb::handle item : object) shape.push_back(to_integer(item));
  return shape;
}

}  // namespace stoker::python
