// Code that depends on a vendor's library or on tensor cores is compared with the plain kernel at its first
// use on a card. A pass is remembered on disk. After a failure the plain kernel does the work.
#pragma once

#include <map>
#include <mutex>

#include "graph/value.h"
#include "runtime/backend.h"

namespace stoker::gpu {

class Backend;

struct FastPath {
  enum class Kind : std::uint8_t {
    LibraryProduct,
    LibraryRelu,
    LibraryConvolution,
    LibraryAttention,
    TensorCores,
    TensorCoreAttention
  };

  Kind kind;
  DType dtype;  // of the operands
  bool tf32 = false;
  std::int64_t rows = 64, columns = 128;  // for tensor cores, the kernel's tile

  std::string name() const;
};

class Trials {
 public:
  explicit Trials(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }

  /// Whether work may take `path`. It must be worth it, unless it is that path's own trial.
  bool admits(const FastPath& path, bool is_worth_it);

  /// Whether this thread is planning a trial, whose work is small.
  static bool are_running();
  /// To be called when a task is made for an admitted path. A trial that never took it proves nothing.
  static void note_use();

 private:
  /// What went wrong, or nothing.
  std::string run(const FastPath& path) const;
  bool passes(const FastPath& path) const;

  Backend& backend_;
  std::mutex mutex_;
  std::map<std::string, bool> results_;
};

/// Float32 in [-1, 1).
ir::Value trial_noise(ir::Graph& graph, const Shape& shape, double seed);

/// Runs a plan that has no parameters, and `size` floats as its output.
std::vector<float> run_trial(runtime::Backend& backend, const compiler::Plan& plan, std::int64_t size);

/// Words for the first pair that differs by more than `tolerance` of its size plus one, or nothing.
std::string trial_difference(const std::vector<float>& found, const std::vector<float>& expected,
                             double tolerance);

}  // namespace stoker::gpu
