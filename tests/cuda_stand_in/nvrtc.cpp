// Passes everything to the real NVRTC, but hands over the source in place of machine code.
#include <dlfcn.h>
#include <nvrtc.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// bugprone-reserved-identifier)
struct _nvrtcProgram {
  nvrtcProgram real = nullptr;
  std::string source;
  std::string architecture;

  /// NVRTC gives a cubin only for a real architecture.
  std::string image(bool is_cubin) const {
    return is_cubin && !architecture.starts_with("sm_") ? ""
                                                        : "stand-in " + architecture + "\n" + source + '\0';
  }
};

namespace {

void* real_library() {
  static void* const library = [] {
    for (const auto& entry : std::filesystem::directory_iterator(REAL_NVRTC_FOLDER)) {
      if (entry.path().filename().string().starts_with("libnvrtc-builtins.so"))
        dlopen(entry.path().c_str(), RTLD_NOW);
    }
    return dlopen(REAL_NVRTC_FOLDER "/libnvrtc.so.13", RTLD_NOW | RTLD_LOCAL);
  }();
  return library;
}

nvrtcResult size_of(const std::string& image, std::size_t* size) {
  *size = image.size();
  return NVRTC_SUCCESS;
}

nvrtcResult hand_over(const std::string& image, char* to) {
  image.copy(to, image.size());
  return NVRTC_SUCCESS;
}

}  // namespace

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(real_library(), #function))

nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion)(major, minor); }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return REAL(nvrtcGetNumSupportedArchs)(count); }
nvrtcResult nvrtcGetSupportedArchs(int* list) { return REAL(nvrtcGetSupportedArchs)(list); }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* size) {
  return REAL(nvrtcGetProgramLogSize)(program->real, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return REAL(nvrtcGetProgramLog)(program->real, log);
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  return size_of(program->image(true), size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  return hand_over(program->image(true), cubin);
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, std::size_t* size) {
  return size_of(program->image(false), size);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) { return hand_over(program->image(false), ptx); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int count,
                               const char* const* headers, const char* const* names) {
  *program = new _nvrtcProgram{nullptr, source};
  return REAL(nvrtcCreateProgram)(&(*program)->real, source, name, count, headers, names);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  const nvrtcResult result = REAL(nvrtcDestroyProgram)(&(*program)->real);
  delete *program;
  *program = nullptr;
  return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  // Tests read this to count compilations, and to repeat them for other cards.
  const char* log_path = std::getenv("STAND_IN_COMPILE_LOG");  // NOLINT(concurrency-mt-unsafe)
  std::ofstream log(log_path != nullptr ? log_path : "", std::ios::app);
  for (int i = 0; i < count; ++i) {
    const std::string option = options[i];
    if (option.starts_with("--gpu-architecture="))
      program->architecture = option.substr(option.find('=') + 1);
    log << option << ' ';
  }
  log << '\n' << program->source << '\0';
  // NVRTC's own cache calls private functions of the driver, which the stand-in lacks.
  std::vector<const char*> uncached(options, options + count);
  uncached.push_back("--no-cache");
  return REAL(nvrtcCompileProgram)(program->real, count + 1, uncached.data());
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// bugprone-reserved-identifier)
