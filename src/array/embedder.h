// Lets a language runtime that embeds the engine take part, while the engine knows nothing of it.
#pragma once

#include "graph/graph.h"

namespace stoker::detail {

struct Embedder {
  /// Where the operation that is being traced was written.
  ir::Origin (*current_origin)() = nullptr;
  /// Called around long work and waits, to let go of an interpreter's lock.
  void* (*begin_long_work)() = nullptr;
  void (*end_long_work)(void* token) = nullptr;
};

/// Set once, before any other use of the engine.
inline Embedder& embedder() {
  static Embedder instance;
  return instance;
}

class LongWork {
 public:
  explicit LongWork(bool is_long = true)
      : token_(is_long && embedder().begin_long_work != nullptr ? embedder().begin_long_work() : nullptr) {}
  ~LongWork() {
    if (token_ != nullptr) embedder().end_long_work(token_);
  }
  LongWork(const LongWork&) = delete;
  LongWork& operator=(const LongWork&) = delete;

 private:
  void* token_;
};

}  // namespace stoker::detail
