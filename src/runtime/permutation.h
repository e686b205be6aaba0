#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace stoker::runtime {

/// A random order of [0, size) that takes no memory and no time to set up, whatever the size: a
/// Feistel network over a rectangle just large enough. It is the same on every machine.
class Permutation {
 public:
  Permutation(std::int64_t size, std::uint64_t seed, std::uint64_t stream);

  /// Writes what stands at positions `first`, `first` + 1, ...
  void fill(std::int64_t first, std::span<std::int64_t> out) const;

  /// The rectangle, for a device that computes the same order.
  std::int64_t rows() const { return rows_; }
  std::int64_t columns() const { return columns_; }

 private:
  static constexpr int kRounds = 8;

  void scramble(std::uint32_t& row, std::uint32_t& column) const;

  std::int64_t size_;
  std::uint32_t rows_;
  std::uint32_t columns_;
  std::array<std::uint32_t, kRounds> keys_{};
};

/// SplitMix64's finaliser: every bit of the result depends on every bit of `x`.
std::uint64_t mix_bits(std::uint64_t x);

}  // namespace stoker::runtime
