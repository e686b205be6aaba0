// An export finds its free axes by comparing traces at several sizes. Those must have the same nodes, even
// where a size happens to make one needless, such as the padding of a length that is already even.
#pragma once

#include <utility>

namespace stoker::ir {

/// While it lives, this thread's graphs keep, or do not keep, such nodes.
class FreeSizes {
 public:
  explicit FreeSizes(bool are_free) : outer_(std::exchange(state(), are_free)) {}
  ~FreeSizes() { state() = outer_; }
  FreeSizes(const FreeSizes&) = delete;
  FreeSizes& operator=(const FreeSizes&) = delete;

  static bool are_on() { return state(); }

 private:
  static bool& state() {
    thread_local bool are_free = false;
    return are_free;
  }

  bool outer_;
};

/// Whether to leave out a node that does nothing at these sizes.
inline bool is_needless(bool does_nothing) { return does_nothing && !FreeSizes::are_on(); }

}  // namespace stoker::ir
