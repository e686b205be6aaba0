// Compares a function as Stoker declares it with the same in its library's header.
#pragma once

#include <type_traits>

template <class Ours, class Theirs>
constexpr bool passes_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    // A handle is opaque. Any other pointer must point to alike things.
    if constexpr (std::is_void_v<std::remove_pointer_t<Ours>>) {
      return true;
    } else {
      return passes_alike<std::remove_cv_t<std::remove_pointer_t<Ours>>,
                          std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
    }
  } else {
    return !std::is_pointer_v<Ours> && !std::is_pointer_v<Theirs> && sizeof(Ours) == sizeof(Theirs);
  }
}

template <class... Ours, class Result, class... Theirs>
constexpr bool matches(int (*)(Ours...), Result (*)(Theirs...)) {
  return sizeof(Result) == sizeof(int) && (passes_alike<Ours, Theirs>() && ...);
}
