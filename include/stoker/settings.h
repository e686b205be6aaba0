// Process-wide settings. Each starts from its environment variable.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace stoker {

struct Settings {
  std::optional<std::string> device;  ///< STOKER_DEVICE: where new arrays live.
  std::optional<int> threads;         ///< STOKER_THREADS: by default, the cores this process may use.
  std::optional<std::string> simd;    ///< STOKER_SIMD: by default, the widest of simd_targets().
};

/// Changes the settings that `changes` names, or none if any is invalid.
void configure(const Settings& changes);

/// The settings in force, all filled in.
Settings settings();

/// The names of the devices present, such as "cpu".
std::vector<std::string> devices();

/// The instruction sets that the CPU kernels can use on this machine, widest first.
std::vector<std::string> simd_targets();

}  // namespace stoker
