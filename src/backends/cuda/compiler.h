// NVRTC.
#pragma once

#include "backends/cuda/api.h"

namespace stoker::cuda {

class Compiler {
 public:
  explicit Compiler(int major);

  const runtime::SharedLibrary& library() const { return api_.library; }
  int major() const { return major_; }
  const std::string& version() const { return version_; }

  /// Capabilities count as 10 * major + minor.
  bool supports(int capability) const {
    return !architectures_.empty() && capability >= architectures_.front();
  }

  std::vector<std::string> options(int capability) const;

  /// Machine code, or for a card newer than this compiler, PTX for the driver to finish.
  std::string compile(const std::string& source, int capability) const;

 private:
  bool knows(int capability) const;

  NvrtcApi api_;
  int major_;
  std::string version_;
  std::vector<int> architectures_;
};

}  // namespace stoker::cuda
