#include "guard.h"

#include <nanobind/stl/string.h>

#include <array>
#include <memory>

#include "array/tape.h"
#include "convert.h"
#include "gil.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;

nb::handle guard() {
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("stoker._arrays.guard").release();
  return module;
}

/// NumPy's PyDataMem_Handler (NEP 49). Each array remembers the one that allocated it.
struct NumpyAllocator {
  std::array<char, 127> name;
  std::uint8_t version;
  std::array<void*, 5> context_and_functions;
};

constexpr const char* kAllocatorCapsule = "mem_handler";

/// Makes `allocator` the current context's, and gives the previous one.
nb::object swap_numpy_allocator(nb::handle allocator) {
  constexpr int kSetHandler = 304;  // its place in NumPy's table of C functions, which never changes
  const nb::object capsule = nb::module_::import_("numpy._core._multiarray_umath").attr("_ARRAY_API");
  auto* const* table = static_cast<void* const*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (table == nullptr) throw nb::python_error();
  nb::object previous =
      nb::steal(reinterpret_cast<PyObject* (*)(PyObject*)>(table[kSetHandler])(allocator.ptr()));
  if (!previous.is_valid()) throw nb::python_error();
  return previous;
}

/// Has NumPy allocate as it does now, under another name. Gives the allocator to put back.
nb::object rename_numpy_allocator(const std::string& name) {
  nb::object usual = swap_numpy_allocator(nb::handle());
  auto renamed = std::make_unique<NumpyAllocator>(
      *static_cast<const NumpyAllocator*>(PyCapsule_GetPointer(usual.ptr(), kAllocatorCapsule)));
  renamed->name = {};
  name.copy(renamed->name.data(), renamed->name.size() - 1);
  swap_numpy_allocator(nb::capsule(renamed.release(), kAllocatorCapsule,
                                   [](void* held) noexcept { delete static_cast<NumpyAllocator*>(held); }));
  return usual;
}

}  // namespace

nb::object hand_out(const Array& array) {
  if (!detail::Tape::differentiates(array)) return to_ndarray(array);
  return calling_python([&] { return guard().attr("note_host_read")(array); });
}

void admit(nb::handle object) {
  calling_python([&] { return guard().attr("admit")(object); });
}

bool comes_back(nb::handle object) {
  return detail::Tape::has_host_reads() &&
         calling_python([&] { return guard().attr("comes_back")(object); }).is(Py_True);
}

ArrayFunction watched_for_frozen_values(ArrayFunction function) {
  return [function = std::move(function)](const Arrays& inputs) {
    const HoldGil gil;
    Arrays outputs;
    const nb::object run = nb::cpp_function([&] { outputs = function(inputs); });
    calling_python([&] { return guard().attr("watch_trace")(run); });
    return outputs;
  };
}

void bind_guard(nb::module_& m) {
  m.def("is_differentiated", &detail::Tape::differentiates, "array"_a);
  m.def("note_host_read", &detail::Tape::note_host_read, "array"_a, "refusal"_a);
  m.def("has_host_reads", &detail::Tape::has_host_reads);
  m.def("note_host_value", &detail::Tape::note_host_value, "array"_a);
  m.def("rename_numpy_allocator", &rename_numpy_allocator, "name"_a);
  m.def("swap_numpy_allocator", &swap_numpy_allocator, "allocator"_a);
}

}  // namespace stoker::python
