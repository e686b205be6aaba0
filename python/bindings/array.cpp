#include <nanobind/stl/string.h>

#include "array/tape.h"
#include "array/trace.h"
#include "backends/registry.h"
#include "convert.h"
#include "docstrings.h"
#include "graph/text.h"
#include "guard.h"
#include "stoker/stoker.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;
using Binary = Array (*)(const Operand&, const Operand&);

std::optional<std::int64_t> to_bound(nb::handle bound) {
  return bound.is_none() ? std::nullopt : std::optional(to_shape(nb::make_tuple(bound))[0]);
}

/// x[i : i + 8] has a known shape, even for a traced i.
std::optional<Stretch> to_stretch(nb::handle slice) {
  Array* start = nullptr;
  Array* stop = nullptr;
  if (!slice.attr("step").is_none() || !nb::try_cast(slice.attr("start"), start) ||
      !nb::try_cast(slice.attr("stop"), stop) || start == nullptr || stop == nullptr || start->ndim() > 0)
    return std::nullopt;
  const std::optional<double> length = detail::added_constant(*stop, *start);
  if (!length || !is_integer(stop->dtype())) return std::nullopt;
  return Stretch{*start, std::max<std::int64_t>(static_cast<std::int64_t>(*length), 0)};
}

Subscript to_subscript(nb::handle item) {
  if (item.is_none()) return NewAxis{};
  if (item.is(Py_Ellipsis)) return Ellipsis{};
  if (PySlice_Check(item.ptr())) {
    if (std::optional<Stretch> stretch = to_stretch(item)) return *stretch;
    return Slice{to_bound(item.attr("start")), to_bound(item.attr("stop")), to_bound(item.attr("step"))};
  }
  if (PyLong_Check(item.ptr()) && !PyBool_Check(item.ptr())) return to_shape(item)[0];
  const Array indices = to_array(item);
  return indices.size() == 0 && PyList_Check(item.ptr()) ? astype(indices, DType::Int32) : indices;
}

Array get_item(const Array& x, nb::handle key) {
  std::vector<Subscript> subscripts;
  for (const nb::handle item : PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key))
    subscripts.push_back(to_subscript(item));
  return index(x, subscripts);
}

std::string represent(const Array& x) {
  if (x.is_traced()) return text("Array(traced, shape=", x.shape(), ", dtype=", x.dtype(), ")");
  const nb::str values(
      numpy().attr("array2string")(to_ndarray(x), "separator"_a = ", ", "prefix"_a = "Array("));
  return text("Array(", values.c_str(), ", dtype=", x.dtype(), ")");
}

nb::object to_number(const Array& x) {
  if (x.size() != 1)
    throw TypeError(
        text("an array of shape ", x.shape(), " is not a single number. Reduce it first, with sum or mean."));
  return hand_out(x).attr("item")();
}

void bind_operator(nb::class_<Array>& type, const std::string& name, Binary function,
                   bool has_reflection = true) {
  for (const bool reflected : {false, true}) {
    if (reflected && !has_reflection) break;
    const std::string method = text(reflected ? "__r" : "__", name, "__");
    const bool is_equality = name == "eq" || name == "ne";
    const std::string signature =
        text("def ", method, "(self, other: object, /) -> ", is_equality ? "typing.Any" : "Array");
    type.def(
        method.c_str(),
        [function, reflected](nb::handle self, nb::handle other) -> nb::object {
          if (!is_array_like(other)) return nb::borrow(Py_NotImplemented);
          return nb::cast(reflected ? lenient(function)(other, self) : lenient(function)(self, other));
        },
        "other"_a.none(), nb::sig(signature.c_str()));
  }
}

void bind_operators(nb::class_<Array>& type) {
  bind_operator(type, "add", add);
  bind_operator(type, "sub", subtract);
  bind_operator(type, "mul", multiply);
  bind_operator(type, "truediv", divide);
  bind_operator(type, "floordiv", floor_divide);
  bind_operator(type, "mod", mod);
  bind_operator(type, "pow", power);
  bind_operator(type, "and", bitwise_and);
  bind_operator(type, "or", bitwise_or);
  bind_operator(type, "xor", bitwise_xor);
  bind_operator(type, "lshift", left_shift);
  bind_operator(type, "rshift", right_shift);
  bind_operator(type, "matmul",
                [](const Operand& a, const Operand& b) { return matmul(a.as(a.dtype()), b.as(b.dtype())); });
  bind_operator(type, "eq", equal, false);
  bind_operator(type, "ne", not_equal, false);
  bind_operator(type, "lt", less, false);
  bind_operator(type, "le", less_equal, false);
  bind_operator(type, "gt", greater, false);
  bind_operator(type, "ge", greater_equal, false);
  type.def("__neg__", &negative)
      .def("__pos__", [](const Array& x) { return x; })
      .def("__abs__", [](const Array& x) { return abs(x); })
      .def("__invert__", &invert)
      .def(
          "__round__", [](const Array& x, int decimals) { return round(x, decimals); }, "ndigits"_a = 0)
      .def("__hash__", [](const Array& x) { return reinterpret_cast<std::intptr_t>(&x); });
  // NumPy's operators then defer to these.
  type.attr("__array_priority__") = 100;
}

void bind_conversions(nb::class_<Array>& type) {
  type.def("numpy", &hand_out, nb::sig("def numpy(self) -> numpy.ndarray"), doc("Array.numpy"))
      .def(
          "__array__",
          [](const Array& x, nb::handle dtype, nb::handle copy) {
            if (copy.is(Py_False))
              throw ValueError(
                  "a Stoker array cannot be given to NumPy without a copy. Leave out copy=False.");
            return numpy().attr("asarray")(hand_out(x), dtype);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("item", &to_number, nb::sig("def item(self) -> typing.Any"), doc("Array.item"))
      .def(
          "tolist", [](const Array& x) { return hand_out(x).attr("tolist")(); },
          nb::sig("def tolist(self) -> typing.Any"), doc("Array.tolist"))
      .def("__bool__", &Array::item<bool>)
      .def("__float__", [](const Array& x) { return nb::float_(to_number(x)); })
      .def("__int__", [](const Array& x) { return nb::int_(to_number(stop_gradient(x))); })
      .def("__index__",
           [](const Array& x) {
             if (!is_integer(x.dtype()) || x.ndim() != 0)
               throw TypeError(
                   text("only an integer scalar can be an index or a size, but this array is ", x.spec()));
             return x.item<std::int64_t>();
           })
      .def("__format__",
           [](const Array& x, const std::string& format) {
             return format.empty()
                        ? represent(x)
                        : nb::cast<std::string>(to_number(stop_gradient(x)).attr("__format__")(format));
           })
      .def("__repr__", &represent)
      .def(
          "__reduce__",
          [](nb::handle x) {
            return nb::make_tuple(x.type(), nb::make_tuple(x.attr("numpy")(), x.attr("dtype")));
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
}

/// Small arrays, such as the shapes and scalars that Keras converts, stay portable.
Array make_array(nb::handle values, nb::handle dtype) {
  constexpr std::int64_t kLargestPortable = 64;
  const Array array = dtype.is_none() ? to_array(values) : to_array(values, to_dtype(dtype));
  const bool settles = detail::ArrayState::of(array).is_portable && array.size() > kLargestPortable &&
                       detail::Trace::current() == nullptr && !detail::Tape::follows(array);
  return settles ? detail::moved_to(runtime::current_backend(), array) : array;
}

/// f(1, 2) and f((1, 2)) alike.
nb::handle unwrapped(const nb::args& arguments) {
  return arguments.size() == 1 ? arguments[0] : nb::handle(arguments);
}

}  // namespace

void bind_array(nb::module_& m) {
  // Keras hangs masks on its tensors, as attributes.
  nb::class_<Array> type(m, "Array", doc("Array"), nb::dynamic_attr(), nb::is_weak_referenceable());
  type.def(
          "__init__",
          [](Array* self, nb::handle values, nb::handle dtype) {
            new (self) Array(make_array(values, dtype));
          },
          "values"_a, "dtype"_a = nb::none())
      .def_prop_ro(
          "shape", [](const Array& x) { return to_tuple(x.shape()); },
          nb::sig("def shape(self) -> tuple[int, ...]"), "The length of each axis.")
      .def_prop_ro(
          "dtype", [](const Array& x) { return to_numpy_dtype(x.dtype()); },
          nb::sig("def dtype(self) -> numpy.dtype"), "The type of the elements, as a NumPy dtype.")
      .def_prop_ro("ndim", &Array::ndim, "The number of axes.")
      .def_prop_ro("size", &Array::size, "The number of elements.")
      .def_prop_ro("device", &Array::device, "The name of the device that holds it.")
      .def_prop_ro("is_traced", &Array::is_traced,
                   "Whether it stands for a value that a compiled function will compute.")
      .def_prop_ro(
          "T", [](const Array& x) { return transpose(x); }, "The array with its axes reversed.")
      .def(
          "to", [](const Array& x, nb::handle device) { return x.to(nb::str(device).c_str()); }, "device"_a,
          doc("Array.to"))
      .def("astype", lenient(&astype), "dtype"_a, doc("Array.astype"))
      .def(
          "reshape",
          [](const Array& x, const nb::args& shape) { return reshape(x, to_shape(unwrapped(shape))); },
          doc("Array.reshape"))
      .def(
          "transpose",
          [](const Array& x, const nb::args& axes) {
            return axes.empty() ? transpose(x) : transpose(x, to_axes(unwrapped(axes)));
          },
          doc("Array.transpose"))
      .def(
          "flatten", [](const Array& x) { return reshape(x, {x.size()}); }, doc("Array.flatten"))
      .def("squeeze", lenient(&squeeze), "axis"_a = nb::none(), doc("Array.squeeze"))
      .def("__getitem__", &get_item, "key"_a.none())
      .def("__len__",
           [](const Array& x) {
             if (x.ndim() == 0) throw TypeError("an array with no axes has no length");
             return x.shape()[0];
           })
      .def(
          "__iter__",
          [](nb::handle x) {
            const nb::dict builtins = nb::builtins();
            return builtins["map"](x.attr("__getitem__"), builtins["range"](nb::len(x)));
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Array]"));
  for (const auto& [name, reduction] : {std::pair{"sum", &sum},
                                        {"mean", &mean},
                                        {"max", &max},
                                        {"min", &min},
                                        {"any", &any},
                                        {"all", &all}}) {
    type.def(name, lenient(reduction), "axis"_a = nb::none(), "keepdims"_a = false);
  }
  bind_operators(type);
  bind_conversions(type);

  nb::class_<Variable>(m, "Variable", "A mutable array.")
      .def(nb::init<const Array&>(), "initial"_a)
      .def("read", &Variable::value)
      .def_prop_ro("device",
                   [](const Variable& v) { return detail::VariableState::of(v).backend->info().name; })
      .def_prop_ro(
          "version", [](const Variable& v) { return detail::VariableState::of(v).version; },
          "Counts the writes.")
      .def("assign", &Variable::assign, "value"_a);
  m.def("set_default_float", &set_default_float);
}

}  // namespace stoker::python
