#include "tiles/stack.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "runtime/profile.h"
#include "runtime/thread_pool.h"

namespace stoker::tiles {
namespace {

const runtime::Site kMoving{runtime::Activity::Copy, "moving a tile"};

constexpr std::int64_t kElementsForAThread = 1 << 15;
constexpr std::int64_t kRun = 256;

template <std::size_t kBytes>
void spread(std::byte* to, std::int64_t stride, const std::byte* from, std::int64_t count) {
#pragma GCC unroll 8
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * stride, from + i * kBytes, kBytes);
}

void spread(std::byte* to, std::int64_t stride, const std::byte* from, std::int64_t count,
            std::int64_t bytes) {
  if (stride == bytes) return void(std::memcpy(to, from, count * bytes));
  if (bytes == 4) return spread<4>(to, stride, from, count);
  if (bytes == 8) return spread<8>(to, stride, from, count);
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * stride, from + i * bytes, bytes);
}

}  // namespace

Stack::Stack(const HostView& view, DType dtype)
    : view_(view),
      strides_(runtime::byte_strides_of(view)),
      dtype_(dtype),
      row_reader_({nullptr, {view.spec.dtype, {view.spec.shape[2]}}, {strides_[2]}, view.byte_swapped},
                  dtype) {}

bool Stack::interleaves_pairs() const {
  return view_.spec.shape[0] > 1 && strides_[0] != 0 &&
         std::abs(strides_[0]) < std::max(std::abs(strides_[1]), std::abs(strides_[2]));
}

Triple Stack::inside(const Triple& corner, const Triple& extents) const {
  Triple kept{};
  for (int axis = 0; axis < 3; ++axis)
    kept[axis] = std::min(extents[axis], view_.spec.shape[axis] - corner[axis]);
  return kept;
}

std::byte* Stack::address_of(const Triple& place) const {
  return static_cast<std::byte*>(const_cast<void*>(view_.data)) + place[0] * strides_[0] +
         place[1] * strides_[1] + place[2] * strides_[2];
}

void Stack::for_each_run(const Triple& extents, int threads, const auto& visit) const {
  const std::int64_t together = interleaves_pairs() ? extents[0] : 1;
  const std::int64_t rows = extents[0] / together * extents[1];
  runtime::run_team(static_cast<int>(std::clamp<std::int64_t>(
                        together * rows * extents[2] / kElementsForAThread, 1, threads)),
                    [&](const runtime::TeamMember& me) {
                      const runtime::Span span(kMoving);
                      for (std::int64_t i = rows * me.index() / me.team_size();
                           i < rows * (me.index() + 1) / me.team_size(); ++i) {
                        for (std::int64_t column = 0; column < extents[2]; column += kRun) {
                          for (std::int64_t pair = 0; pair < together; ++pair)
                            visit(Triple{i / extents[1] + pair, i % extents[1], column},
                                  std::min(kRun, extents[2] - column));
                        }
                      }
                    });
}

/// Otherwise the first pair waits for memory, and the others find the row in the cache with nothing on its
/// way.
void Stack::prefetch_next_row(const std::byte* run, std::int64_t pair, std::int64_t pairs,
                              std::int64_t count) const {
  constexpr std::int64_t kCacheLine = 64;
  if (!interleaves_pairs() || strides_[2] <= 0 || strides_[2] > pairs * kCacheLine) return;
  const std::int64_t share = count * strides_[2] / pairs;
  const std::byte* start = run - pair * strides_[0] + strides_[1] + pair * share;
  for (std::int64_t at = 0; at < share; at += kCacheLine) __builtin_prefetch(start + at);
}

void Stack::read(const Triple& corner, const Triple& extents, std::byte* to, int threads) const {
  const Triple kept = inside(corner, extents);
  const auto bytes = static_cast<std::int64_t>(size_of(dtype_));
  for_each_run(extents, threads, [&](const Triple& place, std::int64_t length) {
    const auto [pair, row, column] = place;
    std::byte* const dense = to + ((pair * extents[1] + row) * extents[2] + column) * bytes;
    const std::int64_t count =
        pair < kept[0] && row < kept[1] ? std::clamp<std::int64_t>(kept[2] - column, 0, length) : 0;
    if (count > 0) {
      const std::byte* from = address_of({corner[0] + pair, corner[1] + row, corner[2] + column});
      prefetch_next_row(from, pair, kept[0], count);
      row_reader_.read(from, 0, count, dense);
    }
    std::fill(dense + count * bytes, dense + length * bytes, std::byte{0});
  });
}

void Stack::write(const Triple& corner, const Triple& extents, const std::byte* from, int threads) const {
  const Triple kept = inside(corner, extents);
  const auto bytes = static_cast<std::int64_t>(size_of(dtype_));
  const Converter convert = converter(dtype_, view_.spec.dtype);
  for_each_run(kept, threads, [&](const Triple& place, std::int64_t count) {
    const auto [pair, row, column] = place;
    std::byte* const to = address_of({corner[0] + pair, corner[1] + row, corner[2] + column});
    std::array<std::byte, kRun * 16> converted;
    prefetch_next_row(to, pair, kept[0], count);
    convert(converted.data(), from + ((pair * extents[1] + row) * extents[2] + column) * bytes, bytes, count);
    spread(to, strides_[2], converted.data(), count, static_cast<std::int64_t>(size_of(view_.spec.dtype)));
  });
}

void Stack::expect(const Triple& corner, const Triple& extents) const {
  if (strides_[2] < 0 || strides_[0] < 0 || strides_[2] > strides_[1]) return;
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const Triple kept = inside(corner, extents);
  const std::int64_t together = interleaves_pairs() ? kept[0] : 1;
  for (std::int64_t pair = corner[0]; pair < corner[0] + kept[0]; pair += together) {
    for (std::int64_t row = corner[1]; row < corner[1] + kept[1]; ++row) {
      const auto first = reinterpret_cast<std::uintptr_t>(address_of({pair, row, corner[2]})) / page * page;
      const auto last =
          reinterpret_cast<std::uintptr_t>(address_of({pair + together - 1, row, corner[2] + kept[2] - 1}));
      madvise(reinterpret_cast<void*>(first), last + 1 - first, MADV_WILLNEED);
    }
  }
}

}  // namespace stoker::tiles
