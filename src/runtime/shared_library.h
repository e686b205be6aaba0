// Loads vendors' libraries at run time, so that one build serves machines with and without them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace stoker::runtime {

/// Never unloaded.
class SharedLibrary {
 public:
  enum class Symbols : std::uint8_t { Local, Global };

  /// Tries the system's search path, then each of `folders`.
  SharedLibrary(std::string file, const std::vector<std::string>& folders, Symbols symbols = Symbols::Local);

  explicit operator bool() const { return handle_ != nullptr && missing_.empty(); }
  /// The file that was loaded.
  const std::string& path() const { return path_; }
  /// What went wrong, with the places that were searched.
  std::string problem() const;

  /// A symbol that is missing makes the whole library unusable.
  template <class Function>
  void bind(Function*& function, const char* symbol) {
    function = reinterpret_cast<Function*>(find(symbol));
  }

 private:
  void* find(const char* symbol);

  void* handle_ = nullptr;
  std::string path_;
  std::string failure_;
  std::string missing_;
};

/// Folders that may hold Python's installed packages, and so NVIDIA's wheels.
std::vector<std::string>& package_folders();

}  // namespace stoker::runtime
