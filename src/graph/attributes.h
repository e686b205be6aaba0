// What an operation needs to know besides its inputs: values with a name and a type, as in ONNX.
//
//   add_node(Op::Reduce, spec, {x}, {attr::axis(1), attr::combine(Combine::Sum)});
//   node.get(attr::axis)
#pragma once

#include <array>
#include <string_view>
#include <variant>

#include "graph/op.h"
#include "stoker/shape.h"

namespace stoker {
enum class Cell : std::uint8_t;
enum class Activation : std::uint8_t;
}  // namespace stoker

namespace stoker::ir {

/// One element of any dtype.
using ElementBits = std::array<std::int64_t, 2>;

struct Attribute {
  std::string_view name;  // of a string that lives for ever
  std::variant<bool, int, std::int64_t, double, Axes, Shape, Combine, Cell, Activation, ElementBits> value;
};

/// An attribute's name, with its type.
template <class T>
struct Key {
  std::string_view name;

  Attribute operator()(T value) const { return {name, std::move(value)}; }
};

/// The keys of the primitives, which op.h explains. A composite declares any others that it needs.
namespace attr {
inline constexpr Key<int> axis{"axis"}, row_axes{"row_axes"};
inline constexpr Key<Axes> axes{"axes"}, permutation{"permutation"};
inline constexpr Key<std::int64_t> start{"start"}, step{"step"}, stride{"stride"}, dilation{"dilation"};
inline constexpr Key<std::int64_t> low{"low"}, high{"high"}, index{"index"};
inline constexpr Key<std::int64_t> carried{"carried"}, sliced{"sliced"}, length{"length"};
inline constexpr Key<std::int64_t> max_iterations{"max_iterations"}, sources{"sources"};
inline constexpr Key<Shape> before{"before"}, steps{"steps"};
inline constexpr Key<bool> barrier{"barrier"}, reverse{"reverse"}, counted{"counted"};
inline constexpr Key<Combine> combine{"combine"};
inline constexpr Key<ElementBits> value{"value"};
}  // namespace attr

class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> all);

  /// Throws if the attribute is missing, or has another type.
  template <class T>
  const T& operator[](Key<T> key) const {
    const Attribute* found = find(key.name);
    if (found == nullptr || !std::holds_alternative<T>(found->value)) throw_missing(key.name);
    return *std::get_if<T>(&found->value);
  }
  template <class T>
  T& operator[](Key<T> key) {
    return const_cast<T&>(static_cast<const Attributes&>(*this)[key]);
  }

  template <class T>
  bool contains(Key<T> key) const {
    return find(key.name) != nullptr;
  }

  /// A copy in which `attribute` is added, or takes the place of its namesake.
  Attributes with(Attribute attribute) const;

  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }

 private:
  const Attribute* find(std::string_view name) const;
  [[noreturn]] static void throw_missing(std::string_view name);

  std::vector<Attribute> all_;
};

}  // namespace stoker::ir
