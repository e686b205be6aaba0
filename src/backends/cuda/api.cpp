#include "backends/cuda/api.h"

#include <filesystem>

#include "backends/cuda/library_api.h"
#include "graph/text.h"
#include "runtime/environment.h"

namespace stoker::cuda {
namespace {

std::string package_of(int major, std::string_view in_cuda12) {
  return major == 12 ? text(in_cuda12) : text("cu", major);
}

/// NVIDIA's wheels, then a toolkit.
std::vector<std::string> folders_for(std::string_view package) {
  std::vector<std::string> folders;
  for (const std::string& packages : runtime::package_folders())
    folders.push_back(text(packages, "/nvidia/", package, "/lib"));
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto home = runtime::environment(variable)) folders.push_back(*home + "/lib64");
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

/// NVRTC opens its builtins by bare name, which finds a wheel's copy only if that is loaded already.
void load_builtins_beside(const std::filesystem::path& nvrtc) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(nvrtc.parent_path(), error)) {
    if (entry.path().filename().string().starts_with("libnvrtc-builtins.so."))
      const runtime::SharedLibrary builtins(entry.path(), {});
  }
}

}  // namespace

#define STOKER_BIND(name, symbol, ...) library.bind(name, #symbol);

DriverApi::DriverApi() : library("libcuda.so.1", {"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"}) {
  STOKER_CUDA_DRIVER_FUNCTIONS(STOKER_BIND);
}

NvrtcApi::NvrtcApi(int major)
    : library(text("libnvrtc.so.", major), folders_for(package_of(major, "cuda_nvrtc"))) {
  STOKER_NVRTC_FUNCTIONS(STOKER_BIND);
  if (library) load_builtins_beside(library.path());
}

CublasApi::CublasApi(int major)
    : library(text("libcublasLt.so.", major), folders_for(package_of(major, "cublas"))) {
  STOKER_CUBLAS_FUNCTIONS(STOKER_BIND);
  library.bind(version, "cublasLtGetVersion");
}

CudnnApi::CudnnApi(int /*major*/) : library("libcudnn.so.9", folders_for("cudnn")) {
  STOKER_CUDNN_FUNCTIONS(STOKER_BIND);
  library.bind(version, "cudnnGetVersion");
}

NcclApi::NcclApi() : library("libnccl.so.2", folders_for("nccl")) {
  STOKER_NCCL_FUNCTIONS(STOKER_BIND);
  library.bind(error_text, "ncclGetErrorString");
}

std::string DriverApi::name_of(Result result) const {
  const char* name = nullptr;
  return error_name != nullptr && error_name(result, &name) == 0 ? name : text("error ", result);
}

}  // namespace stoker::cuda
