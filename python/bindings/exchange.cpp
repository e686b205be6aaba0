// DLPack, through nanobind's own reader and writer of it.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include "convert.h"
#include "gil.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "stoker/error.h"
#include "stoker/exchange.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;
using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_type(DType dtype) {
  const auto code = [dtype] {
    if (dtype == DType::Bool) return Code::Bool;
    if (dtype == DType::BFloat16) return Code::Bfloat;
    if (dtype == DType::Float8E4M3) return Code::Float8_E4M3FN;
    if (dtype == DType::Float8E5M2) return Code::Float8_E5M2;
    if (is_integer(dtype)) return is_unsigned(dtype) ? Code::UInt : Code::Int;
    return is_complex(dtype) ? Code::Complex : Code::Float;
  };
  return {static_cast<std::uint8_t>(code()), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType own_type(nb::dlpack::dtype given) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (dlpack_type(static_cast<DType>(i)) == given) return static_cast<DType>(i);
  }
  throw TypeError(text("from_dlpack: Stoker has no dtype with DLPack's code ", int{given.code}, " and ",
                       int{given.bits}, " bits. Cast it first."));
}

nb::ndarray<nb::array_api> to_dlpack(const SharedMemory& memory) {
  const nb::capsule owner(new std::shared_ptr<void>(memory.owner),
                          [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
  const std::vector<std::size_t> shape(memory.spec.shape.begin(), memory.spec.shape.end());
  const bool is_cpu = memory.device == "cpu";
  return {memory.address,
          shape.size(),
          shape.data(),
          owner,
          nullptr,
          dlpack_type(memory.spec.dtype),
          is_cpu ? nb::device::cpu::value : nb::device::cuda::value,
          is_cpu ? 0 : std::stoi(memory.device.substr(memory.device.find(':') + 1))};
}

Array from_dlpack(const nb::ndarray<nb::ro>& given) {
  const int kind = given.device_type();
  const bool is_cpu = kind == nb::device::cpu::value || kind == nb::device::cuda_host::value;
  if (!is_cpu && kind != nb::device::cuda::value && kind != nb::device::cuda_managed::value)
    throw NotImplementedError(
        text("from_dlpack: cannot use memory on DLPack's device type ", kind, ". Move it to the CPU."));
  const ArraySpec spec{own_type(given.dtype()), Shape(given.shape_ptr(), given.shape_ptr() + given.ndim())};
  Strides strides(given.stride_ptr(), given.stride_ptr() + given.ndim());
  if (spec.size() > 0 && !is_row_major(spec.shape, strides))
    throw ValueError(
        "from_dlpack: the array is not row-major and dense, so it cannot be shared. Make it contiguous "
        "first.");
  return borrow({const_cast<void*>(given.data()), spec, is_cpu ? "cpu" : text("cuda:", given.device_id()),
                 std::make_shared<nb::ndarray<nb::ro>>(given)});
}

/// The last array in this memory may die on a thread that does not hold the GIL.
std::shared_ptr<void> keep_alive(nb::handle owner) {
  return {owner.inc_ref().ptr(), [](void* object) {
            if (!nb::is_alive()) return;
            const HoldGil gil;
            nb::handle(static_cast<PyObject*>(object)).dec_ref();
          }};
}

}  // namespace

void bind_exchange(nb::module_& m) {
  nb::class_<SharedMemory>(m, "SharedMemory")
      .def_prop_ro(
          "address",
          [](const SharedMemory& memory) { return reinterpret_cast<std::uintptr_t>(memory.address); })
      .def_ro("device", &SharedMemory::device)
      .def("to_dlpack", &to_dlpack, nb::sig("def to_dlpack(self) -> typing.Any"));
  m.def("share", nb::overload_cast<const Array&>(&share), "array"_a);
  m.def("share", nb::overload_cast<const Variable&>(&share), "variable"_a);
  m.def("from_dlpack", &from_dlpack, nb::sig("def from_dlpack(source: object, /) -> Array"));
  m.def(
      "borrow",
      [](std::uintptr_t address, const ArraySpec& spec, std::string device, nb::handle owner) {
        return borrow({reinterpret_cast<void*>(address), spec, std::move(device), keep_alive(owner)});
      },
      "address"_a, "spec"_a, "device"_a, "owner"_a);
}

}  // namespace stoker::python
