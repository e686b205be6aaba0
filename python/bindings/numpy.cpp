#include "numpy.h"

#include <nanobind/stl/string_view.h>

#include <array>

#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::python {
namespace {

/// What `__array_struct__` points to, in version 3 of NumPy's array interface.
struct ArrayInterface {
  int two;
  int ndim;
  char kind;
  int item_size;
  int flags;
  const Py_intptr_t* shape;
  const Py_intptr_t* strides;
  void* data;
};

constexpr int kNotSwapped = 0x200;

DType dtype_by_name(nb::handle numpy_dtype) {
  return dtype_from_name(nb::cast<std::string_view>(nb::object(numpy_dtype.attr("name"))));
}

/// Asking a dtype for its name takes microseconds, so the common ones are recognised here.
std::optional<DType> common_dtype(const ArrayInterface& array) {
  const int size = array.item_size;
  const int doublings = size == 8 ? 3 : size / 2;
  switch (array.kind) {
    case 'b': return DType::Bool;
    case 'u': return static_cast<DType>(static_cast<int>(DType::UInt8) + doublings);
    case 'i': return static_cast<DType>(static_cast<int>(DType::Int8) + doublings);
    case 'f':
      return size == 4   ? std::optional(DType::Float32)
             : size == 8 ? std::optional(DType::Float64)
                         : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

// These caches are filled without a static initialiser's lock, since an import may let go of the GIL.
nb::handle numpy() {
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("numpy").release();
  return module;
}

bool is_numpy_value(nb::handle object) {
  static nb::handle types;
  if (!types.is_valid()) types = nb::make_tuple(numpy().attr("ndarray"), numpy().attr("generic")).release();
  return PyObject_IsInstance(object.ptr(), types.ptr()) == 1;
}

bool is_plain_numpy_value(nb::handle object) {
  static nb::handle ndarray;
  static nb::handle scalar;
  if (!ndarray.is_valid()) ndarray = nb::object(numpy().attr("ndarray")).release();
  if (!scalar.is_valid()) scalar = nb::object(numpy().attr("generic")).release();
  return object.type().is(ndarray) ||
         PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(scalar.ptr()));
}

nb::handle to_numpy_dtype(DType dtype) {
  static std::array<nb::handle, kDTypeCount> known;
  nb::handle& entry = known[static_cast<int>(dtype)];
  if (!entry.is_valid()) {
    if (dtype >= DType::Float8E4M3 && dtype <= DType::BFloat16)
      nb::module_::import_("ml_dtypes");  // teaches NumPy their names
    entry = numpy().attr("dtype")(name_of(dtype)).release();
  }
  return entry;
}

DType to_dtype(nb::handle object) {
  if (nb::isinstance<nb::str>(object)) return dtype_from_name(nb::cast<std::string_view>(object));
  if (object.is(&PyFloat_Type)) return DType::Float32;
  if (object.is(&PyLong_Type)) return DType::Int32;
  if (nb::hasattr(object.type(), "as_numpy_dtype")) return to_dtype(object.attr("name"));  // TensorFlow's
  return dtype_by_name(numpy().attr("dtype")(object));
}

HostView view_of(nb::handle ndarray) {
  const nb::object capsule = ndarray.attr("__array_struct__");
  const auto* array = static_cast<const ArrayInterface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (array == nullptr) throw nb::python_error();
  const std::optional<DType> dtype = common_dtype(*array);
  HostView view{
      array->data,
      {dtype ? *dtype : dtype_by_name(ndarray.attr("dtype")), {array->shape, array->shape + array->ndim}}};
  if (array->strides != nullptr) view.byte_strides.assign(array->strides, array->strides + array->ndim);
  view.byte_swapped = (array->flags & kNotSwapped) == 0;
  return view;
}

nb::object empty_ndarray(const ArraySpec& spec) {
  return numpy().attr("empty")(to_tuple(spec.shape), to_numpy_dtype(spec.dtype));
}

void* data_of(nb::handle ndarray) { return const_cast<void*>(view_of(ndarray).data); }

nb::object to_ndarray(const Array& array) {
  nb::object result = empty_ndarray(array.is_traced() ? ArraySpec{} : array.spec());
  array.copy_to(data_of(result), array.dtype());
  return result;
}

nb::object to_log_value(const Array& array) {
  return array.ndim() == 0 && !is_complex(array.dtype()) ? nb::float_(array.item<double>())
                                                         : to_ndarray(array);
}

nb::tuple to_tuple(const Shape& shape) {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return nb::tuple(extents);
}

}  // namespace stoker::python
