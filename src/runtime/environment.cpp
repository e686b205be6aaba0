#include "runtime/environment.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::runtime {
namespace {

void print_warning(const std::string& message) { std::fprintf(stderr, "stoker: %s\n", message.c_str()); }

void (*warning_handler)(const std::string&) = print_warning;

bool is_new(const std::string& message) {
  static std::mutex mutex;
  static auto* given = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return given->insert(message).second;
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

bool environment_flag(const char* name) {
  const std::string value = environment(name).value_or("0");
  if (value != "0" && value != "1") throw ValueError(text(name, " is '", value, "': set it to 0 or 1"));
  return value == "1";
}

void warn(const std::string& message) {
  if (is_new(message)) warning_handler(message);
}

ForkGuard::ForkGuard() : process_(getpid()) {}

bool ForkGuard::is_same_process() const { return getpid() == process_; }

void ForkGuard::require_same_process(const std::string& device) const {
  if (!is_same_process()) {
    throw Error(device +
                " cannot be used in a process forked after its driver was loaded. Start workers with the "
                "method 'spawn', or use the device 'cpu' in them.");
  }
}

void set_warning_handler(void (*handler)(const std::string&)) { warning_handler = handler; }

}  // namespace stoker::runtime
