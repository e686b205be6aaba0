// What the kernels of attention share. A block owns some tokens of one head, from `own` on, and walks over
// tiles of 32 other tokens, from `other` on.
#pragma once

#include "backends/gpu/task.h"
#include "graph/composites/attention.h"

namespace stoker::gpu {

/// An array of [batch, tokens, heads, width].
struct Tokens {
  std::string name, pointer;
  DType dtype;
  std::int64_t count, heads, width;

  /// Whether that element exists.
  std::string has(const std::string& token, const std::string& column) const {
    return text(token, " < ", count, " && ", column, " < ", width);
  }
  std::string at(const std::string& token, const std::string& column) const {
    return text(pointer, "[((batch * ", count, " + ", token, ") * ", heads, " + head) * ", width, " + ",
                column, "]");
  }
  std::string or_zero(const std::string& token, const std::string& column) const {
    return text("(", has(token, column), " ? ", decode(dtype, at(token, column)), " : 0)");
  }
};

/// How a block's threads share its work. Each has some elements `n` of a tile, in two of the rows.
class AttentionTiles {
 public:
  /// The products of two arrays' tokens, one the block's own and one of the other tile.
  struct Pair {
    std::string name;
    Tokens own, other;
  };

  AttentionTiles() = default;
  AttentionTiles(const AttentionTiles&) = delete;
  AttentionTiles& operator=(const AttentionTiles&) = delete;
  virtual ~AttentionTiles() = default;

  virtual std::int64_t own_tokens() const = 0;
  /// `body` for each of the thread's elements `n`, at row `r` and column `c`. That is its row `n / 2 % 2`.
  virtual std::string each_element(const std::string& body) const = 0;
  /// Adds to `task` a loop over the tiles from `first` to `end`. `body` finds each pair's products under its
  /// name, and may add up the tokens of `weighed`.
  virtual void walk(Task& task, const std::string& first, const std::string& end,
                    const std::vector<Pair>& pairs, const std::vector<Tokens>& weighed,
                    const std::string& body) const = 0;
  /// Declares `name[2]`: `values` combined along each of the thread's rows. `combine` is a pattern of $a, $b.
  virtual std::string across_rows(const std::string& name, const std::string& values,
                                  std::string_view combine) const = 0;

  // A thread's sums for the own tokens of `result` go by that array's name.
  virtual std::int64_t sums(const Tokens& result) const = 0;
  /// Of its sum `n`, which lies in its row `n / 2 % 2`: the row in the block, and the column.
  virtual std::pair<std::string, std::string> place_of_sum() const = 0;
  virtual std::string add_weighted(const Tokens& result, const std::string& weights,
                                   const Tokens& values) const = 0;
};

const AttentionTiles& plain_attention_tiles();
const AttentionTiles& tensor_core_attention_tiles();

/// Whether it is worth a library's launches, or the tensor cores' taller tiles.
bool is_large_attention(const ir::AttentionDims& dims);

/// Empty for attention that it does not suit.
std::vector<Task> library_attention_tasks(const compiler::Kernel& kernel, TaskContext& context);

}  // namespace stoker::gpu
