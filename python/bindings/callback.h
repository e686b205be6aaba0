// Python callables as std::function. Unlike nanobind's own caster, it is safe in a daemon thread at exit.
#pragma once

#include <functional>
#include <memory>

#include "gil.h"

// NOLINTBEGIN(readability-identifier-naming): nanobind's names
template <class Result, class... Arguments>
struct nanobind::detail::type_caster<std::function<Result(Arguments...)>> {
  using ResultCaster = make_caster<std::conditional_t<std::is_void_v<Result>, void_type, Result>>;
  NB_TYPE_CASTER(std::function<Result(Arguments...)>,
                 const_name("collections.abc.Callable[[") + concat(make_caster<Arguments>::Name...) +
                     const_name("], ") + ResultCaster::Name + const_name("]"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    using stoker::python::calling_python;
    using stoker::python::HoldGil;
    if (PyCallable_Check(source.ptr()) == 0) return false;
    const auto let_go = [](PyObject* object) {
      if (!is_alive()) return;
      const HoldGil gil;
      Py_DECREF(object);
    };
    value = [callable = std::shared_ptr<PyObject>(source.inc_ref().ptr(), let_go)](Arguments... arguments) {
      const HoldGil gil;
      const object result =
          calling_python([&] { return handle(callable.get())(std::forward<Arguments>(arguments)...); });
      if constexpr (!std::is_void_v<Result>) return cast<Result>(result);
    };
    return true;
  }
};
// NOLINTEND(readability-identifier-naming)
