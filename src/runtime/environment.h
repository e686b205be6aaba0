// What the engine asks of the process around it.
#pragma once

#include <optional>
#include <string>

namespace stoker::runtime {

/// Empty if the variable is unset or blank.
std::optional<std::string> environment(const char* name);

/// Whether the variable is 1. Throws unless it is that, 0, or unset.
bool environment_flag(const char* name);

/// Tells the user, once for each distinct message, that something works but slowly. Never throws.
void warn(const std::string& message);

/// A GPU driver's state does not survive fork, and using it in the child hangs or fails obscurely.
class ForkGuard {
 public:
  ForkGuard();

  bool is_same_process() const;
  void require_same_process(const std::string& device) const;

 private:
  int process_;
};

/// Takes the place of printing to standard error.
void set_warning_handler(void (*handler)(const std::string& message));

}  // namespace stoker::runtime
