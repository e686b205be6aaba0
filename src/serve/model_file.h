// A .stoker file: a header, the description, and the tensors' bytes, each with a checksum.
#pragma once

#include <filesystem>

#include "serve/description.h"

namespace stoker::serve {

inline constexpr std::uint32_t kFormatVersion = 1;

struct FileHeader {
  std::array<char, 8> magic{'\x89', 'S', 'T', 'O', 'K', 'E', 'R', '\n'};
  std::uint32_t version = kFormatVersion;
  std::uint32_t description_bytes = 0;
  std::uint64_t description_checksum = 0;
  std::uint64_t tensors_checksum = 0;
};

std::uint64_t checksum(std::string_view bytes);

/// Puts the tensors on the current device. Throws filesystem_error if the file cannot be read, and
/// ValueError if it is no whole model.
ModelFile read_model(const std::filesystem::path& path);

/// If it throws, a file that was there is as it was.
void write_model(const ModelFile& model, const std::filesystem::path& path);

}  // namespace stoker::serve
