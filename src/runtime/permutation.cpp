#include "runtime/permutation.h"

#include <algorithm>
#include <cmath>

#include "graph/shapes.h"

namespace stoker::runtime {
namespace {

/// A narrower rectangle has too few distinct rounds to shuffle evenly.
constexpr std::int64_t kNarrowest = 4;

/// `x` plus a hash of `other`, modulo `extent`.
std::uint32_t add_hash(std::uint32_t x, std::uint32_t other, std::uint32_t key, std::uint32_t extent) {
  std::uint32_t hash = (other ^ key) * 0x9E3779B1U;
  hash = (hash ^ (hash >> 15)) * 0x85EBCA6BU;
  x += static_cast<std::uint32_t>(static_cast<std::uint64_t>(hash) * extent >> 32);
  return std::min(x, x - extent);
}

}  // namespace

std::uint64_t mix_bits(std::uint64_t x) {
  x += 0x9E3779B97F4A7C15U;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31);
}

Permutation::Permutation(std::int64_t size, std::uint64_t seed, std::uint64_t stream)
    : size_(size),
      rows_(std::max(kNarrowest, static_cast<std::int64_t>(std::sqrt(size)))),
      columns_(std::max(kNarrowest, ceil_div(size, rows_))) {
  std::uint64_t state = mix_bits(seed) ^ stream;
  for (std::uint32_t& key : keys_) key = (state = mix_bits(state)) >> 32;
}

inline void Permutation::scramble(std::uint32_t& row, std::uint32_t& column) const {
  for (int round = 0; round < kRounds; round += 2) {
    row = add_hash(row, column, keys_[round], rows_);
    column = add_hash(column, row, keys_[round + 1], columns_);
  }
}

void Permutation::fill(std::int64_t first, std::span<std::int64_t> out) const {
  // Round by round over a group, so that the long chains of multiplications overlap.
  constexpr std::size_t kGroup = 32;
  std::array<std::uint32_t, kGroup> rows{};
  std::array<std::uint32_t, kGroup> columns{};
  auto row = static_cast<std::uint32_t>(first / columns_);
  auto column = static_cast<std::uint32_t>(first % columns_);
  for (std::size_t done = 0; done < out.size(); done += kGroup) {
    for (std::size_t i = 0; i < kGroup; ++i) {
      rows[i] = row;
      columns[i] = column;
      if (++column == columns_) column = 0, ++row;
    }
    for (int round = 0; round < kRounds; round += 2) {
      for (std::size_t i = 0; i < kGroup; ++i) rows[i] = add_hash(rows[i], columns[i], keys_[round], rows_);
      for (std::size_t i = 0; i < kGroup; ++i)
        columns[i] = add_hash(columns[i], rows[i], keys_[round + 1], columns_);
    }
    for (std::size_t i = 0; i < std::min(kGroup, out.size() - done); ++i) {
      // A place beyond the end leads back inside when it is scrambled again.
      while ((out[done + i] = std::int64_t{rows[i]} * columns_ + columns[i]) >= size_)
        scramble(rows[i], columns[i]);
    }
  }
}

}  // namespace stoker::runtime
