// Keeps what is slow to make, such as compiled kernels, across processes.
//
// An entry is written beside its place and renamed into it, so a reader sees all of it or none. It
// holds its whole key and a checksum, so a damaged or colliding entry reads as absent.
#pragma once

#include <optional>
#include <string>

namespace stoker::runtime {

/// STOKER_CACHE_DIR, or else stoker/ in the user's cache folder.
std::string cache_folder();

std::optional<std::string> read_cached(const std::string& key);

/// Beyond 512 MiB, the entries that were used longest ago go. A cache that cannot be written costs one
/// warning.
void write_cached(const std::string& key, const std::string& value);

}  // namespace stoker::runtime
