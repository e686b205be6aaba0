// Text for kernels, in a C that is both CUDA C++ and OpenCL C once a short prelude has been put first.
#pragma once

#include <concepts>
#include <string>
#include <utility>
#include <vector>

#include "backends/gpu/driver.h"
#include "compile/plan.h"

namespace stoker::gpu {

/// What `$name` stands for in a template.
struct Substitution {
  Substitution(std::string_view name, std::string value) : name(name), value(std::move(value)) {}
  Substitution(std::string_view name, std::integral auto value) : name(name), value(std::to_string(value)) {}

  std::string_view name;
  std::string value;
};

std::string expand(std::string_view pattern, const std::vector<Substitution>& substitutions);

/// The type that holds an element in memory, and the type that does its arithmetic.
std::string stored_type(DType dtype);
std::string compute_type(DType dtype);

/// Expressions that go from the stored type to the compute type, and back with rounding.
std::string decode(DType dtype, const std::string& stored);
std::string encode(DType dtype, const std::string& computed);

/// `computed`, of the compute type of `from`, as a value of `to` in its compute type.
std::string convert(DType from, DType to, const std::string& computed);

/// An exact literal of the compute type.
std::string literal(DType dtype, const void* element);
std::string literal(DType dtype, double number);

/// The elements from the start of an array to row-major `position` along `axes`.
std::string strided_offset(const compiler::StridedAxes& axes, const std::string& position);

/// `kernels` with the prelude and the helper functions that they call.
std::string complete_source(Dialect dialect, const std::string& kernels, bool has_long_indices);

}  // namespace stoker::gpu
