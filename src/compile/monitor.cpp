#include "compile/monitor.h"

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>

#include "graph/text.h"

namespace stoker::compiler {

PassMonitor::PassMonitor(const DebugOptions& options, const ir::Graph& input) : verifies_(options.verify) {
  if (!options.dump_folder.empty()) {
    static std::atomic<int> dumps{0};
    std::string turn = std::to_string(++dumps);
    turn.insert(0, 4 - std::min<std::size_t>(turn.size(), 4), '0');
    folder_ = text(options.dump_folder, "/", getpid(), "-", turn, "-", input.size(), "-nodes");
  }
  after("input", input);
}

void PassMonitor::dump(std::string_view pass, const std::string& contents) {
  write_dump(folder_, text(passes_++, "-", pass, ".txt"), contents);
}

void PassMonitor::fail(std::string_view pass, const Error& fault) const {
  throw Error(text(
      "the verifier found a fault at the stage '", pass, "': ", fault.what(), ". This is a bug in Stoker. ",
      folder_.empty() ? "Set STOKER_DUMP to a folder to see each stage." : "Each stage is in " + folder_));
}

void write_dump(const std::string& folder, std::string_view name, const std::string& contents) {
  std::error_code ignored;  // the write then fails
  std::filesystem::create_directories(folder, ignored);
  std::ofstream file(text(folder, "/", name));
  file << contents;
  file.close();
  if (!file)
    throw ValueError(
        text("cannot write ", folder, "/", name, ". Set STOKER_DUMP to a folder with room, or unset it."));
}

}  // namespace stoker::compiler
