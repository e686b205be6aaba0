// Modules and launches. An image is "stand-in <architecture>", a newline, and CUDA source.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <regex>

#include "machine.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUfunc_st {
  CUmodule module;
  int parameters;
  void (*run)(void* const* arguments);
};

struct CUmod_st {
  CUcontext context;
  unsigned most_threads;
  std::map<std::string, CUfunc_st> functions;
  void (*enter)(unsigned block, unsigned thread, void (*barrier)());
};

namespace {

constexpr std::size_t kLargestParameters = 4096;

void require_runnable(const std::string& architecture, int capability) {
  const int built_for = std::stoi(architecture.substr(architecture.find('_') + 1));
  const bool fits =
      built_for <= capability && (architecture.starts_with("compute_") || built_for / 10 == capability / 10);
  require(fits, CUDA_ERROR_NO_BINARY_FOR_GPU, "code must be for the card's architecture");
}

/// Kept by content, since g++ takes long.
std::string compiled(const std::string& source, const std::string& entries) {
  const std::string stem =
      setting("STAND_IN_FOLDER", "/tmp") + "/" + std::to_string(std::hash<std::string>()(source));
  std::ofstream(stem + ".cu") << source;
  if (std::filesystem::exists(stem + ".so")) return stem + ".so";
  const std::string own = stem + "." + std::to_string(getpid());
  std::ofstream(own + ".cpp") << source << entries;
  // A misaligned access faults on a GPU.
  const std::string command =
      "g++ -O1 -w -shared -fPIC -ffp-contract=off -fsanitize=alignment -fsanitize-undefined-trap-on-error "
      "-include " DEVICE_HEADER " '" +
      own + ".cpp' -o '" + own + "'";
  // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor)
  require(std::system(command.c_str()) == 0, CUDA_ERROR_INVALID_SOURCE, "the source must compile");
  std::filesystem::remove(own + ".cpp");
  std::filesystem::rename(own, stem + ".so");
  return stem + ".so";
}

void load(CUmod_st& module, const std::string& source) {
  std::smatch match;
  module.most_threads = std::regex_search(source, match, std::regex(R"(__launch_bounds__\((\d+))"))
                            ? std::stoi(match[1])
                            : 1024;
  std::string entries;
  for (std::size_t at = source.find("KERNEL "); at != std::string::npos;
       at = source.find("KERNEL ", at + 1)) {
    const std::string_view before = std::string_view(source).substr(0, at);
    if (!before.ends_with('\n') && !before.ends_with("\nGREEDY_")) continue;
    const std::string heading = source.substr(at + 7, source.find(')', at) - at - 7);
    const std::string name = heading.substr(0, heading.find('('));
    const int parameters = static_cast<int>(std::ranges::count(heading, '*'));
    require(parameters * sizeof(void*) <= kLargestParameters, CUDA_ERROR_INVALID_IMAGE,
            "a kernel takes at most 4 KiB of parameters");
    module.functions[name] = {&module, parameters};
    entries.append("extern \"C\" void run_")
        .append(name)
        .append("(unsigned char** a) { ")
        .append(name)
        .append("(");
    for (int i = 0; i < parameters; ++i) entries += (i > 0 ? ", a[" : "a[") + std::to_string(i) + "]";
    entries += "); }\n";
  }
  void* library = dlopen(compiled(source, entries).c_str(), RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr, CUDA_ERROR_INVALID_IMAGE, "the compiled source must load");
  module.enter = reinterpret_cast<decltype(module.enter)>(dlsym(library, "stand_in_enter"));
  for (auto& [name, function] : module.functions)
    function.run = reinterpret_cast<decltype(function.run)>(dlsym(library, ("run_" + name).c_str()));
}

void run_grid(const CUfunc_st& function, unsigned blocks, unsigned threads,
              const std::vector<Range>& ranges) {
  count("kernel");
  ++machine().counts["kernels run"];
  note_run("kernel " + std::to_string(function.module->context->ordinal));
  require(machine().handles.contains(function.module), CUDA_ERROR_ILLEGAL_INSTRUCTION,
          "a module must outlive its launches");
  std::vector<void*> arguments;
  for (const Range& range : ranges) arguments.push_back(range.use());
  if (machine().planned_failures.contains("arithmetic")) return;
  for (unsigned block = blocks; block-- > 0;) {
    run_block(threads, [&](unsigned thread) {
      function.module->enter(block, thread, block_barrier);
      function.run(arguments.data());
    });
  }
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call("cuModuleLoadData", [&] {
    forbid_during_capture();
    const std::string text(static_cast<const char*>(image));
    if (!text.starts_with("stand-in ")) throw Failure{CUDA_ERROR_INVALID_IMAGE};
    const std::size_t newline = text.find('\n');
    require_runnable(text.substr(9, newline - 9), current_context()->capability);
    *module = create(CUmod_st{current_context()});
    load(**module, text.substr(newline + 1));
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call("cuModuleUnload", [&] {
    forbid_during_capture();
    require(live(module).context == current_context(), CUDA_ERROR_INVALID_CONTEXT,
            "a module is unloaded from its own context");
    retire(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call("cuModuleGetFunction", [&] {
    require(live(module).functions.contains(name), CUDA_ERROR_NOT_FOUND, "the kernel must be in the module");
    *function = &module->functions.at(name);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return call("cuLaunchKernel", [&] {
    CUcontext context = own_stream(stream).context;
    require(live(function->module).context == context, CUDA_ERROR_INVALID_HANDLE,
            "a kernel runs in the context that loaded it");
    require(grid_x >= 1 && grid_x <= 0x7FFFFFFF && block_x >= 1 && block_x <= function->module->most_threads,
            CUDA_ERROR_INVALID_VALUE, "the grid and block must be within limits");
    require(
        grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && shared_bytes == 0 && extra == nullptr,
        CUDA_ERROR_NOT_SUPPORTED, "the stand-in runs one-dimensional launches only");
    std::vector<Range> ranges;
    for (int i = 0; i < function->parameters; ++i)
      ranges.emplace_back(context, *static_cast<CUdeviceptr*>(parameters[i]), 1);
    enqueue(stream, [=] { run_grid(*function, grid_x, block_x, ranges); });
    note_run("queued " + std::to_string(context->ordinal));
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
