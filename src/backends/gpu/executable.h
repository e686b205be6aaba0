#pragma once

#include <mutex>

#include "backends/gpu/sequence.h"

namespace stoker::gpu {

class Executable final : public runtime::Executable {
 public:
  Executable(const compiler::Plan& plan, Backend& backend);

  std::size_t workspace_bytes() const override { return workspace_bytes_; }

  /// Returns once the work is queued, unless the plan has checks whose outcome it must wait for.
  void run(Bindings bindings) const override;
  std::shared_ptr<runtime::PendingCheck> queue(Bindings bindings) const override;
  std::string source() const override;

  // For the step loop, which puts tasks of its own around these.
  const std::vector<Task>& tasks() const { return tasks_; }
  const Checks& checks() const { return *checks_; }

 private:
  void queue_tasks(Bindings bindings) const;

  Backend& backend_;
  std::vector<Task> tasks_;
  std::shared_ptr<const Checks> checks_;
  std::shared_ptr<const std::string> operations_;
  std::size_t workspace_bytes_ = 0;
  // Compiled at the first run: the step loop never needs it.
  mutable std::mutex mutex_;
  mutable std::optional<Sequence> sequence_;
};

}  // namespace stoker::gpu
