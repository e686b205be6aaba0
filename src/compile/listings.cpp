#include "compile/listings.h"

#include "graph/print.h"
#include "graph/text.h"

namespace stoker::compiler {
namespace {

std::string note_for(const Layout& layout, ir::NodeId id) {
  const Access& access = layout.accesses[id];
  if (access.root != id)
    return text(" in %", access.root, " at ", access.offset, " strides ", access.strides);
  return layout.overwrites[id] != ir::kNoNode ? text(" overwrites %", layout.overwrites[id]) : "";
}

std::string grouped_listing(const Layout& layout, const std::vector<Cluster>& groups,
                            std::string_view title) {
  std::string lines;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    lines += text(title, " ", i, "\n");
    for (const ir::NodeId id : groups[i].nodes())
      lines += ir::listing(layout.graph, id, "  ", note_for(layout, id));
  }
  return lines;
}

std::string view_text(const View& view) {
  return text("s", view.storage, view.offset != 0 ? text(" at ", view.offset) : "",
              view.is_dense() ? "" : text(" strides ", view.strides), " : ", view.spec);
}

std::string instruction_text(const ElementProgram& program, const Instruction& instruction) {
  if (instruction.op == ir::Op::Parameter)
    return "load " + view_text(program.inputs[instruction.operands[0]]);
  std::string line = text(ir::name_of(instruction.op));
  if (instruction.op == ir::Op::Constant) line += " " + ir::element_text(instruction.bits, instruction.dtype);
  for (std::size_t i = 0; i < instruction.operands.size(); ++i)
    line += text(i > 0 ? ", v" : " v", instruction.operands[i]);
  return text(line, " : ", instruction.dtype);
}

std::string kernel_listing(const Kernel& kernel) {
  std::string lines;
  for (const ir::Origin& origin : kernel.origins) lines += text("  # ", ir::origin_text(origin), "\n");
  if (kernel.node) lines += text("  ", ir::node_text(*kernel.node), "\n");
  for (const View& view : kernel.inputs) lines += text("    reads ", view_text(view), "\n");
  for (const View& view : kernel.outputs) lines += text("    writes ", view_text(view), "\n");
  if (!kernel.program) return lines;
  const ElementProgram& program = *kernel.program;
  lines += text("  for each of ", program.size, " elements",
                program.lines
                    ? text(", in lines of ", program.lines->extent, " that step by ", program.lines->inner)
                    : "",
                "\n");
  for (std::size_t i = 0; i < program.code.size(); ++i)
    lines += text("    v", i, " = ", instruction_text(program, program.code[i]), "\n");
  for (const auto& [instruction, view, padding] : program.outputs) {
    lines += text("    store v", instruction, " in ", view_text(view));
    if (padding)
      lines += text(", padded with ", ir::element_text(padding->fill, view.spec.dtype), " to ",
                    padding->whole.spec);
    lines += "\n";
  }
  return lines;
}

}  // namespace

std::string listing(const Layout& layout) {
  std::string lines;
  for (ir::NodeId id = 0; id < layout.graph.size(); ++id)
    lines += ir::listing(layout.graph, id, "", note_for(layout, id));
  lines += "return";
  for (const ir::NodeId id : layout.fresh_outputs) lines += text(" %", id);
  return lines + "\n";
}

std::string listing(const Layout& layout, const std::vector<Cluster>& clusters) {
  return grouped_listing(layout, clusters, "cluster");
}

std::string listing(const Layout& layout, const Schedule& schedule) {
  std::string lines = grouped_listing(layout, schedule.kernels, "kernel");
  for (const ir::NodeId id : schedule.late_updates)
    lines += text("at the end, copy %", id, " over %", layout.overwrites[id], "\n");
  return lines;
}

std::string listing(const Plan& plan) {
  std::string lines = text("arena of ", plan.arena_bytes, " bytes\n");
  for (std::size_t i = 0; i < plan.storages.size(); ++i) {
    const auto [binding, offset, bytes] = plan.storages[i];
    const std::string place = binding < plan.parameters      ? text("parameter ", binding)
                              : binding < plan.arena_binding ? text("output ", binding - plan.parameters)
                                                             : text("arena at ", offset);
    lines += text("s", i, " = ", place, ", ", bytes, " bytes\n");
  }
  for (std::size_t i = 0; i < plan.kernels.size(); ++i)
    lines += text("\nkernel ", i, "\n", kernel_listing(plan.kernels[i]));
  return lines;
}

}  // namespace stoker::compiler
