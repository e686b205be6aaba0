// A user's kernel is called from a small one of ours, which finds its arrays inside their allocations.
#include <algorithm>
#include <charconv>

#include "backends/gpu/backend.h"
#include "backends/gpu/task.h"

namespace stoker::gpu {
namespace {

// The user's __global__ function becomes a device function, and `Pointer` takes the type that it asks for.
constexpr std::string_view kCuda = R"(#define KERNEL extern "C" __global__ void __launch_bounds__(256)
static __device__ void stoker_call($parameters);
KERNEL kernel_0($parameters) { stoker_call($names); }
struct StokerPointer { void* address; template <class T> __device__ operator T*() const { return (T*)address; } };
#undef __global__
#define __global__ __device__
#undef __launch_bounds__
#define __launch_bounds__(...)
#line 1 "$file"
$source
#line 1 "the call of $name"
static __device__ void stoker_call($parameters) { $name($arguments); }
)";

constexpr std::string_view kOpenCl = R"(#line 1 "$file"
$source
#line 1 "the call of $name"
__kernel __attribute__((reqd_work_group_size(256, 1, 1))) void kernel_0($parameters) { $name($arguments); }
)";

/// The line of `source` that the compiler's `log` first points to.
std::string failing_line(std::string_view log, const std::string& file, std::string_view source) {
  const std::size_t mention = log.find(file);
  int line = 0;
  if (mention == std::string_view::npos || mention + file.size() >= log.size()) return {};
  std::from_chars(log.data() + mention + file.size() + 1, log.data() + log.size(), line);
  for (int i = 1; i < line; ++i) source.remove_prefix(std::min(source.find('\n'), source.size() - 1) + 1);
  return text(" at line ", line, ":\n", source.substr(0, source.find('\n')), "\n");
}

const std::string& source_for(const ir::OpaqueCall& call, Dialect dialect) {
  return dialect == Dialect::Cuda ? call.cuda : call.opencl;
}

}  // namespace

bool has_user_kernel(const ir::Node& node, Backend& backend) {
  if (!node.call || node.call->run_in_place) return false;
  const Dialect dialect = backend.driver().dialect();
  const bool has_source = !source_for(*node.call, dialect).empty();
  if (!has_source && !node.call->run_on_host) {
    throw NotImplementedError(
        text("the kernel '", node.label, "' has no source for ", backend.info().name, ". Give it ",
             dialect == Dialect::Cuda ? "cuda=" : "opencl=", ", or use another device."));
  }
  return has_source;
}

Task user_kernel_task(const compiler::Kernel& kernel, const TaskContext& context) {
  const ir::OpaqueCall& call = *kernel.node->call;
  const std::string& name = kernel.node->label;
  const Dialect dialect = context.backend().driver().dialect();
  const bool is_cuda = dialect == Dialect::Cuda;
  std::vector<int> bindings;
  std::string parameters, names, arguments;
  for (const View& view : joined(kernel.inputs, kernel.outputs)) {
    const Storage place = context.place_of(view);
    const std::string own = text("b", bindings.size());
    const char* comma = bindings.empty() ? "" : ", ";
    parameters += text(comma, is_cuda ? "" : "__global ", "unsigned char* ", own);
    names += comma + own;
    arguments += is_cuda ? text(comma, "StokerPointer{", own, " + ", place.offset, "}")
                         : text(comma, "(__global void*)(", own, " + ", place.offset, ")");
    bindings.push_back(place.binding);
  }
  for (const std::int64_t number : call.arguments) arguments += text(", ", number, is_cuda ? "LL" : "L");

  const std::string file = name + (is_cuda ? ".cu" : ".cl");
  Task task{.code = expand(is_cuda ? kCuda : kOpenCl, {{"parameters", parameters},
                                                       {"names", names},
                                                       {"arguments", arguments},
                                                       {"name", name},
                                                       {"file", file},
                                                       {"source", source_for(call, dialect)}})};
  std::shared_ptr<const Module> module;
  try {
    module = context.backend().module_for(task.code, 1);
  } catch (const CompileError& error) {
    throw ValueError(text("the kernel '", name, "' does not compile",
                          failing_line(error.log(), file, source_for(call, dialect)), "\nIt must take ",
                          bindings.size(), " pointers and then ", call.arguments.size(),
                          " integers. The compiler says:\n", error.log()));
  }
  task.on_host = [module, bindings, blocks = ceil_div(call.threads, kBlockThreads)](Bindings all) {
    std::vector<void*> allocations;
    for (const int binding : bindings) allocations.push_back(all[binding]);
    if (blocks > 0) module->launch(0, blocks, allocations);
  };
  return task;
}

}  // namespace stoker::gpu
