// Places an array inside a larger one, a line of the result at a time.
#include <algorithm>
#include <cstring>

#include "backends/cpu/job.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

struct PaddedAxis {
  std::int64_t inner, outer, before, step;  // the extents of the input and the result, and the placing

  bool is_padded() const { return inner != outer; }
};

/// A line runs along the last padded axis. All that comes after that axis is one item.
class Padding {
 public:
  Padding(const compiler::Kernel& kernel, const JobContext& context)
      : inputs_(context.addresses_of(kernel.inputs)),
        result_(context.address_of(kernel.outputs[0])),
        element_bytes_(static_cast<std::int64_t>(size_of(kernel.node->spec.dtype))),
        item_bytes_(element_bytes_) {
    const ir::Node& node = *kernel.node;
    for (std::size_t i = 0; i < node.spec.shape.size(); ++i) {
      const PaddedAxis axis{kernel.inputs[0].spec.shape[i], node.spec.shape[i], node.get(ir::attr::before)[i],
                            node.get(ir::attr::steps)[i]};
      if (!axis.is_padded() && !axes_.empty() && !axes_.back().is_padded()) {
        axes_.back().outer = axes_.back().inner *= axis.inner;
      } else {
        axes_.push_back(axis.is_padded() ? axis : PaddedAxis{axis.inner, axis.inner, 0, 1});
      }
    }
    if (!axes_.back().is_padded()) {
      item_bytes_ *= axes_.back().inner;
      axes_.pop_back();
    }
    line_ = axes_.back();
    axes_.pop_back();
  }

  std::int64_t line_bytes() const { return line_.outer * item_bytes_; }

  void write_line(Bindings bindings, std::int64_t line) const {
    std::byte* to = result_.in(bindings) + line * line_bytes();
    const std::int64_t source = source_of(line);
    if (source < 0) return fill(bindings, to, line_bytes());
    const std::byte* from = inputs_[0].in(bindings) + source * line_.inner * item_bytes_;
    if (line_.step > 1) {
      fill(bindings, to, line_bytes());
      for (std::int64_t i = 0; i < line_.inner; ++i)
        std::memcpy(to + (line_.before + i * line_.step) * item_bytes_, from + i * item_bytes_, item_bytes_);
      return;
    }
    const std::int64_t start = line_.before * item_bytes_;
    const std::int64_t end = start + line_.inner * item_bytes_;
    fill(bindings, to, start);
    std::memcpy(to + start, from, end - start);
    fill(bindings, to + end, line_bytes() - end);
  }

 private:
  /// The input's line that a line of the result holds, or -1.
  std::int64_t source_of(std::int64_t line) const {
    std::int64_t source = 0;
    std::int64_t span = 1;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); line /= axis->outer, span *= axis->inner, ++axis) {
      const std::int64_t place = line % axis->outer - axis->before;
      if (place < 0 || place % axis->step != 0 || place / axis->step >= axis->inner) return -1;
      source += place / axis->step * span;
    }
    return source;
  }

  void fill(Bindings bindings, std::byte* to, std::int64_t bytes) const {
    const std::byte* value = inputs_[1].in(bindings);
    if (std::all_of(value, value + element_bytes_, [](std::byte b) { return b == std::byte{0}; })) {
      std::memset(to, 0, bytes);
    } else if (bytes > 0) {
      std::memcpy(to, value, element_bytes_);
      for (std::int64_t done = element_bytes_; done < bytes; done *= 2)
        std::memcpy(to + done, to, std::min(done, bytes - done));
    }
  }

  std::vector<Address> inputs_;
  Address result_;
  std::int64_t element_bytes_, item_bytes_;
  std::vector<PaddedAxis> axes_;  // those before the line's
  PaddedAxis line_{};
};

}  // namespace

Job pad_job(const compiler::Kernel& kernel, const JobContext& context) {
  const Padding padding(kernel, context);
  const auto bytes = static_cast<std::int64_t>(kernel.node->spec.bytes());
  Job job = context.job_for(kernel);
  job.tasks = bytes / padding.line_bytes();
  job.nanoseconds = 0.04 * static_cast<double>(bytes) + 15 * static_cast<double>(job.tasks);
  job.run = [padding](Bindings bindings, std::int64_t first, std::int64_t last) {
    for (std::int64_t line = first; line < last; ++line) padding.write_line(bindings, line);
  };
  return job;
}

}  // namespace stoker::cpu
