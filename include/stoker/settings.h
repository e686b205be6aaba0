// Process-wide settings. Each starts from its environment variable.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace stoker {

struct Settings {
  /// STOKER_DEVICE: current outside any DeviceScope. By default the first GPU, or else the CPU.
  std::optional<std::string> device;
  /// STOKER_THREADS: by default, the cores that this process may use.
  std::optional<int> threads;
  /// STOKER_SIMD: by default, the widest of simd_targets().
  std::optional<std::string> simd;
  /// STOKER_MEMORY_LIMIT, for each device: "2GiB", "40%", or "default".
  std::optional<std::string> memory_limit;
  /// STOKER_TF32: whether large work on a card may round float32 operands to 10 bits.
  /// Unless it is given, only programs that prefer_tf32 do, as Keras' steps do.
  std::optional<bool> tf32;
  /// STOKER_INTRA_OP_THREADS: the most of `threads` that share one operation. 0, the default, means all.
  std::optional<int> intra_op_threads;
  /// STOKER_INTER_OP_THREADS: the most independent operations that are run side by side. 0 likewise.
  std::optional<int> inter_op_threads;

  bool operator==(const Settings&) const = default;
};

/// Changes the settings that `changes` names, or none if any is invalid.
void configure(const Settings& changes);

/// Undoes `tf32`, as if it had never been given.
void reset_tf32();

/// The settings in force, all filled in.
Settings settings();

/// The instruction sets that the CPU kernels can use on this machine, widest first.
std::vector<std::string> simd_targets();

}  // namespace stoker
