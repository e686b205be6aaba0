#include "bindings.h"
#include "docstrings.h"
#include "stoker/error.h"

namespace stoker::python {
namespace {

template <class Exception>
void translate(nb::handle type) {
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Exception& error) {
          PyErr_SetString(static_cast<PyObject*>(python_type), error.what());
        }
      },
      type.ptr());
}

template <class Exception>
void define(nb::module_& m, const char* name, nb::handle bases) {
  const std::string qualified = std::string(nb::str(m.attr("__name__")).c_str()) + "." + name;
  const nb::handle type = PyErr_NewExceptionWithDoc(qualified.c_str(), doc(name), bases.ptr(), nullptr);
  m.attr(name) = type;
  translate<Exception>(type);
}

}  // namespace

void bind_errors(nb::module_& m) {
  // The last one registered is tried first, so base classes go first.
  translate<ValueError>(PyExc_ValueError);
  translate<TypeError>(PyExc_TypeError);
  translate<NotImplementedError>(PyExc_NotImplementedError);
  define<OutOfRangeError>(m, "OutOfRangeError",

                          nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_IndexError)));
  define<TraceError>(m, "TraceError",

                     PyExc_TypeError);
  define<OutOfMemoryError>(m, "OutOfMemoryError", PyExc_MemoryError);
}

}  // namespace stoker::python
