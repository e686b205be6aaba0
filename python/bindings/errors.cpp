#include "bindings.h"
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
void define(nb::module_& m, const char* name, const char* doc, nb::handle bases) {
  const std::string qualified = std::string(nb::str(m.attr("__name__")).c_str()) + "." + name;
  const nb::handle type = PyErr_NewExceptionWithDoc(qualified.c_str(), doc, bases.ptr(), nullptr);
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
                          "A label or an index lies outside the range that it selects from.",
                          nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_IndexError)));
  define<TraceError>(m, "TraceError",
                     "A traced array was asked for its value, or was used after its trace ended.",
                     PyExc_TypeError);
  define<OutOfMemoryError>(m, "OutOfMemoryError", "A device has too little memory left.", PyExc_MemoryError);
}

}  // namespace stoker::python
