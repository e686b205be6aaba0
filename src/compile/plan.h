// What a backend receives: kernels in the order they run, and where every array lives.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "graph/shapes.h"

namespace stoker::compiler {

/// A run is given one pointer per binding: the parameters, the fresh outputs, then the arena.
struct Storage {
  int binding = 0;
  std::int64_t offset = 0;  // bytes
  std::int64_t bytes = 0;
};

/// Whether any of `some` shares a byte with any of `others`.
bool overlap(const std::vector<Storage>& some, const std::vector<Storage>& others);

struct View {
  int storage = 0;
  ArraySpec spec;
  Strides strides;          // elements
  std::int64_t offset = 0;  // elements

  bool is_dense() const;
  bool operator==(const View&) const = default;
};

/// Some of a view's axes, merged where they step as one, and addressed by row-major position.
struct StridedAxes {
  Shape shape;
  Strides strides;

  StridedAxes(Shape extents, Strides steps);
  /// Axes [first, last).
  StridedAxes(const View& view, int first, int last);
  StridedAxes(const View& view, const Axes& axes);
  std::int64_t size() const { return element_count(shape); }
};

/// The left operand of a matmul. Its rows and its depth span several axes in a convolution.
struct LeftOperand {
  StridedAxes batch, rows, depth;

  static LeftOperand of(const ir::Node& matmul, const View& view);
  bool is_matrix() const { return rows.shape.size() == 1 && depth.shape.size() == 1; }
};

/// One step of an element program: an elementwise op on earlier steps, or a leaf.
///   Parameter  reads `inputs[operands[0]]`
///   Constant   is `bits`
///   Result     is the element that the kernel's main node has just produced
///   Reduce     is its operand, combined over the position's line
struct Instruction {
  ir::Op op = ir::Op::Constant;
  DType dtype = DType::Float32;
  std::vector<int> operands;
  ir::ElementBits bits{};
  ir::Combine combine = ir::Combine::Sum;

  bool operator==(const Instruction&) const = default;
};

/// The rest of an array that has an output inside it.
struct Padding {
  View whole;
  Shape before, steps;  // as in a Pad
  ir::ElementBits fill;
};

/// Scalar code that runs once for each of `size` positions. Every view has `size` elements, in a
/// shape of its own, and is addressed by row-major position.
///
/// An output may share its storage with an input. Inputs are then read as they were on entry.
struct ElementProgram {
  struct Output {
    int instruction;
    View view;  // dense, unless it is padded
    std::optional<Padding> padding;
  };

  std::int64_t size = 0;
  std::vector<Instruction> code;
  std::vector<View> inputs;
  std::vector<Output> outputs;
  bool is_prologue = false;  // the last instruction then gives the main node's input
  /// How the positions form lines, if it reduces. A view may then have an element for each line instead.
  std::optional<AxisSplit> lines;

  /// Which instructions have one value for a whole line.
  std::vector<bool> find_line_values() const;
};

/// What a backend wants of the compiler, beyond what every backend gets.
struct Abilities {
  bool sparse_convolutions = false;  // see graph/sparse_convolution.h
  bool winograd = false;             // see graph/winograd.h
  bool sums_rows = false;            // such a Scatter takes an epilogue, and gathers its own updates
  bool blocks_rows = false;          // see compile/blocking.h
  /// An array's bytes stay unused for so many kernels after its last reader, so that those may run beside it.
  int reuse_delay = 0;
  bool has_spare_arithmetic = false;  // so much that even an erf is cheaper to repeat than to store
  /// If given, element programs may pad their outputs, and reduce lines of up to so many elements that are
  /// `inner` apart. See compile/join.h and compile/long_lines.h.
  std::int64_t (*longest_line)(std::int64_t inner) = nullptr;
};

struct Plan;

/// A main node, an element program, or both: a product with its epilogue, or a sum with its prologue.
struct Kernel {
  std::optional<ir::Node> node;
  std::vector<View> inputs;   // the node's: dense, except for a matmul or a fold, and none after a prologue
  std::vector<View> outputs;  // the node's: dense, and none if there is an epilogue
  std::optional<ElementProgram> program;
  std::vector<Plan> regions;
  std::vector<ir::Origin> origins;

  ir::Specs input_specs() const;
  std::vector<View> reads() const;
  std::vector<View> writes() const;
  /// Whether all its results are empty.
  bool does_nothing() const;
};

struct Plan {
  std::vector<Kernel> kernels;
  std::vector<Storage> storages;
  int parameters = 0;
  int arena_binding = 0;
  std::int64_t arena_bytes = 0;
  bool allows_tf32 = false;  // a large product may round its float32 operands to 10 bits
  std::string dump_folder;   // unless empty, a backend writes the source that it generates there
};

std::string describe_operations(const Kernel& kernel);

/// A line per kernel: its operations, its result and the layers that it came from.
std::string describe(const Plan& plan);

}  // namespace stoker::compiler
