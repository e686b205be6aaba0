#include "runtime/disk_cache.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "graph/text.h"
#include "runtime/environment.h"

namespace stoker::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMostCachedBytes = 512 << 20;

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

/// Keeps the entries that were used last. Other processes may be doing the same, so a file may vanish.
void prune() {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator file(cache_folder(), error), end; file != end; file.increment(error)) {
    const std::uintmax_t bytes = file->file_size(error);
    if (!error && file->path().extension() == ".entry")
      entries.emplace_back(file->last_write_time(error), bytes, file->path());
  }
  std::ranges::sort(entries, std::greater{});
  std::uintmax_t total = 0;
  for (const auto& [time, bytes, path] : entries) {
    total += bytes;
    if (total > kMostCachedBytes) fs::remove(path, error);
  }
}

/// A look at every entry is slow, so a process takes one at its first write and then only now and then.
void prune_after_writing(std::uintmax_t bytes) {
  constexpr std::uintmax_t kInterval = kMostCachedBytes / 32;
  static std::atomic<std::uintmax_t> written{kInterval};
  if (written.fetch_add(bytes) + bytes < kInterval) return;
  written = 0;
  prune();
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
  if (entry != entry_for(key, value)) return std::nullopt;
  std::error_code ignored;  // a folder that is only read needs no order of use
  fs::last_write_time(path_of(key), fs::file_time_type::clock::now(), ignored);
  return value;
}

void write_cached(const std::string& key, const std::string& value) {
  std::error_code error;
  fs::create_directories(cache_folder(), error);
  const std::string path = path_of(key);
  std::string temporary = path + ".XXXXXX";
  if (const int descriptor = mkstemp(temporary.data()); descriptor >= 0) {
    close(descriptor);
    std::ofstream file(temporary, std::ios::binary);
    file << entry_for(key, value);
    file.close();
    if (file && std::rename(temporary.c_str(), path.c_str()) == 0)
      return prune_after_writing(key.size() + value.size());
    fs::remove(temporary, error);
  }
  warn(text("cannot write to ", cache_folder(),
            ", so every process compiles its kernels anew. Set STOKER_CACHE_DIR to a folder with room."));
}

}  // namespace stoker::runtime
