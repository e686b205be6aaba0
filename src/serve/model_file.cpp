#include "serve/model_file.h"

#include <unistd.h>

#include <bit>
#include <cstdio>
#include <random>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "array/program_state.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "serve/checking.h"
#include "serve/encoding.h"

namespace stoker::serve {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little && sizeof(FileHeader) == 32);

constexpr std::size_t kLongestDescription = 64 << 20;
constexpr std::array<char, 64> kPadding{};

/// What follows `bytes`, so that each tensor starts at a multiple of 64.
std::size_t padding_after(std::size_t bytes) { return -bytes % kPadding.size(); }

class File {
 public:
  /// Errors name `shown`.
  File(const fs::path& path, const char* mode, fs::path shown)
      : shown_(std::move(shown)), file_(std::fopen(path.c_str(), mode)) {
    require(file_ != nullptr);
    XXH3_64bits_reset(&hash_);
  }

  void read(void* to, std::size_t bytes) {
    if (bytes == 0) return;
    const std::size_t got = std::fread(to, 1, bytes, file_.get());
    require(std::ferror(file_.get()) == 0);
    if (got < bytes) throw ValueError("it is cut short");
    XXH3_64bits_update(&hash_, to, bytes);
  }

  void write(const void* from, std::size_t bytes) {
    if (bytes == 0) return;
    require(std::fwrite(from, 1, bytes, file_.get()) == bytes);
    XXH3_64bits_update(&hash_, from, bytes);
  }

  /// Of what has passed since the last call.
  std::uint64_t take_checksum() {
    const std::uint64_t sum = XXH3_64bits_digest(&hash_);
    XXH3_64bits_reset(&hash_);
    return sum;
  }

  void rewind() { require(std::fseek(file_.get(), 0, SEEK_SET) == 0); }
  void flush_to_disk() { require(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0); }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void require(bool has_worked) const {
    if (!has_worked) throw fs::filesystem_error("model file", shown_, {errno, std::generic_category()});
  }

  XXH3_state_t hash_{};
  fs::path shown_;
  std::unique_ptr<std::FILE, Close> file_;
};

Description checked_description(std::string_view bytes) {
  Description description = decode(bytes);
  check(description);
  return description;
}

void require_length(const Description& description, std::size_t start, std::size_t length) {
  std::size_t end = start;
  for (const Tensor& tensor : description.tensors) {
    end += padding_after(end) + tensor.spec.bytes();
    if (end > length) throw ValueError(text("it is cut short, at ", length, " bytes"));
  }
  if (end < length) throw ValueError(text("it has ", length - end, " bytes after its end"));
}

ModelFile read_contents(File& file, const FileHeader& header, std::size_t length) {
  std::size_t place = sizeof header + header.description_bytes;
  if (header.description_bytes > kLongestDescription) throw ValueError("its description is too large");
  if (place > length) throw ValueError(text("it is cut short, at ", length, " bytes"));
  std::string bytes(header.description_bytes, '\0');
  file.read(bytes.data(), bytes.size());
  if (file.take_checksum() != header.description_checksum)
    throw ValueError("its description does not match its checksum");
  ModelFile model{checked_description(bytes)};
  require_length(model.description, place, length);

  runtime::Backend& backend = runtime::current_backend();
  if (length - place > backend.info().memory_bytes)
    throw OutOfMemoryError(text("the model's ", byte_size_text(length), " do not fit on ",
                                backend.info().name, ", which has ",
                                byte_size_text(backend.info().memory_bytes)));
  for (const Tensor& tensor : model.description.tensors) {
    auto padding = kPadding;
    file.read(padding.data(), padding_after(place));
    const std::size_t size = tensor.spec.bytes();
    place += padding_after(place) + size;
    const Array& value = model.values.emplace_back(detail::allocate_arrays(backend, {tensor.spec})[0]);
    backend.upload(*detail::buffer_of(value), size, [&](void* to) { file.read(to, size); });
  }
  if (file.take_checksum() != header.tensors_checksum)
    throw ValueError("its weights do not match their checksum");
  return model;
}

void write_contents(File& file, const ModelFile& model) {
  const std::string description = encode(model.description);
  if (description.size() > kLongestDescription) throw ValueError("the model's graph is too large for a file");
  checked_description(description);  // so that no file is written that cannot be read
  FileHeader header{.description_bytes = static_cast<std::uint32_t>(description.size()),
                    .description_checksum = checksum(description)};
  file.write(&header, sizeof header);
  file.write(description.data(), description.size());
  file.take_checksum();
  std::size_t place = sizeof header + description.size();
  std::vector<std::byte> bytes;
  for (const Array& value : model.values) {
    file.write(kPadding.data(), padding_after(place));
    bytes.resize(value.spec().bytes());
    value.copy_to(bytes.data(), value.dtype());
    file.write(bytes.data(), bytes.size());
    place += padding_after(place) + bytes.size();
  }
  header.tensors_checksum = file.take_checksum();
  file.rewind();
  file.write(&header, sizeof header);
  file.flush_to_disk();
}

}  // namespace

std::uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

ModelFile read_model(const fs::path& path) {
  const std::size_t length = fs::file_size(path);  // which refuses a pipe, whose opening would wait
  File file(path, "rbe", path);
  FileHeader header{.magic = {}};
  file.read(&header, std::min(length, sizeof header));
  file.take_checksum();
  if (header.magic != FileHeader().magic)
    throw ValueError(text("'", path.string(), "' is not a Stoker model file. Make one with ",
                          "model.export(path, format=\"stoker\")."));
  if (header.version != kFormatVersion)
    throw ValueError(text("'", path.string(), "' has format version ", header.version,
                          ", and this Stoker reads ", kFormatVersion,
                          ". Upgrade Stoker, or export the model again."));
  try {
    return read_contents(file, header, length);
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error& fault) {
    throw ValueError(text("'", path.string(), "' is damaged: ", fault.what(),
                          ". Copy the file again, or export it again."));
  }
}

void write_model(const ModelFile& model, const fs::path& path) {
  const fs::path target = fs::weakly_canonical(fs::absolute(path));  // a link goes on pointing at the model
  if (fs::exists(target) && !fs::is_regular_file(target))
    throw ValueError(text("'", path.string(), "' is not a plain file. Name a file, such as model.stoker."));
  const fs::path draft = target.parent_path() / text(".stoker-", std::random_device()(), ".tmp");
  File file(draft, "wbxe", path);
  try {
    if (fs::exists(target)) fs::permissions(draft, fs::status(target).permissions());
    write_contents(file, model);
    fs::rename(draft, target);
  } catch (...) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw;
  }
}

}  // namespace stoker::serve
