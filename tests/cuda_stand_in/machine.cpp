#include "machine.h"

#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace stand_in {
namespace {

void plan_failure(Machine& state, const std::string& rule) {
  std::istringstream words(rule);
  std::string name;
  int result = 0;
  char colon = 0;
  std::int64_t calls = 0;
  if (std::getline(words, name, ':') >> result >> colon >> calls)
    state.planned_failures[name] = {static_cast<CUresult>(result), calls};
}

}  // namespace

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : otherwise;
}

Machine& machine() {
  static Machine* const state = [] {
    auto* made = new Machine;
    plan_failure(*made, setting("STAND_IN_FAIL", ""));
    return made;
  }();
  return *state;
}

std::vector<CUcontext>& context_stack() {
  thread_local auto* stack = new std::vector<CUcontext>;
  return *stack;
}

void breach(CUresult result, const std::string& rule) {
  std::fprintf(stderr, "CUDA stand-in: breach: %s\n", rule.c_str());
  ++machine().counts["breaches"];
  throw Failure{result};
}

void count(const std::string& name) {
  ++machine().counts[name];
  const auto planned = machine().planned_failures.find(name);
  if (planned == machine().planned_failures.end() || planned->second.second-- > 0) return;
  const CUresult result = planned->second.first;
  machine().planned_failures.erase(planned);
  throw Failure{result};
}

void note_run(const std::string& what) {
  constexpr std::size_t kLongest = 1 << 20;
  if (machine().history.size() < kLongest) machine().history += what + "\n";
}

CUresult call(const char* name, const std::function<void()>& body, bool needs_init) {
  const std::scoped_lock lock(machine().mutex);
  try {
    count(name);
    require(machine().is_initialised || !needs_init, CUDA_ERROR_NOT_INITIALIZED, "cuInit comes first");
    body();
  } catch (const Failure& failure) {
    return failure.result;
  }
  return CUDA_SUCCESS;
}

CUcontext current_context() {
  require(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT, "the thread needs a current context");
  if (context_stack().back()->fault != CUDA_SUCCESS) throw Failure{context_stack().back()->fault};
  return context_stack().back();
}

void retire(const void* handle) {
  require(machine().handles.erase(handle) == 1, CUDA_ERROR_INVALID_HANDLE, "a handle is destroyed once");
}

}  // namespace stand_in

extern "C" void stand_in_fail(const char* rule) {
  const std::scoped_lock lock(stand_in::machine().mutex);
  stand_in::plan_failure(stand_in::machine(), rule);
}

extern "C" std::int64_t stand_in_count(const char* name) {
  const std::scoped_lock lock(stand_in::machine().mutex);
  return stand_in::machine().counts[name];
}

extern "C" const char* stand_in_take_history() {
  const std::scoped_lock lock(stand_in::machine().mutex);
  thread_local std::string taken;
  taken = std::exchange(stand_in::machine().history, {});
  return taken.c_str();
}
