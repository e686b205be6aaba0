#include "serve/encoding.h"

#define MSGPACK_NO_BOOST
#include <algorithm>
#include <cstring>
#include <msgpack.hpp>

#include "graph/text.h"
#include "stoker/error.h"
#include "stoker/recurrent.h"

namespace stoker::serve {
namespace {

using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace)
using Value = decltype(ir::Attribute::value);

// These names are the format, so they stay as they are whatever the engine comes to call things.
// clang-format off
constexpr std::array kRoles = {"constant"sv, "weight"sv, "state"sv, "optimizer"sv, "other"sv};
constexpr std::array kFormulas = {
    "number"sv, "axis"sv, "add"sv, "multiply"sv, "divide"sv, "floor_divide"sv, "max"sv, "min"sv, "sqrt"sv};
constexpr std::array kCombines = {"sum"sv, "product"sv, "max"sv, "min"sv, "replace"sv};
constexpr std::array kCells = {"simple"sv, "gru"sv, "lstm"sv};
constexpr std::array kActivations = {
    "linear"sv, "tanh"sv, "sigmoid"sv, "hard_sigmoid"sv, "hard_tanh"sv, "relu"sv, "relu6"sv, "leaky_relu"sv,
    "elu"sv, "selu"sv, "gelu"sv, "silu"sv, "mish"sv, "softplus"sv, "softsign"sv, "exponential"sv};
// clang-format on
static_assert(kActivations.size() == static_cast<std::size_t>(Activation::Exponential) + 1);

/// Every attribute that a file may hold, with a value of its type.
const std::map<std::string_view, Value>& attribute_types() {
  static const auto* const types = [] {
    auto* all = new std::map<std::string_view, Value>;
    const auto add = [&](const Value& type, std::initializer_list<std::string_view> names) {
      for (const std::string_view name : names) all->emplace(name, type);
    };
    add(false, {"barrier", "reverse", "counted", "causal", "is_gradient", "has_mask", "has_dropout"});
    add(0, {"axis", "row_axes"});
    add(std::int64_t{0}, {"start", "step", "stride", "dilation", "low", "high", "index", "carried", "sliced",
                          "length", "max_iterations", "groups"});
    add(0.0, {"scale", "dropout", "epsilon"});
    add(Axes{}, {"axes", "permutation"});
    add(Shape{}, {"before", "steps", "strides", "dilations", "output_size", "sizes"});
    add(ir::Combine{}, {"combine"});
    add(Cell{}, {"cell"});
    add(Activation{}, {"activation", "gate_activation"});
    add(ir::ElementBits{}, {"value"});
    return all;
  }();
  return *types;
}

/// A record's fields, for both directions. A file holds them as an array.
template <class T>
auto fields_of(T& x) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::same_as<Plain, ArraySpec>) return std::tie(x.dtype, x.shape);
  if constexpr (std::same_as<Plain, Port>) return std::tie(x.name, x.dtype, x.shape, x.axes);
  if constexpr (std::same_as<Plain, FreeAxis>) return std::tie(x.name, x.step, x.remainder);
  if constexpr (std::same_as<Plain, SizeRange>) return std::tie(x.least, x.most);
  if constexpr (std::same_as<Plain, Formula>) return std::tie(x.kind, x.a, x.b, x.number);
  if constexpr (std::same_as<Plain, Tensor>) return std::tie(x.name, x.role, x.spec);
  if constexpr (std::same_as<Plain, Variant>)
    return std::tie(x.ranges, x.formulas, x.graph, x.tensors, x.updated);
  if constexpr (std::same_as<Plain, Function>)
    return std::tie(x.inputs, x.outputs, x.axes, x.variants, x.prefers_tf32);
  if constexpr (std::same_as<Plain, Description>) return std::tie(x.tensors, x.functions, x.notes);
}

std::span<const std::string_view> names_for(Role /*kind*/) { return kRoles; }
std::span<const std::string_view> names_for(Formula::Kind /*kind*/) { return kFormulas; }
std::span<const std::string_view> names_for(ir::Combine /*kind*/) { return kCombines; }
std::span<const std::string_view> names_for(Cell /*kind*/) { return kCells; }
std::span<const std::string_view> names_for(Activation /*kind*/) { return kActivations; }

template <class T>
concept Mapping = requires { typename T::mapped_type; };
template <class T>
concept List = requires(T list) { list.emplace_back(); };

class Encoder {
 public:
  std::string bytes() const { return {buffer_.data(), buffer_.size()}; }

  template <class T>
  void put(const T& x) {
    if constexpr (std::is_arithmetic_v<T>) {
      packer_.pack(x);
    } else if constexpr (std::convertible_to<T, std::string_view>) {
      packer_.pack(std::string_view(x));
    } else if constexpr (std::same_as<T, DType> || std::same_as<T, ir::Op>) {
      put(name_of(x));
    } else if constexpr (std::is_enum_v<T>) {
      put(names_for(x)[static_cast<std::size_t>(x)]);
    } else if constexpr (Mapping<T>) {
      packer_.pack_map(x.size());
      for (const auto& [key, value] : x) put(key), put(value);
    } else if constexpr (std::ranges::range<T>) {
      packer_.pack_array(x.size());
      for (const auto& element : x) put(element);
    } else {
      std::apply([&](const auto&... fields) { put_all(fields...); }, fields_of(x));
    }
  }

  void put(const std::shared_ptr<const ir::Graph>& region) { put(*region); }
  void put(const ir::Graph& graph) { put_all(graph.nodes, graph.outputs); }
  void put(const ir::Node& node) {
    put_all(node.op, node.inputs, node.result_specs(), node.attributes, node.regions, node.label,
            node.origin ? node.origin->layer : std::string());
  }
  void put(const ir::Attributes& attributes) {
    packer_.pack_map(attributes.end() - attributes.begin());
    for (const auto& [name, value] : attributes) {
      put(name);
      std::visit([&](const auto& held) { put(held); }, value);
    }
  }

 private:
  void put_all(const auto&... fields) {
    packer_.pack_array(sizeof...(fields));
    (put(fields), ...);
  }

  msgpack::sbuffer buffer_;
  msgpack::packer<msgpack::sbuffer> packer_{buffer_};
};

using Object = msgpack::object;

[[noreturn]] void throw_unknown(std::string_view name) {
  constexpr std::size_t kShown = 40;
  std::string shown(name.substr(0, kShown));
  std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  throw ValueError(text("it names '", shown, "', which this version of Stoker does not know"));
}

std::span<const Object> elements_of(const Object& object) {
  if (object.type != msgpack::type::ARRAY) throw msgpack::type_error();
  return {object.via.array.ptr, object.via.array.size};
}

std::span<const msgpack::object_kv> entries_of(const Object& object) {
  if (object.type != msgpack::type::MAP) throw msgpack::type_error();
  return {object.via.map.ptr, object.via.map.size};
}

template <class T>
void get(const Object& object, T& x);

void get_all(const Object& object, auto&... fields) {
  const std::span<const Object> elements = elements_of(object);
  if (elements.size() != sizeof...(fields)) throw msgpack::type_error();
  auto next = elements.begin();
  (get(*next++, fields), ...);
}

template <class T>
T named(std::string_view name, std::size_t count, const auto& name_for) {
  for (std::size_t i = 0; i < count; ++i) {
    if (name_for(static_cast<T>(i)) == name) return static_cast<T>(i);
  }
  throw_unknown(name);
}

void get_attributes(const Object& object, ir::Attributes& attributes) {
  for (const auto& [key, value] : entries_of(object)) {
    const auto known = attribute_types().find(key.as<std::string_view>());
    if (known == attribute_types().end()) throw_unknown(key.as<std::string_view>());
    ir::Attribute attribute{known->first, known->second};
    std::visit([&, &value = value](auto& held) { get(value, held); }, attribute.value);
    attributes = attributes.with(std::move(attribute));
  }
}

void get_graph(const Object& object, ir::Graph& graph) {
  std::vector<ir::Node> nodes;
  get_all(object, nodes, graph.outputs);
  const auto require_earlier = [&](const std::vector<ir::NodeId>& ids) {
    if (std::ranges::any_of(ids, [&](ir::NodeId id) { return id < 0 || id >= graph.size(); }))
      throw ValueError("a node must come after its inputs");
  };
  for (ir::Node& node : nodes) require_earlier(node.inputs), graph.add(std::move(node));
  require_earlier(graph.outputs);
}

void get_node(const Object& object, ir::Node& node) {
  std::vector<ir::Graph> regions;
  ir::Origin origin;
  get_all(object, node.op, node.inputs, node.results, node.attributes, regions, node.label, origin.layer);
  if (!has_results(node.op)) {
    if (node.results.size() != 1) throw msgpack::type_error();
    node.spec = std::exchange(node.results, {})[0];
  }
  for (ir::Graph& region : regions)
    node.regions.push_back(std::make_shared<const ir::Graph>(std::move(region)));
  node.origin = std::make_shared<const ir::Origin>(std::move(origin));
}

template <class T>
void get(const Object& object, T& x) {
  if constexpr (std::is_arithmetic_v<T> || std::same_as<T, std::string>) {
    x = object.as<T>();
  } else if constexpr (std::same_as<T, DType> || std::same_as<T, ir::Op>) {
    const std::size_t count = std::same_as<T, DType> ? kDTypeCount : static_cast<int>(ir::Op::Result) + 1;
    x = named<T>(object.as<std::string_view>(), count, [](T one) { return name_of(one); });
  } else if constexpr (std::is_enum_v<T>) {
    x = named<T>(object.as<std::string_view>(), names_for(x).size(),
                 [](T one) { return names_for(one)[static_cast<std::size_t>(one)]; });
  } else if constexpr (std::same_as<T, ir::ElementBits>) {
    get_all(object, x[0], x[1]);
  } else if constexpr (std::same_as<T, ir::Attributes>) {
    get_attributes(object, x);
  } else if constexpr (std::same_as<T, ir::Graph>) {
    get_graph(object, x);
  } else if constexpr (std::same_as<T, ir::Node>) {
    get_node(object, x);
  } else if constexpr (Mapping<T>) {
    for (const auto& [key, value] : entries_of(object)) {
      typename T::mapped_type mapped;
      get(value, mapped);
      x.insert_or_assign(key.template as<std::string>(), std::move(mapped));
    }
  } else if constexpr (List<T>) {
    for (const Object& element : elements_of(object)) get(element, x.emplace_back());
  } else {
    std::apply([&](auto&... fields) { get_all(object, fields...); }, fields_of(x));
  }
}

/// Unpacking reserves what an array claims to hold. So a first pass, which reserves nothing, sees that it
/// does.
struct Census : msgpack::null_visitor {
  static constexpr int kDeepest = 100;
  static constexpr std::size_t kMostValues = 1 << 24;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the parser calls them by name
  bool start_array(std::uint32_t count) { return ++depth <= kDeepest && (values += count) <= kMostValues; }
  bool start_map(std::uint32_t count) { return values += count, start_array(count); }
  bool end_array() { return --depth, true; }
  bool end_map() { return end_array(); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  int depth = 0;
  std::size_t values = 0;
};

}  // namespace

std::string encode(const Description& description) {
  Encoder encoder;
  encoder.put(description);
  return encoder.bytes();
}

Description decode(std::string_view bytes) {
  Census census;
  std::size_t end = 0;
  if (!msgpack::parse(bytes.data(), bytes.size(), end, census) || end != bytes.size())
    throw ValueError("its description is malformed, or too large");
  try {
    Description description;
    get(msgpack::unpack(bytes.data(), bytes.size()).get(), description);
    return description;
  } catch (const msgpack::type_error&) {
    throw ValueError("its description has a value of the wrong type");
  }
}

std::string_view name_of(Role role) { return kRoles.at(static_cast<std::size_t>(role)); }
std::string_view name_of(Formula::Kind kind) { return kFormulas.at(static_cast<std::size_t>(kind)); }
std::string_view name_of(Cell cell) { return kCells.at(static_cast<std::size_t>(cell)); }
std::string_view name_of(Activation activation) {
  return kActivations.at(static_cast<std::size_t>(activation));
}

}  // namespace stoker::serve
