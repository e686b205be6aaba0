#include "runtime/shared_library.h"

#include <dlfcn.h>
#include <unistd.h>

#include "graph/text.h"

namespace stoker::runtime {

SharedLibrary::SharedLibrary(std::string file, const std::vector<std::string>& folders, Symbols symbols)
    : path_(std::move(file)) {
  const int mode = RTLD_NOW | (symbols == Symbols::Global ? RTLD_GLOBAL : RTLD_LOCAL);
  handle_ = dlopen(path_.c_str(), mode);
  failure_ = text(path_, " was not found on the system's library path (LD_LIBRARY_PATH, ldconfig)");
  for (auto folder = folders.begin(); handle_ == nullptr && folder != folders.end(); ++folder) {
    const std::string candidate = text(*folder, "/", path_);
    handle_ = dlopen(candidate.c_str(), mode);
    failure_ += text(", nor in ", *folder);
    if (handle_ == nullptr && access(candidate.c_str(), F_OK) == 0)
      failure_ += text(" (", dlerror(), ")");  // NOLINT(concurrency-mt-unsafe)
  }
}

void* SharedLibrary::find(const char* symbol) {
  if (handle_ == nullptr) return nullptr;
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) missing_ = symbol;
  if (Dl_info info; address != nullptr && dladdr(address, &info) != 0) path_ = info.dli_fname;
  return address;
}

std::string SharedLibrary::problem() const {
  return handle_ == nullptr ? failure_ : text(path_, " is too old: it lacks ", missing_);
}

std::vector<std::string>& package_folders() {
  static std::vector<std::string> folders;
  return folders;
}

}  // namespace stoker::runtime
