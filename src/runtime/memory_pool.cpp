#include "runtime/memory_pool.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>
#include <ranges>

#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::runtime {
namespace {

/// Unused blocks may pile up to this, or to the peak in use, before they are all released.
constexpr std::size_t kAlwaysKeptBytes = std::size_t{64} << 20;

/// Rounds up by at most a sixteenth, so that similar sizes share blocks.
std::size_t block_size(std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 16, 256);
  return (bytes + step - 1) / step * step;
}

double unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string_view rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) return 0;
  return std::pow(rest == "b" ? 1000 : 1024, power + 1);
}

}  // namespace

MemoryLimit MemoryLimit::parse(std::string_view given) {
  MemoryLimit limit{std::string(given)};
  if (given == "default") return limit;
  double amount = 0;
  const char* end = limit.text.data() + limit.text.size();
  std::string unit;
  for (const char* c = std::from_chars(limit.text.data(), end, amount).ptr; c != end; ++c) {
    if (*c != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(*c)));
  }
  const double bytes = amount * unit_bytes(unit);
  if (unit == "%" && amount > 0 && amount <= 100) {
    limit.share = amount / 100;
  } else if (unit.empty() && amount > 0 && amount <= 1) {
    limit.share = amount;
  } else if (bytes >= 1024 && bytes < 1e19) {
    limit.bytes = static_cast<std::size_t>(bytes);
  } else {
    throw ValueError(stoker::text("the memory limit (STOKER_MEMORY_LIMIT) is '", given,
                                  "': give a size such as 2GiB, or a share of the device such as 40%"));
  }
  return limit;
}

MemoryPool::MemoryPool(Source source) : source_(std::move(source)) { set_limit({"default"}); }

void MemoryPool::set_limit(const MemoryLimit& limit) {
  const std::scoped_lock lock(mutex_);
  const double share = limit.share > 0 ? limit.share : source_.default_share;
  stats_.limit = limit.bytes > 0 ? limit.bytes
                                 : static_cast<std::size_t>(share * static_cast<double>(source_.total_bytes));
  limit_text_ = limit.text;
  if (stats_.reserved > stats_.limit) release_unused_locked();
}

std::shared_ptr<Buffer> MemoryPool::allocate(std::size_t asked) {
  const std::size_t bytes =
      keeps_freed_blocks() ? block_size(std::max<std::size_t>(asked, 1)) : std::max<std::size_t>(asked, 1);
  const std::shared_ptr<Stream> stream = keeps_freed_blocks() ? source_.stream() : nullptr;
  const std::scoped_lock lock(mutex_);
  if (stats_.in_use + bytes > stats_.limit) fail(asked, true);

  void* address = stream ? take_unused(bytes, *stream) : nullptr;
  if (address == nullptr) {
    if (stats_.reserved + bytes > stats_.limit ||
        stats_.reserved - stats_.in_use > std::max(kAlwaysKeptBytes, stats_.peak))
      release_unused_locked();
    address = source_.allocate(bytes);
    if (address == nullptr) {
      release_unused_locked();
      address = source_.allocate(bytes);
    }
    if (address == nullptr) fail(asked, false);
    stats_.reserved += bytes;
  }
  stats_.in_use += bytes;
  stats_.peak = std::max(stats_.peak, stats_.in_use);
  auto buffer = std::make_shared<Buffer>(*this, address, bytes);
  if (stream) buffer->users.record(stream, true);
  return buffer;
}

void* MemoryPool::take_unused(std::size_t bytes, const Stream& stream) {
  const auto kept = unused_.find(bytes);
  if (kept == unused_.end()) return nullptr;
  std::vector<Block>& blocks = kept->second;
  const auto found = std::ranges::find_if(
      blocks | std::views::reverse, [&](const Block& block) { return block.users.can_be_reused_by(stream); });
  if (found == blocks.rend()) return nullptr;
  void* const address = found->address;
  blocks.erase(std::next(found).base());
  return address;
}

void MemoryPool::give_back(Block block, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  stats_.in_use -= bytes;
  if (keeps_freed_blocks()) {
    block.users.retire();
    unused_[bytes].push_back(std::move(block));
  } else {
    stats_.reserved -= bytes;
    source_.release({&block.address, 1});
  }
}

memory::Stats MemoryPool::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

void MemoryPool::release_unused() {
  const std::scoped_lock lock(mutex_);
  release_unused_locked();
}

void MemoryPool::release_unused_locked() {
  std::vector<void*> addresses;
  for (const auto& [bytes, blocks] : unused_) {
    for (const Block& block : blocks) {
      block.users.wait_since_retired();
      addresses.push_back(block.address);
    }
  }
  unused_.clear();
  stats_.reserved = stats_.in_use;
  if (!addresses.empty()) source_.release(addresses);
}

void MemoryPool::fail(std::size_t bytes, bool is_over_limit) const {
  const std::string figures =
      text(source_.device, " is out of memory: asked for ", byte_size_text(bytes), " with ",
           byte_size_text(stats_.in_use), " in use, limit ", byte_size_text(stats_.limit),
           " (STOKER_MEMORY_LIMIT=", limit_text_, "). ");
  throw OutOfMemoryError(figures + (is_over_limit
                                        ? "Lower the batch size or raise the limit."
                                        : "The device itself refused: other processes may hold its memory "
                                          "(`stoker devices` lists them). Lower the batch size."));
}

void Buffer::require_valid() const {
  for (const auto& check : pending_checks) check->require();
}

void Buffer::inherit_pending_checks(const Buffer& source) {
  for (const auto& check : source.pending_checks) {
    if (!check->has_passed() && std::ranges::count(pending_checks, check) == 0)
      pending_checks.push_back(check);
  }
}

}  // namespace stoker::runtime
