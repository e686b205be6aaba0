// Kernels that run plans of their own, or the user's code.
#include <algorithm>
#include <cstring>

#include "backends/cpu/executable.h"
#include "backends/cpu/pointers.h"
#include "compile/carried.h"
#include "compile/memory.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "runtime/interruption.h"

namespace stoker::cpu {
namespace {

using ir::Op;

class Control {
 public:
  Control(const compiler::Kernel& kernel, JobContext& context)
      : node_(*kernel.node),
        scan_(node_.op == Op::Scan ? ir::ScanAttributes::of(node_) : ir::ScanAttributes{}),
        inputs_(context.addresses_of(kernel.inputs)),
        results_(context.addresses_of(kernel.outputs)) {
    for (const compiler::View& input : kernel.inputs) input_bytes_.push_back(input.spec.bytes());
    std::int64_t bytes = 0;
    const std::int64_t carried = compiler::is_loop(node_.op) ? node_.get(ir::attr::carried) : 0;
    for (compiler::Plan region : kernel.regions) {
      const bool is_body = regions_.size() + 1 == kernel.regions.size();
      for (int i = 0; i < carried && is_body; ++i)
        is_in_place_.push_back(compiler::update_in_place(region, i));
      regions_.push_back(std::make_unique<Executable>(region, context.machine()));
      bytes = std::max(bytes, static_cast<std::int64_t>(regions_.back()->workspace_bytes()));
    }
    // A loop's carried values alternate between its results and these spares.
    std::vector<std::int64_t> spare_offsets;
    for (std::int64_t i = 0; i < carried; ++i) {
      spare_offsets.push_back(round_up(bytes, compiler::kArenaAlignment));
      bytes = spare_offsets.back() + static_cast<std::int64_t>(is_in_place_[i] ? 0 : input_bytes_[i]);
    }
    const compiler::Storage borrowed = context.borrow_workspace(bytes);
    workspace_ = {borrowed.binding, borrowed.offset};
    for (const std::int64_t offset : spare_offsets)
      spares_.push_back({borrowed.binding, borrowed.offset + offset});
  }

  void run(Bindings bindings) const {
    // Laid out as a region is bound: inputs, results, workspace.
    Pointers pointers(inputs_.size() + results_.size() + 1);
    pointers.add(inputs_, bindings);
    pointers.add(results_, bindings);
    pointers.add(workspace_.in(bindings));
    const Bindings all = pointers.all();
    switch (node_.op) {
      case Op::Cond: {
        const auto branch =
            std::clamp<std::int64_t>(*inputs_[0].in<std::int32_t>(bindings), 0, std::ssize(regions_) - 1);
        return regions_[branch]->run(all.subspan(1));
      }
      case Op::While: return run_while(pointers, bindings);
      case Op::Scan: return run_scan(pointers, bindings);
      default:
        if (node_.call->run_in_place) return run_in_place(all);
        return node_.call->run_on_host(all.first(inputs_.size()),
                                       all.subspan(inputs_.size(), results_.size()));
    }
  }

 private:
  void run_in_place(Bindings pointers) const {
    std::vector<ir::Place> places;
    for (void* pointer : pointers) places.push_back({pointer});
    node_.call->run_in_place(std::span(places).first(inputs_.size()),
                             std::span(places).subspan(inputs_.size(), results_.size()));
  }

  void run_body(Pointers& pointers, Bindings bindings, std::int64_t iteration) const {
    const auto next = [&](std::size_t i) {
      return (iteration % 2 == 0 || is_in_place_[i] ? results_ : spares_)[i].in(bindings);
    };
    for (std::size_t i = 0; i < spares_.size(); ++i) {
      pointers[inputs_.size() + i] = next(i);
      if (is_in_place_[i] && iteration == 0) pointers[i] = std::memcpy(next(i), pointers[i], input_bytes_[i]);
    }
    regions_.back()->run(pointers.all());
    for (std::size_t i = 0; i < spares_.size(); ++i) pointers[i] = next(i);
  }

  void deliver_carried(Pointers& pointers, Bindings bindings) const {
    for (std::size_t i = 0; i < spares_.size(); ++i) {
      void* result = results_[i].in(bindings);
      if (pointers[i] != result) std::memcpy(result, pointers[i], input_bytes_[i]);
    }
  }

  void run_while(Pointers& pointers, Bindings bindings) const {
    std::uint8_t goes_on = 0;
    Pointers condition(inputs_.size() + 2);
    condition.add(inputs_, bindings);
    condition.add(&goes_on);
    condition.add(workspace_.in(bindings));
    runtime::InterruptionTimer interruption;
    for (std::int64_t iteration = 0;; ++iteration) {
      for (std::size_t i = 0; i < spares_.size(); ++i) condition[i] = pointers[i];
      regions_[0]->run(condition.all());
      if (goes_on == 0) break;
      interruption.poll();
      run_body(pointers, bindings, iteration);
    }
    deliver_carried(pointers, bindings);
  }

  void run_scan(Pointers& pointers, Bindings bindings) const {
    const auto [carried, sliced, length, reverse, counted] = scan_;
    const std::int64_t count =
        counted ? std::min<std::int64_t>(*inputs_.back().in<std::int32_t>(bindings), length) : length;
    for (std::int64_t iteration = 0; iteration < count; ++iteration) {
      const std::int64_t slice = reverse ? count - 1 - iteration : iteration;
      for (std::int64_t i = carried; i < carried + sliced; ++i)
        pointers[i] = inputs_[i].in(bindings) + input_bytes_[i] / length * slice;
      for (std::size_t i = carried; i < results_.size(); ++i) {
        pointers[inputs_.size() + i] = results_[i].in(bindings) + node_.results[i].bytes() / length * slice;
      }
      run_body(pointers, bindings, iteration);
    }
    deliver_carried(pointers, bindings);
  }

  ir::Node node_;
  ir::ScanAttributes scan_;
  std::vector<Address> inputs_;
  std::vector<Address> results_;
  std::vector<Address> spares_;
  std::vector<bool> is_in_place_;
  std::vector<std::size_t> input_bytes_;
  Address workspace_;
  std::vector<std::unique_ptr<runtime::Executable>> regions_;
};

}  // namespace

Job control_job(const compiler::Kernel& kernel, JobContext& context) {
  if (kernel.node->call && !kernel.node->call->run_on_host && !kernel.node->call->run_in_place)
    throw NotImplementedError(
        text("the kernel '", kernel.node->label, "' has no form for the CPU. Give it cpu=, or use a GPU."));
  Job job = context.job_for(kernel);
  job.runs_alone = true;
  job.run = [control = std::make_shared<const Control>(kernel, context)](
                Bindings bindings, std::int64_t, std::int64_t) { control->run(bindings); };
  return job;
}

}  // namespace stoker::cpu
