// NumPy's arrays and dtypes, reached through its array interface so that no NumPy header is needed.
#pragma once

#include "bindings.h"
#include "stoker/array.h"

namespace stoker::python {

nb::handle numpy();

bool is_numpy_value(nb::handle object);
/// The same, but not for subclasses of ndarray, such as masked arrays.
bool is_plain_numpy_value(nb::handle object);

nb::handle to_numpy_dtype(DType dtype);

/// From a name, or anything else that numpy.dtype takes.
DType to_dtype(nb::handle object);

/// Valid for as long as the NumPy array is.
HostView view_of(nb::handle ndarray);

nb::object empty_ndarray(const ArraySpec& spec);
void* data_of(nb::handle ndarray);

/// A copy that the caller owns.
nb::object to_ndarray(const Array& array);
/// The same, but a real scalar becomes a float.
nb::object to_log_value(const Array& array);

nb::tuple to_tuple(const Shape& shape);

}  // namespace stoker::python
