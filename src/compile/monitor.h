// Looks at what each pass of the compiler gives: writes it out as text, and verifies it.
#pragma once

#include "compile/listings.h"
#include "compile/verify.h"
#include "graph/print.h"
#include "graph/verify.h"
#include "stoker/error.h"

namespace stoker::compiler {

class PassMonitor {
 public:
  /// A dump gets a new folder of its own, named for the process, its turn and the size of `input`.
  PassMonitor(const DebugOptions& options, const ir::Graph& input);

  /// The dump comes first, so that what fails can be read.
  void after(std::string_view pass, const auto&... result) {
    if (!folder_.empty()) dump(pass, listing(result...));
    if (!verifies_) return;
    try {
      verify(result...);
    } catch (const Error& fault) {
      fail(pass, fault);
    }
  }

  /// Empty if there is no dump.
  const std::string& folder() const { return folder_; }

 private:
  void dump(std::string_view pass, const std::string& contents);
  [[noreturn]] void fail(std::string_view pass, const Error& fault) const;

  bool verifies_;
  std::string folder_;
  int passes_ = 0;
};

/// Writes a file of a dump, or throws.
void write_dump(const std::string& folder, std::string_view name, const std::string& contents);

}  // namespace stoker::compiler
