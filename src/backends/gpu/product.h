// What the kernels of a matrix product share. A convolution is a product whose left operand spans several
// axes.
#pragma once

#include "backends/gpu/task.h"

namespace stoker::gpu {

/// Blocks enough to occupy a large card.
inline constexpr std::int64_t kManyBlocks = 128;

struct Product {
  const compiler::Kernel& kernel;
  compiler::LeftOperand a;
  const View& b;
  compiler::StridedAxes b_batch;
  DType dtype;  // of the accumulator
  std::int64_t batches, rows, columns, depth;
  /// As in a step of a recurrence, where it waits for all before it and all after it wait for it. A library
  /// then adds no launch, and is worth calling at any size.
  bool has_own_launch = false;

  explicit Product(const compiler::Kernel& kernel);

  std::int64_t size() const { return batches * rows * columns; }
  std::int64_t bytes() const { return size() * static_cast<std::int64_t>(size_of(dtype)); }
  std::int64_t tiles(std::int64_t high, std::int64_t wide) const {
    return batches * ceil_div(rows, high) * ceil_div(columns, wide);
  }
  /// Whether its operands are float32 that `context` lets be rounded.
  bool takes_tf32(const TaskContext& context) const {
    return b.spec.dtype == DType::Float32 && context.allows_tf32();
  }

  /// Sums `parts` whole products that lie one after another, and delivers the sum.
  Task finishing_task(const Storage& held, std::int64_t parts, const TaskContext& context) const;
};

std::vector<Task> product_tasks(const Product& product, TaskContext& context);

// Each is empty for a product that it does not suit.
std::vector<Task> library_product_tasks(const Product& product, TaskContext& context);
std::vector<Task> large_product_tasks(const Product& product, TaskContext& context);

}  // namespace stoker::gpu
