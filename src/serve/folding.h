// Computes, once, what a served graph would compute from its weights alone in every call:
// BatchNormalization's gain and shift, a convolution's transformed kernel, a quantised table's floats. No
// result changes by a bit.
#pragma once

#include <map>

#include "compile/compile.h"
#include "runtime/backend.h"
#include "stoker/array.h"

namespace stoker::serve {

/// What a parameter of a graph stands for.
struct Held {
  enum class Kind : std::uint8_t { Constant, Unchanging, Changing };

  Array value;
  Kind kind;
  std::string identity;  // the same only for the same values
};

/// A graph whose parameters are a caller's inputs, and then `held`.
struct BoundGraph {
  ir::Graph graph;
  std::vector<Held> held;
};

class Folder {
 public:
  /// What a trace computes at once on the host, because no variable goes into it.
  void fold_constants(BoundGraph& bound);
  /// All that no input and no changing tensor goes into, on the device.
  void fold_weights(BoundGraph& bound, runtime::Backend& backend, const compiler::Options& options);

 private:
  using Key = std::string;

  void fold(BoundGraph& bound, const std::vector<bool>& is_known, const std::vector<bool>& is_stored,
            runtime::Backend& backend, const compiler::Options& options, Held::Kind kind);

  /// By what they were computed from, so that the graphs of all batch sizes share them.
  std::map<Key, std::weak_ptr<runtime::Buffer>> results_;
};

}  // namespace stoker::serve
