// Counts a device's memory, holds it to a limit, and keeps freed blocks for reuse.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "runtime/stream.h"
#include "stoker/memory.h"

namespace stoker::runtime {

class Buffer;

struct MemoryLimit {
  std::string text;  // as the user wrote it
  double share = 0;  // of the device, or else:
  std::size_t bytes = 0;

  /// Throws unless `given` is a size, a percentage or "default".
  static MemoryLimit parse(std::string_view given);
};

class MemoryPool {
 public:
  struct Source {
    std::string device;
    std::size_t total_bytes;
    double default_share;
    /// Worth it where the device's allocator is slow, or where freeing means waiting.
    bool keeps_freed_blocks;
    std::function<void*(std::size_t)> allocate;  // null when there is no room
    std::function<void(std::span<void* const>)> release;
    /// Where blocks are kept: the stream that the calling thread will first use one on.
    std::function<std::shared_ptr<Stream>()> stream;
  };

  explicit MemoryPool(Source source);

  /// Throws OutOfMemoryError, and is then as usable as before.
  std::shared_ptr<Buffer> allocate(std::size_t asked);

  bool keeps_freed_blocks() const { return source_.keeps_freed_blocks; }
  memory::Stats stats() const;
  void set_limit(const MemoryLimit& limit);
  void release_unused();

 private:
  friend class Buffer;

  struct Block {
    void* address;
    StreamUses users;
  };

  void* take_unused(std::size_t bytes, const Stream& stream);
  void give_back(Block block, std::size_t bytes);
  void release_unused_locked();
  [[noreturn]] void fail(std::size_t bytes, bool is_over_limit) const;

  Source source_;
  mutable std::mutex mutex_;
  memory::Stats stats_;
  std::string limit_text_;
  std::map<std::size_t, std::vector<Block>> unused_;
};

/// Memory on a device. Only the backend that allocated it may look behind the address.
class Buffer {
 public:
  Buffer(MemoryPool& pool, void* address, std::size_t bytes)
      : pool_(&pool), address_(address), bytes_(bytes) {}
  /// Someone else's memory.
  Buffer(void* address, std::shared_ptr<void> owner) : address_(address), owner_(std::move(owner)) {}
  ~Buffer() {
    if (!is_borrowed()) pool_->give_back({address_, std::move(users)}, bytes_);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  void* address() const { return address_; }
  bool is_borrowed() const { return pool_ == nullptr; }

  /// Throws if a check that its values depend on has failed. It waits for those checks.
  void require_valid() const;
  /// For a new buffer: it depends on the pending checks of `source` too.
  void inherit_pending_checks(const Buffer& source);

  mutable StreamUses users;
  std::vector<std::shared_ptr<PendingCheck>> pending_checks;

 private:
  MemoryPool* pool_ = nullptr;
  void* address_;
  std::size_t bytes_ = 0;
  std::shared_ptr<void> owner_;
};

}  // namespace stoker::runtime
