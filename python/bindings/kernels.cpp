#include <nanobind/stl/string.h>

#include <array>

#include "convert.h"
#include "graph/text.h"
#include "stoker/error.h"
#include "stoker/kernel.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;

constexpr std::size_t kMostParameters = 24;

/// Pointers and integers travel alike, and the caller clears up, so a function may be passed more than it
/// takes.
template <std::size_t... kIndex>
void call_with_words(std::uintptr_t function, const std::array<std::int64_t, kMostParameters>& words,
                     std::index_sequence<kIndex...> /*indices*/) {
  reinterpret_cast<void (*)(decltype(kIndex, std::int64_t{})...)>(function)(words[kIndex]...);
}

Arrays launch_kernel(std::string name, std::string cuda, std::string opencl, std::uintptr_t cpu,
                     const Arrays& inputs, std::vector<ArraySpec> results, std::int64_t threads,
                     std::vector<std::int64_t> arguments) {
  if (inputs.size() + results.size() + arguments.size() > kMostParameters)
    throw ValueError(text("the kernel '", name, "' has more than ", kMostParameters,
                          " parameters. Pack some into one array."));
  UserKernel kernel{std::move(name), std::move(cuda), std::move(opencl)};
  if (cpu != 0) {
    kernel.cpu = [cpu](std::span<void* const> arrays, std::span<const std::int64_t> numbers) {
      std::array<std::int64_t, kMostParameters> words{};
      auto* const after = std::ranges::transform(arrays, words.data(), [](void* p) {
                            return reinterpret_cast<std::intptr_t>(p);
                          }).out;
      std::ranges::copy(numbers, after);
      call_with_words(cpu, words, std::make_index_sequence<kMostParameters>());
    };
  }
  return launch(kernel, inputs, {std::move(results), threads, std::move(arguments)});
}

}  // namespace

void bind_kernels(nb::module_& m) {
  m.def("launch", &launch_kernel, "name"_a, "cuda"_a, "opencl"_a, "cpu"_a, "inputs"_a, "results"_a,
        "threads"_a, "arguments"_a);
}

}  // namespace stoker::python
