// Tasks that are queued many times over, with the same launches at every turn.
#include <mutex>

#include "backends/gpu/backend.h"
#include "backends/gpu/sequence.h"

namespace stoker::gpu {
namespace {

/// A graph holds many steps, and every launch in it takes memory and time to record.
constexpr std::int64_t kMostRecordedTasks = 8192;

/// Queues its body once for each turn. It compiles at the first run, as every sequence does.
class Repetition {
 public:
  Repetition(std::vector<Task> body, std::int64_t turns, Backend& backend)
      : body_(std::move(body)), turns_(turns), backend_(backend) {}

  void queue(Bindings bindings) {
    {
      const std::scoped_lock lock(mutex_);
      if (!sequence_) sequence_.emplace(body_, backend_);
    }
    for (std::int64_t turn = 0; turn < turns_; ++turn) sequence_->queue(bindings, {});
  }

 private:
  std::vector<Task> body_;
  std::int64_t turns_;
  Backend& backend_;
  std::mutex mutex_;
  std::optional<Sequence> sequence_;
};

}  // namespace

Task repeated_task(std::vector<Task> body, std::int64_t turns, Backend& backend) {
  Task task{.code = Sequence::source_of(body, backend.driver().dialect()), .repeated_tasks = 0};
  for (const Task& part : body) task.repeated_tasks += turns * part.repeated_tasks;
  task.can_be_recorded = task.repeated_tasks <= kMostRecordedTasks;
  task.on_host = [repeated = std::make_shared<Repetition>(std::move(body), turns, backend)](
                     Bindings bindings) { repeated->queue(bindings); };
  return task;
}

}  // namespace stoker::gpu
