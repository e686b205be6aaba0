// A scan that the host need not steer. Its body lies in the step's own memory and counts its turns on the
// device, so every turn is the same launches, and a graph can replay them.
#include <algorithm>
#include <numeric>

#include "backends/gpu/backend.h"
#include "backends/gpu/task.h"
#include "compile/carried.h"

namespace stoker::gpu {
namespace {

/// `bytes` of `array`, at the number of such slices that the expression `turn` gives.
struct Slice {
  Storage array;
  std::string turn = "0";
};

Task copy_task(const Slice& to, const Slice& from, std::int64_t bytes) {
  const std::int64_t word = std::gcd(std::gcd(bytes, 4), std::gcd(to.array.offset, from.array.offset));
  const auto element = [&](const Slice& slice) {
    return text(pointer_to(slice.array, text("u", 8 * word)), "[(idx)(", slice.turn, ") * ", bytes / word,
                " + i]");
  };
  Task task{.reach = std::max(to.array.bytes, from.array.bytes), .reads = {from.array}, .writes = {to.array}};
  task.cover(bytes / word, text(element(to), " = ", element(from), ";\n"));
  return task;
}

Task count_task(const Storage& to, const std::string& value, std::vector<Storage> reads) {
  Task task{.reads = std::move(reads), .writes = {to}};
  task.cover(1, text("*", pointer_to(to, "i64"), " = ", value, ";\n"));
  return task;
}

class Scan {
 public:
  Scan(const compiler::Kernel& kernel, const TaskContext& context)
      : kernel_(kernel),
        context_(context),
        loop_(ir::ScanAttributes::of(*kernel.node)),
        body_(kernel.regions[0]) {
    done_ = keep(8);
    begun_ = keep(8);
    for (std::int64_t i = 0; i < std::ssize(kernel.inputs); ++i) {
      const Storage given = context.place_of(kernel.inputs[i]);
      inputs_.push_back(i < loop_.carried                  ? keep(given.bytes)
                        : i < loop_.carried + loop_.sliced ? keep(slice_bytes(given))
                                                           : given);
    }
    for (int i = 0; i < std::ssize(kernel.outputs); ++i) {
      const Storage result = context.place_of(kernel.outputs[i]);
      outputs_.push_back(i >= loop_.carried                    ? keep(slice_bytes(result))
                         : compiler::update_in_place(body_, i) ? inputs_[i]
                                                               : keep(result.bytes));
    }
    std::vector<Storage> places = joined(inputs_, outputs_, {keep(body_.arena_bytes)});
    for (Storage& storage : body_.storages) {
      const Storage& place = places.at(storage.binding);
      storage = {place.binding, place.offset + storage.offset, storage.bytes};
    }
    body_.parameters = 0;  // it overwrites none of the step's
  }

  std::vector<Task> tasks() const {
    TaskContext inner(body_, context_, kept_bytes_);
    std::vector<Task> all{count_task(done_, "0", {})};
    for (std::int64_t i = 0; i < loop_.carried; ++i)
      add(all, copy_task({inputs_[i]}, {context_.place_of(kernel_.inputs[i])}, inputs_[i].bytes));
    if (loop_.length > 0) {
      load_slices(all, "0", {});
      all.push_back(repeated_task(turn(inner), loop_.length, context_.backend()));
    }
    for (std::int64_t i = 0; i < loop_.carried; ++i)
      add(all, copy_task({context_.place_of(kernel_.outputs[i])}, {inputs_[i]}, inputs_[i].bytes));
    return all;
  }

 private:
  Storage keep(std::int64_t bytes) { return context_.keep_workspace(bytes, kept_bytes_); }

  std::int64_t slice_bytes(const Storage& whole) const {
    return whole.bytes / std::max<std::int64_t>(loop_.length, 1);
  }

  std::string slice_at(const std::string& turn) const {
    return loop_.reverse ? text(loop_.length - 1, " - (", turn, ")") : turn;
  }

  static void add(std::vector<Task>& tasks, Task task, const std::vector<Storage>& also_reads = {}) {
    task.reads = joined(task.reads, also_reads);
    if (task.blocks > 0) tasks.push_back(std::move(task));
  }

  void load_slices(std::vector<Task>& tasks, const std::string& turn,
                   const std::vector<Storage>& counters) const {
    for (std::int64_t i = loop_.carried; i < loop_.carried + loop_.sliced; ++i) {
      const Slice from{context_.place_of(kernel_.inputs[i]), slice_at(turn)};
      add(tasks, copy_task({inputs_[i]}, from, inputs_[i].bytes), counters);
    }
  }

  /// The body, and then one launch that stores its results and loads the next turn's inputs. That launch
  /// reads one counter and writes the other.
  std::vector<Task> turn(TaskContext& inner) const {
    const std::string begun = "*" + pointer_to(begun_, "i64");
    std::vector<Task> tasks = joined(
        {count_task(begun_, text("*", pointer_to(done_, "i64"), " + 1"), {done_})}, tasks_of(body_, inner));
    for (std::int64_t i = 0; i < std::ssize(outputs_); ++i) {
      if (i >= loop_.carried) {
        const Slice to{context_.place_of(kernel_.outputs[i]), slice_at(begun + " - 1")};
        add(tasks, copy_task(to, {outputs_[i]}, outputs_[i].bytes), {begun_});
      } else if (outputs_[i].offset != inputs_[i].offset) {
        add(tasks, copy_task({inputs_[i]}, {outputs_[i]}, inputs_[i].bytes));
      }
    }
    load_slices(tasks, text(begun, " % ", loop_.length), {begun_});
    tasks.push_back(count_task(done_, begun, {begun_}));
    return tasks;
  }

  const compiler::Kernel& kernel_;
  const TaskContext& context_;
  ir::ScanAttributes loop_;
  compiler::Plan body_;
  std::int64_t kept_bytes_ = 0;
  Storage done_, begun_;                   // counts of turns
  std::vector<Storage> inputs_, outputs_;  // the body's
};

}  // namespace

bool needs_steering(const compiler::Kernel& kernel, Backend& backend) {
  if (!kernel.node) return false;
  switch (kernel.node->op) {
    case ir::Op::Cond:
    case ir::Op::While: return true;
    case ir::Op::Opaque: return !has_user_kernel(*kernel.node, backend);
    case ir::Op::Scan:
      return ir::ScanAttributes::of(*kernel.node).counted ||
             std::ranges::any_of(kernel.regions[0].kernels, [&](const compiler::Kernel& inner) {
               return needs_steering(inner, backend);
             });
    default: return false;
  }
}

std::vector<Task> scan_tasks(const compiler::Kernel& kernel, const TaskContext& context) {
  return Scan(kernel, context).tasks();
}

}  // namespace stoker::gpu
