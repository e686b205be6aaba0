#include "compile/join.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "compile/cluster.h"

namespace stoker::compiler {
namespace {

using ir::Op;

int find_or_add(auto& all, const auto& one) {
  const auto place = std::ranges::find(all, one) - all.begin();
  if (place == std::ssize(all)) all.push_back(one);
  return static_cast<int>(place);
}

int add_load(ElementProgram& program, View view) {
  merge_axes(view.spec.shape, view.strides);
  return find_or_add(program.code,
                     Instruction{Op::Parameter, view.spec.dtype, {find_or_add(program.inputs, view)}});
}

/// Adds `step` of `from`. Its operands are already there, at `places`.
int add_step(ElementProgram& to, const ElementProgram& from, Instruction step,
             const std::vector<int>& places) {
  if (step.op == Op::Parameter) return add_load(to, from.inputs[step.operands[0]]);
  for (int& operand : step.operands) operand = places[operand];
  return find_or_add(to.code, step);
}

bool has_step(const ElementProgram& program, Op op) {
  return std::ranges::count(program.code, op, &Instruction::op) > 0;
}

bool have_same_lines(const ElementProgram& a, const ElementProgram& b) {
  return a.lines && b.lines && a.size == b.size && a.lines->extent == b.lines->extent &&
         a.lines->inner == b.lines->inner;
}

bool reads_whole(const View& read, const View& written) {
  return read.storage == written.storage && read.offset == 0 && read.is_dense() &&
         read.spec.size() == written.spec.size();
}

/// Whether each position of `host` finds in `read` just what it, or its line, has put in `written`.
bool reads_own(const View& read, const View& written, const ElementProgram& host) {
  if (reads_whole(read, written)) return true;
  if (!host.lines || written.spec.size() == host.size || read.offset != 0) return false;
  const auto [outer, extent, inner] = *host.lines;
  const StridedAxes wanted({outer, extent, inner}, {inner, 0, 1});
  const StridedAxes found(read.spec.shape, read.strides);
  return found.shape == wanted.shape && found.strides == wanted.strides;
}

/// `host` and then `guest`, if one program can be both.
std::optional<ElementProgram> joined_program(const ElementProgram& host, const ElementProgram& guest) {
  // These bound a kernel's registers, arguments and shared memory.
  constexpr std::size_t kMostSteps = 160;
  constexpr std::size_t kMostViews = 64;
  constexpr std::int64_t kMostReductions = 8;
  const bool is_for_lines =
      host.lines && guest.size * host.lines->extent == host.size && !has_step(guest, Op::Iota);
  if (guest.lines && host.lines ? !have_same_lines(host, guest) : guest.size != host.size && !is_for_lines)
    return std::nullopt;

  ElementProgram both = host;
  if (guest.lines) both.lines = guest.lines;
  std::vector<int> places;
  for (const Instruction& step : guest.code) {
    const View* read = step.op == Op::Parameter ? &guest.inputs[step.operands[0]] : nullptr;
    const auto source = std::ranges::find_if(
        host.outputs, [&](const auto& output) { return read && output.view.storage == read->storage; });
    if (source != host.outputs.end() && (source->padding || !reads_own(*read, source->view, host)))
      return std::nullopt;
    places.push_back(source != host.outputs.end() ? source->instruction
                                                  : add_step(both, guest, step, places));
  }
  for (const auto& [instruction, view, padding] : guest.outputs)
    both.outputs.push_back({places[instruction], view, padding});
  if (both.code.size() > kMostSteps || both.inputs.size() + both.outputs.size() > kMostViews ||
      std::ranges::count(both.code, Op::Reduce, &Instruction::op) > kMostReductions)
    return std::nullopt;
  return both;
}

void drop_unused_steps(ElementProgram& program) {
  std::vector<bool> is_used(program.code.size());
  for (const auto& output : program.outputs) is_used[output.instruction] = true;
  for (std::size_t id = program.code.size(); id-- > 0;) {
    if (!is_used[id] || program.code[id].op == Op::Parameter) continue;
    for (const int operand : program.code[id].operands) is_used[operand] = true;
  }
  ElementProgram kept{.size = program.size, .outputs = program.outputs, .lines = program.lines};
  std::vector<int> places;
  for (const Instruction& step : program.code)
    places.push_back(is_used[places.size()] ? add_step(kept, program, step, places) : -1);
  for (auto& output : kept.outputs) output.instruction = places[output.instruction];
  program = std::move(kept);
}

class Joiner {
 public:
  Joiner(Plan& plan, const Abilities& abilities)
      : plan_(plan), abilities_(abilities), writers_(plan.storages.size(), -1) {}

  void run() {
    for (Kernel& kernel : std::exchange(plan_.kernels, {})) add(std::move(kernel));
    read_inside_padding();
    drop_unread_results();
  }

 private:
  /// A kernel that joins runs earlier, so its results take up memory for longer.
  static constexpr int kFurthestMove = 32;

  void add(Kernel kernel) {
    if (kernel.node && kernel.node->op == Op::Pad) kernel = as_copy_into_padding(std::move(kernel));
    const std::optional<ElementProgram> program = as_program(kernel);
    int home = program && !has_step(*program, Op::Result) ? join_earlier(*program, kernel.origins) : -1;
    const std::vector<View> written = kernel.writes();
    if (home < 0) {
      home = static_cast<int>(plan_.kernels.size());
      plan_.kernels.push_back(std::move(kernel));
    }
    for (const View& view : written) writers_[view.storage] = home;
  }

  /// Returns the kernel that took it in, or -1.
  int join_earlier(const ElementProgram& guest, const std::vector<ir::Origin>& origins) {
    int last_source = -1;
    for (const View& input : guest.inputs) last_source = std::max(last_source, writers_[input.storage]);
    const int end = static_cast<int>(plan_.kernels.size());
    for (int place = std::max({last_source, end - kFurthestMove, 0}); place < end; ++place) {
      if (place != last_source && !guest.lines) break;
      Kernel& kernel = plan_.kernels[place];
      const std::optional<ElementProgram> host = as_program(kernel);
      if (!host) continue;
      const bool is_epilogue = has_step(*host, Op::Result);
      const bool is_sibling = have_same_lines(*host, guest) &&
                              std::ranges::find_first_of(host->inputs, guest.inputs) != host->inputs.end();
      if (is_epilogue ? guest.lines.has_value() : place != last_source && !is_sibling) continue;
      std::optional<ElementProgram> both = joined_program(*host, guest);
      if (!both) continue;
      kernel.program = std::move(both);
      kernel.outputs.clear();
      if (!is_epilogue) kernel.node.reset(), kernel.inputs.clear();
      for (const ir::Origin& origin : origins) find_or_add(kernel.origins, origin);
      return place;
    }
    return -1;
  }

  /// All that the kernel does, or for a product all that follows it. An update must keep its place.
  std::optional<ElementProgram> as_program(const Kernel& kernel) const {
    const auto is_update = [&](const View& view) {
      return plan_.storages[view.storage].binding < plan_.parameters;
    };
    if (kernel.does_nothing() || std::ranges::any_of(kernel.writes(), is_update)) return std::nullopt;
    if (!kernel.node) return kernel.program;
    const ir::Node& node = *kernel.node;
    if (is_product(node.op)) {
      if (kernel.program) return kernel.program;
      return ElementProgram{node.spec.size(), {{Op::Result, node.spec.dtype}}, {}, {{0, kernel.outputs[0]}}};
    }
    if (node.op != Op::Reduce || node.spec.dtype != DType::Float32) return std::nullopt;
    const AxisSplit lines = split_at(kernel.input_specs()[0].shape, node.axis());
    if (lines.extent < 2 || lines.extent > abilities_.longest_line(lines.inner)) return std::nullopt;
    ElementProgram program = kernel.program.value_or(ElementProgram{node.spec.size() * lines.extent});
    if (!kernel.program) add_load(program, kernel.inputs[0]);
    const int result = static_cast<int>(program.code.size());
    program.code.push_back({Op::Reduce, node.spec.dtype, {result - 1}, {}, node.combine()});
    program.outputs.push_back({result, kernel.outputs[0]});
    program.is_prologue = false;
    program.lines = lines;
    return program;
  }

  /// What `view` is filled with, if a kernel only copies a constant there.
  std::optional<ir::ElementBits> constant_in(const View& view) const {
    if (writers_[view.storage] < 0) return std::nullopt;
    const std::optional<ElementProgram>& program = plan_.kernels[writers_[view.storage]].program;
    if (!program) return std::nullopt;
    for (const auto& output : program->outputs) {
      const Instruction& step = program->code[output.instruction];
      if (output.view.storage != view.storage || output.padding || step.op != Op::Copy) continue;
      const Instruction& source = program->code[step.operands[0]];
      if (source.op == Op::Constant) return source.bits;
    }
    return std::nullopt;
  }

  Kernel as_copy_into_padding(Kernel pad) const {
    const std::optional<ir::ElementBits> fill = constant_in(pad.inputs[1]);
    if (!fill || pad.inputs[0].spec.size() == 0) return pad;
    const Padding padding{pad.outputs[0], pad.node->get(ir::attr::before), pad.node->get(ir::attr::steps),
                          *fill};
    View inside{padding.whole.storage, pad.inputs[0].spec, padding.whole.strides};
    for (std::size_t axis = 0; axis < inside.strides.size(); ++axis) {
      inside.offset += padding.before[axis] * inside.strides[axis];
      inside.strides[axis] *= padding.steps[axis];
    }
    ElementProgram program{inside.spec.size()};
    program.outputs.push_back({add_load(program, pad.inputs[0]), inside, padding});
    return {.program = std::move(program), .origins = std::move(pad.origins)};
  }

  /// A value that is stored both with padding and without is read from the former, if that spares the latter.
  void read_inside_padding() {
    std::vector<std::vector<View*>> loads(plan_.storages.size());
    std::vector<bool> must_stay(plan_.storages.size());
    for (Kernel& kernel : plan_.kernels) {
      for (const View& view : kernel.inputs) must_stay[view.storage] = true;
      if (!kernel.program) continue;
      for (View& view : kernel.program->inputs) loads[view.storage].push_back(&view);
    }
    for (const Kernel& kernel : plan_.kernels) {
      if (!kernel.program) continue;
      for (const auto& [instruction, plain, padding] : kernel.program->outputs) {
        const auto twin = std::ranges::find_if(kernel.program->outputs, [&](const auto& other) {
          return other.padding && other.instruction == instruction &&
                 other.view.spec.size() == plain.spec.size();
        });
        if (padding || twin == kernel.program->outputs.end() || must_stay[plain.storage] ||
            !std::ranges::all_of(loads[plain.storage],
                                 [&](const View* read) { return reads_whole(*read, plain); }))
          continue;
        for (View* read : loads[plain.storage]) *read = twin->view;
      }
    }
  }

  void drop_unread_results() {
    std::vector<bool> is_read(plan_.storages.size());
    for (Kernel& kernel : std::views::reverse(plan_.kernels)) {
      if (kernel.program && !kernel.program->is_prologue) {
        std::erase_if(kernel.program->outputs, [&](const auto& output) {
          return !is_read[output.view.storage] &&
                 plan_.storages[output.view.storage].binding == plan_.arena_binding;
        });
        drop_unused_steps(*kernel.program);
      }
      for (const View& view : kernel.reads()) is_read[view.storage] = true;
    }
    std::erase_if(plan_.kernels,
                  [](const Kernel& kernel) { return !kernel.node && kernel.program->outputs.empty(); });
  }

  Plan& plan_;
  const Abilities& abilities_;
  std::vector<int> writers_;  // for each storage, the latest kernel to write it
};

}  // namespace

void join_kernels(Plan& plan, const Abilities& abilities) { Joiner(plan, abilities).run(); }

}  // namespace stoker::compiler
