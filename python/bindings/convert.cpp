#include "convert.h"

#include <algorithm>
#include <limits>
#include <span>

#include "array/number.h"
#include "array/state.h"
#include "array/tape.h"
#include "gil.h"
#include "graph/text.h"
#include "guard.h"
#include "stoker/elementwise.h"
#include "stoker/error.h"
#include "stoker/shaping.h"

namespace stoker::python {
namespace {

/// A method by which other objects, such as Keras' variables, give their value.
constexpr const char* kValueMethod = "__stoker_array__";
/// A method by which a number that a program takes anew at each call gives its array, for a dtype or for
/// None.
constexpr const char* kNumberMethod = "__stoker_number__";

nb::handle default_float_source;

DType default_float() {
  return default_float_source.is_valid() ? to_dtype(default_float_source()) : DType::Float32;
}

bool is_sequence(nb::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }
bool is_number(nb::handle object) { return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()); }

bool is_late_number(nb::handle object) {
  return !nb::isinstance<Array>(object) && !is_sequence(object) && !is_plain_numpy_value(object) &&
         nb::hasattr(object.type(), kNumberMethod);
}

Array late_number_as(nb::handle number, DType dtype) {
  return nb::cast<Array>(calling_python([&] { return number.attr(kNumberMethod)(to_numpy_dtype(dtype)); }));
}

/// Whether an Array stands for NumPy's float64, and narrows as that does.
bool is_host_double(nb::handle array) {
  return !array.type().is(nb::type<Array>()) && nb::hasattr(array.type(), "__stoker_narrows__");
}

std::optional<Array> as_own_array(nb::handle object, bool keep_double) {
  if (nb::isinstance<Array>(object)) {
    const auto& array = nb::cast<const Array&>(object);
    return !keep_double && is_host_double(object) ? astype(array, default_float()) : array;
  }
  if (keep_double && is_late_number(object) && nb::isinstance<nb::float_>(object.attr("value")))
    return late_number_as(object, DType::Float64);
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
  any_leaf(object, [](nb::handle leaf) {
    if (!is_plain_numpy_value(leaf)) admit(leaf);
    return false;
  });
  return calling_python([&] { return numpy().attr("asarray")(object); });
}

Array from_host(nb::handle object, const HostView& view, DType dtype) {
  Array array = detail::portable_array(view, dtype);
  if (is_inexact(dtype) && is_inexact(view.spec.dtype) && comes_back(object))
    detail::Tape::note_host_value(array);
  return array;
}

/// Whether NumPy has made objects of Python's integers, because 64 bits do not hold them.
bool has_huge_integers(nb::handle object, nb::handle ndarray) {
  return (PyLong_Check(object.ptr()) || is_sequence(object)) &&
         ndarray.attr("dtype").attr("hasobject").is(Py_True) &&
         !any_leaf(object, [](nb::handle) { return true; });
}

[[noreturn]] void refuse_integer(const std::string& integer, DType dtype) {
  throw std::overflow_error(text(integer, " does not fit ", dtype, ". Use a dtype that holds it."));
}

/// The first of the dense 64-bit `integers` that `dtype` does not hold.
std::optional<std::string> find_misfit(const HostView& integers, DType dtype) {
  const auto* values = static_cast<const std::int64_t*>(integers.data);
  for (const std::int64_t value : std::span(values, integers.spec.size())) {
    if (integers.spec.dtype == DType::UInt64 && value < 0) {
      if (dtype != DType::UInt64) return std::to_string(static_cast<std::uint64_t>(value));
    } else if (!detail::holds(dtype, value)) {
      return std::to_string(value);
    }
  }
  return std::nullopt;
}

Operand number_operand(nb::handle object, nb::handle value) {
  std::optional<std::int64_t> integer;
  if (PyLong_Check(value.ptr())) {
    using Limits = std::numeric_limits<std::int64_t>;
    int beyond = 0;
    integer = PyLong_AsLongLongAndOverflow(value.ptr(), &beyond);
    if (beyond != 0) integer = beyond > 0 ? Limits::max() : Limits::min();
  }
  return detail::operand_of({integer, [object](DType dtype) {
                               // Spares the usual case the way through NumPy.
                               std::int64_t small = 0;
                               const bool fits = PyLong_Check(object.ptr()) && nb::try_cast(object, small) &&
                                                 (!is_integer(dtype) || detail::holds(dtype, small));
                               return fits ? Operand(small).as(dtype) : to_array(object, dtype);
                             }});
}

}  // namespace

void set_default_float(nb::callable name_of_type) {
  default_float_source.dec_ref();
  default_float_source = name_of_type.release();
}

bool holds_double_array(nb::handle object) {
  return any_leaf(object, [](nb::handle leaf) {
    if (nb::isinstance<Array>(leaf) ? is_host_double(leaf) : !is_own(leaf) || is_late_number(leaf))
      return false;
    const DType dtype =
        nb::isinstance<Array>(leaf) ? nb::cast<const Array&>(leaf).dtype() : to_dtype(leaf.attr("dtype"));
    return dtype == DType::Float64 || dtype == DType::Complex128;
  });
}

bool is_array_like(nb::handle object) {
  return is_own(object) || is_number(object) || is_sequence(object) || is_numpy_value(object) ||
         PyComplex_Check(object.ptr()) || nb::hasattr(object.type(), "__dlpack__") ||
         nb::hasattr(object.type(), "__tf_tracing_type__");
}

Array to_array(nb::handle object, bool keep_double) {
  if (std::optional<Array> own = as_own_array(object, keep_double)) return *own;
  if (is_sequence(object) && any_leaf(object, is_own)) return stack(to_arrays(object, keep_double));
  const nb::object ndarray = as_ndarray(object);
  if (has_huge_integers(object, ndarray)) refuse_integer("a Python integer", DType::Int64);
  const HostView view = view_of(ndarray);
  DType dtype = view.spec.dtype;
  if (dtype == DType::Float64 && !keep_double) dtype = default_float();
  if (dtype == DType::Complex128 && !keep_double && default_float() != DType::Float64)
    dtype = DType::Complex64;
  if (dtype == DType::Int64 && (is_number(object) || is_sequence(object)) && !find_misfit(view, DType::Int32))
    dtype = DType::Int32;
  return from_host(object, view, dtype);
}

Array to_array(nb::handle object, DType dtype) {
  if (!is_number(object) && is_late_number(object)) return late_number_as(object, dtype);
  if (std::optional<Array> own = as_own_array(object, true)) return astype(*own, dtype);
  if (any_leaf(object, is_own)) {
    Arrays items;
    for (const nb::handle item : object) items.push_back(to_array(item, dtype));
    return stack(items);
  }
  nb::object ndarray = as_ndarray(object);
  if (has_huge_integers(object, ndarray)) {
    if (is_integer(dtype)) refuse_integer("a Python integer", dtype);
    ndarray = ndarray.attr("astype")("float64");
  }
  const HostView view = view_of(ndarray);
  if (is_integer(dtype) && is_integer(view.spec.dtype) && size_of(view.spec.dtype) == 8 &&
      (is_number(object) || is_sequence(object))) {
    if (const std::optional<std::string> misfit = find_misfit(view, dtype))
      refuse_integer("the integer " + *misfit, dtype);
  }
  return from_host(object, view, dtype);
}

Operand to_operand(nb::handle object, bool keep_double) {
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (PyFloat_Check(object.ptr()))
    return comes_back(object) ? number_operand(object, object) : PyFloat_AsDouble(object.ptr());
  if (PyLong_Check(object.ptr())) {
    std::int8_t small = 0;  // which every dtype holds
    return nb::try_cast(object, small) && small >= 0 ? small : number_operand(object, object);
  }
  if (is_late_number(object)) return number_operand(object, nb::object(object.attr("value")));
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
