// A kernel of the plan, as the GPU runs it: code for a number of blocks, and the memory that it
// touches. Several tasks share one launch.
#pragma once

#include <functional>

#include "backends/gpu/checks.h"
#include "backends/gpu/code.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "runtime/backend.h"
#include "runtime/profile.h"

namespace stoker::ir {
struct AttentionDims;
}  // namespace stoker::ir

namespace stoker::gpu {

class Backend;
using compiler::Storage;
using compiler::View;
using runtime::Bindings;

struct Task {
  /// Statements for thread `t` of block `block`. They never return, and every thread meets each BARRIER.
  std::string code;
  std::int64_t blocks = 1;
  std::int64_t depth = 8;            // roughly, the dependent steps that one thread takes
  std::int64_t shared_bytes = 0;     // of the array `shared`
  std::int64_t reach = 0;            // the largest position that it computes
  bool needs_all_registers = false;  // so that a multiprocessor runs only one block at a time
  std::vector<Storage> reads;
  std::vector<Storage> writes;
  /// Tasks of one family write disjoint parts of their storage.
  const void* family = nullptr;

  /// Work that the host queues between launches. `code` is then only to be shown.
  std::function<void(Bindings)> on_host;
  bool waits_for_device = false;
  bool can_be_recorded = true;
  std::int64_t repeated_tasks = 1;            // how many it stands for, if it is a loop
  std::shared_ptr<const runtime::Site> site;  // none for the loop's own

  /// Gives it a thread for each of `count` positions, which `body` knows as `i`.
  void cover(std::int64_t count, const std::string& body);
};

/// `(GLOBAL type*)` to the start of `storage`.
std::string pointer_to(const Storage& storage, std::string_view type);

/// A prefix for a statement of `task` that must not run once a check has failed.
std::string unless_failed(const Checks& checks, Task& task);

/// What turning a plan's kernels into tasks needs to know.
class TaskContext {
 public:
  TaskContext(const compiler::Plan& plan, Backend& backend);
  /// For a region whose storages lie in those of `outer`. It shares the checks, and leaves alone the first
  /// `kept_bytes` of the workspace that `outer` lends.
  TaskContext(const compiler::Plan& region, const TaskContext& outer, std::int64_t kept_bytes);

  Backend& backend() const { return backend_; }
  bool allows_tf32() const { return plan_.allows_tf32; }
  const Storage& storage_of(const View& view) const { return plan_.storages[view.storage]; }
  /// From the view's first element, for as many bytes as it has elements.
  Storage place_of(const View& view) const;
  /// To the view's first element, in its stored type.
  std::string pointer(const View& view) const;

  void declare(Task& task, const std::vector<View>& reads, const std::vector<View>& writes) const;

  /// Workspace beyond the arena. Later kernels get it again, so it lasts only for this one.
  Storage borrow_workspace(std::int64_t bytes);
  /// Several that do not overlap.
  std::vector<Storage> borrow_workspaces(const std::vector<std::int64_t>& sizes);
  /// For a loop, whose body will borrow what lies beyond the `kept_bytes` that this adds to.
  Storage keep_workspace(std::int64_t bytes, std::int64_t& kept_bytes) const;
  std::int64_t workspace_bytes() const { return whole_->workspace_bytes; }

  /// The compiler puts every check before the first update, so by then these are all of them.
  const Checks& checks() const { return whole_->checks; }
  /// Returns its number.
  std::int64_t add_check(Checks::Check check);
  bool is_parameter(const View& view) const { return storage_of(view).binding < plan_.parameters; }

 private:
  /// What a plan and its regions have in common.
  struct Whole {
    Checks checks;
    std::int64_t workspace_bytes = 0;
  };

  const compiler::Plan& plan_;
  Backend& backend_;
  std::shared_ptr<Whole> whole_;
  std::int64_t lent_from_;
  std::int64_t next_scratch_ = 0;
};

/// Those of all the plan's kernels, in order.
std::vector<Task> tasks_of(const compiler::Plan& plan, TaskContext& context);

/// Queues `body` so many times. Its tasks must find for themselves which turn it is.
Task repeated_task(std::vector<Task> body, std::int64_t turns, Backend& backend);

/// Statements that run `program` at position `i`, where the kernel's main node gave `product`.
std::string element_statements(const compiler::ElementProgram& program, const TaskContext& context,
                               Task& task);

/// The same for the four positions from `4 * i`. For each, `before` comes first, and knows it as `lane`.
std::string element_statements_for_four(const compiler::ElementProgram& program, const std::string& before,
                                        const TaskContext& context, Task& task);

/// Statements that give `product` at position `i` to the kernel's epilogue, or else to its output.
std::string delivery_statements(const compiler::Kernel& kernel, const TaskContext& context, Task& task);

// A family of kernels each.
Task element_task(const compiler::ElementProgram& program, const TaskContext& context);
Task line_task(const compiler::ElementProgram& program, const TaskContext& context);
/// They write all of a padded output's array but the output itself.
std::vector<Task> padding_tasks(const compiler::ElementProgram::Output& output, const TaskContext& context);
std::vector<Task> matmul_tasks(const compiler::Kernel& kernel, TaskContext& context);
bool has_library_convolution(const ir::Node& node, const ir::Specs& inputs, Backend& backend);
std::vector<Task> library_convolution_tasks(const compiler::Kernel& kernel, TaskContext& context);
std::vector<Task> axis_tasks(const compiler::Kernel& kernel, TaskContext& context);
Task fold_task(const compiler::Kernel& kernel, const TaskContext& context);
bool has_attention_kernel(const ir::AttentionDims& dims);
std::vector<Task> attention_tasks(const compiler::Kernel& kernel, TaskContext& context);
std::vector<Task> recurrence_tasks(const compiler::Kernel& kernel, TaskContext& context);
std::vector<Task> wide_recurrence_tasks(const compiler::Kernel& kernel, const TaskContext& context);
std::vector<Task> indexing_tasks(const compiler::Kernel& kernel, TaskContext& context);
std::vector<Task> scatter_tasks(const compiler::Kernel& kernel, TaskContext& context);
/// Throws if the node is a kernel that has no form which the device or the host can run.
bool has_user_kernel(const ir::Node& node, Backend& backend);
Task user_kernel_task(const compiler::Kernel& kernel, const TaskContext& context);
/// Whether the host must read the device's results to run it.
bool needs_steering(const compiler::Kernel& kernel, Backend& backend);
std::vector<Task> scan_tasks(const compiler::Kernel& kernel, const TaskContext& context);
Task control_task(const compiler::Kernel& kernel, const TaskContext& context);

}  // namespace stoker::gpu
