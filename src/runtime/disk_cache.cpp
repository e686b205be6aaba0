#include "runtime/disk_cache.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "graph/text.h"
#include "runtime/environment.h"

namespace stoker::runtime {
namespace {

/// FNV-1a.
std::uint64_t hash_of(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325U;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3U;
  return hash;
}

std::string path_of(const std::string& key) { return text(cache_folder(), "/", hash_of(key), ".entry"); }

std::string entry_for(const std::string& key, const std::string& value) {
  return text("stoker cache 1 ", key.size(), " ", hash_of(value), "\n", key, value);
}

}  // namespace

std::string cache_folder() {
  if (const auto named = environment("STOKER_CACHE_DIR")) return *named;
  return environment("XDG_CACHE_HOME").value_or(environment("HOME").value_or(".") + "/.cache") + "/stoker";
}

std::optional<std::string> read_cached(const std::string& key) {
  std::ostringstream contents;
  contents << std::ifstream(path_of(key), std::ios::binary).rdbuf();
  const std::string entry = std::move(contents).str();
  const std::size_t start = entry.find('\n') + 1 + key.size();
  if (start > entry.size()) return std::nullopt;
  std::string value = entry.substr(start);
  return entry == entry_for(key, value) ? std::optional(std::move(value)) : std::nullopt;
}

void write_cached(const std::string& key, const std::string& value) {
  std::error_code error;
  std::filesystem::create_directories(cache_folder(), error);
  const std::string path = path_of(key);
  std::string temporary = path + ".XXXXXX";
  if (const int descriptor = mkstemp(temporary.data()); descriptor >= 0) {
    close(descriptor);
    std::ofstream file(temporary, std::ios::binary);
    file << entry_for(key, value);
    file.close();
    if (file && std::rename(temporary.c_str(), path.c_str()) == 0) return;
    std::filesystem::remove(temporary, error);
  }
  warn(text("cannot write to ", cache_folder(),
            ", so every process compiles its kernels anew. Set STOKER_CACHE_DIR to a folder with room."));
}

}  // namespace stoker::runtime
