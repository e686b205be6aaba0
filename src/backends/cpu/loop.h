#pragma once

#include "runtime/loop.h"

namespace stoker::cpu {

/// The team that runs a step gathers its batch first, straight from the user's arrays.
class Loop final : public runtime::Loop {
 public:
  explicit Loop(runtime::BatchReader& reader) : reader_(reader) {}

  void run(const runtime::Steps& steps, std::int64_t& position) override;

 private:
  runtime::BatchReader& reader_;
};

}  // namespace stoker::cpu
