#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "stoker/host_view.h"

namespace stoker {

namespace detail {
struct ArrayState;
struct Number;
}  // namespace detail

/// An immutable n-dimensional array, cheap to copy. Inside a trace it stands for a value to come.
class Array {
 public:
  /// Copies `source` to the current device, converting it to `dtype` if one is given.
  explicit Array(const HostView& source, std::optional<DType> dtype = std::nullopt);

  /// Copies row-major `values`.
  template <class T>
  Array(const std::vector<T>& values, const Shape& shape)
      : Array(HostView{values.data(), checked_spec(dtype_of<T>(), shape, values.size())}) {}

  const ArraySpec& spec() const;
  const Shape& shape() const { return spec().shape; }
  DType dtype() const { return spec().dtype; }
  int ndim() const { return static_cast<int>(shape().size()); }
  std::int64_t size() const { return spec().size(); }
  std::string device() const;
  bool is_traced() const;

  /// The same values on `device`. Operations run where their arrays are, and refuse to mix devices.
  Array to(std::string_view device) const;

  /// Writes the elements in row-major order, converted to `as`. Throws TraceError for a traced array.
  void copy_to(void* destination, DType as) const;

  template <class T>
  std::vector<T> to_vector() const {
    std::vector<T> values(size());
    copy_to(values.data(), dtype_of<T>());
    return values;
  }

  /// The only element.
  template <class T>
  T item() const {
    require_one_element();
    T value{};
    copy_to(&value, dtype_of<T>());
    return value;
  }

 private:
  friend struct detail::ArrayState;
  explicit Array(std::shared_ptr<const detail::ArrayState> state) : state_(std::move(state)) {}
  static ArraySpec checked_spec(DType dtype, const Shape& shape, std::size_t count);
  void require_one_element() const;

  std::shared_ptr<const detail::ArrayState> state_;
};

using Arrays = std::vector<Array>;

/// An array, or a plain number. A number takes the dtype of the arrays that it meets, unless it is
/// of a higher kind: an int8 array plus 1 is int8, and plus 0.5 it is float32.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Array array) : value_(std::move(array)) {}
  Operand(std::same_as<bool> auto number) : value_(number) {}
  Operand(std::floating_point auto number) : value_(static_cast<double>(number)) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Operand(T number) : value_(static_cast<std::int64_t>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_number() const { return value_.index() != 0 || given_number() != nullptr; }
  /// For a number: bool, int32 or float32, or int64 if an embedder's integer needs it.
  DType dtype() const;
  Array as(DType dtype) const;

 private:
  friend DType result_type(const Operand& a, const Operand& b);
  const detail::Number* given_number() const;

  std::variant<Array, bool, std::int64_t, double> value_;
};

/// The dtype in which `a` and `b` are combined.
DType result_type(const Operand& a, const Operand& b);

}  // namespace stoker
