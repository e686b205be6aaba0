// What an exported model holds, apart from the values of its tensors. docs/model-file.md has the format.
#pragma once

#include <limits>
#include <map>

#include "serve/formula.h"
#include "stoker/array.h"

namespace stoker::serve {

inline constexpr int kFixed = -1;
inline constexpr std::int64_t kFreeExtent = -1;
inline constexpr std::int64_t kNoLimit = std::numeric_limits<std::int32_t>::max();
inline constexpr std::size_t kMostFreeAxes = 16, kMostRank = 32;

/// An input or an output.
struct Port {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;  // with kFreeExtent where it varies
  Axes axes;    // for each extent, the free axis that it equals, or else kFixed
};

/// Its size leaves `remainder` when divided by `step`, as a U-Net's must be a multiple of 16.
struct FreeAxis {
  std::string name;
  std::int64_t step = 1, remainder = 0;
};

struct SizeRange {
  std::int64_t least = 1, most = kNoLimit;
};

/// A function's graph for some range of sizes. Most functions have one for all.
struct Variant {
  std::vector<SizeRange> ranges;  // for each free axis
  Formulas formulas;
  /// Its parameters are the inputs, then `tensors`. Its last outputs overwrite the parameters `updated`.
  ir::Graph graph;
  std::vector<int> tensors, updated;
};

struct Function {
  std::vector<Port> inputs, outputs;
  std::vector<FreeAxis> axes;
  std::vector<Variant> variants;  // the outputs are described as the first has them
  bool prefers_tf32 = false;
};

/// State is a layer's variable that is no weight, such as its seed. Other is any further one, such as a
/// metric's.
enum class Role : std::uint8_t { Constant, Weight, State, Optimizer, Other };

struct Tensor {
  std::string name;
  Role role = Role::Constant;
  ArraySpec spec;
};

struct Description {
  std::vector<Tensor> tensors;
  std::map<std::string, Function, std::less<>> functions;  // "predict", and perhaps "train"
  std::map<std::string, std::string> notes;                // for the front end
};

struct ModelFile {
  Description description;
  Arrays values;  // of the tensors
};

}  // namespace stoker::serve
