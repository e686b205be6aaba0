// Regions and host calls. The host steers them, reading back what it must; the arithmetic stays on the
// device.
#include <algorithm>

#include "backends/gpu/backend.h"
#include "backends/gpu/task.h"
#include "compile/carried.h"
#include "runtime/interruption.h"

namespace stoker::gpu {
namespace {

using ir::Op;
using Buffers = std::vector<std::shared_ptr<runtime::Buffer>>;

class Control {
 public:
  Control(const compiler::Kernel& kernel, const TaskContext& context)
      : node_(*kernel.node), backend_(context.backend()), driver_(backend_.driver()) {
    for (const View& view : kernel.inputs) inputs_.push_back(context.place_of(view));
    for (const View& view : kernel.outputs) results_.push_back(context.place_of(view));
    const std::int64_t carried = compiler::is_loop(node_.op) ? node_.get(ir::attr::carried) : 0;
    for (compiler::Plan region : kernel.regions) {
      const bool is_body = regions_.size() + 1 == kernel.regions.size();
      for (int i = 0; i < carried && is_body; ++i) {
        if (compiler::update_in_place(region, i)) in_place_.push_back(i);
      }
      regions_.push_back(backend_.load(region));
    }
  }

  void run(Bindings bindings) const {
    runtime::Span span;
    if (!node_.call) span.become(steering_);
    switch (node_.op) {
      case Op::Cond: return run_cond(bindings);
      case Op::While: return run_while(bindings);
      case Op::Scan: return run_scan(bindings);
      default: return node_.call->run_in_place ? call_in_place(bindings) : call_host(bindings);
    }
  }

 private:
  /// A region's bindings are whole allocations, so what lies inside the arena is copied out and back.
  std::shared_ptr<runtime::Buffer> copy_of(const Storage& place, Bindings bindings) const {
    auto buffer = backend_.allocate(place.bytes);
    driver_.copy({buffer->address()}, locate(place, bindings), place.bytes);
    return buffer;
  }

  Buffers copies_of(std::span<const Storage> places, Bindings bindings) const {
    Buffers buffers;
    for (const Storage& place : places) buffers.push_back(copy_of(place, bindings));
    return buffers;
  }

  void deliver(const Buffers& values, std::span<const Storage> places, Bindings bindings) const {
    for (std::size_t i = 0; i < places.size(); ++i)
      driver_.copy(locate(places[i], bindings), {values[i]->address()}, places[i].bytes);
  }

  Buffers run_region(const runtime::Executable& region, Buffers inputs,
                     std::span<const Storage> results) const {
    Buffers outputs(results.size());
    if (&region == regions_.back().get()) {
      for (const int i : in_place_) outputs[i] = inputs[i];
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!outputs[i]) outputs[i] = backend_.allocate(results[i].bytes);
    }
    inputs.insert(inputs.end(), outputs.begin(), outputs.end());
    inputs.push_back(backend_.allocate(region.workspace_bytes()));
    std::vector<void*> addresses;
    for (const auto& buffer : inputs) addresses.push_back(buffer->address());
    region.run(addresses);
    return outputs;
  }

  std::int64_t read_int32(const Storage& place, Bindings bindings) const {
    std::int32_t value = 0;
    driver_.read(&value, locate(place, bindings), sizeof(value));
    return value;
  }

  void run_cond(Bindings bindings) const {
    const std::int64_t index = read_int32(inputs_[0], bindings);
    const auto& branch = *regions_[std::clamp<std::int64_t>(index, 0, std::ssize(regions_) - 1)];
    deliver(run_region(branch, copies_of(std::span(inputs_).subspan(1), bindings), results_), results_,
            bindings);
  }

  void run_while(Bindings bindings) const {
    const std::array one_bool{Storage{.bytes = 1}};
    Buffers state = copies_of(inputs_, bindings);
    runtime::InterruptionTimer interruption;
    for (std::uint8_t goes_on = 0;;) {
      driver_.read(&goes_on, {run_region(*regions_[0], state, one_bool)[0]->address()}, 1);
      if (goes_on == 0) break;
      interruption.poll();
      std::ranges::move(run_region(*regions_[1], state, results_), state.begin());
    }
    deliver(state, results_, bindings);
  }

  void run_scan(Bindings bindings) const {
    const ir::ScanAttributes loop = ir::ScanAttributes::of(node_);
    const auto at_slice = [&](std::vector<Storage> places, std::int64_t end, std::int64_t slice) {
      for (std::int64_t i = loop.carried; i < end; ++i) {
        places[i].bytes /= std::max<std::int64_t>(loop.length, 1);
        places[i].offset += slice * places[i].bytes;
      }
      return places;
    };
    const std::int64_t first_fixed = loop.carried + loop.sliced;
    Buffers state = copies_of(at_slice(inputs_, first_fixed, 0), bindings);
    const std::int64_t count = loop.counted ? read_int32(inputs_.back(), bindings) : loop.length;
    for (std::int64_t iteration = 0; iteration < count; ++iteration) {
      const std::int64_t slice = loop.reverse ? count - 1 - iteration : iteration;
      const std::vector<Storage> inputs = at_slice(inputs_, first_fixed, slice);
      const std::vector<Storage> results = at_slice(results_, std::ssize(results_), slice);
      for (std::int64_t i = loop.carried; i < first_fixed; ++i) state[i] = copy_of(inputs[i], bindings);
      const Buffers outputs = run_region(*regions_[0], state, results);
      std::copy_n(outputs.begin(), loop.carried, state.begin());
      deliver({outputs.begin() + loop.carried, outputs.end()}, std::span(results).subspan(loop.carried),
              bindings);
    }
    deliver(state, std::span(results_).first(loop.carried), bindings);
  }

  void call_in_place(Bindings bindings) const {
    std::vector<DevicePointer> places;
    for (const Storage& place : joined(inputs_, results_)) places.push_back(locate(place, bindings));
    node_.call->run_in_place(std::span(places).first(inputs_.size()),
                             std::span(places).subspan(inputs_.size()));
  }

  void call_host(Bindings bindings) const {
    std::vector<std::vector<std::byte>> arrays;
    std::vector<void*> pointers;
    for (const Storage& input : inputs_)
      driver_.read(pointers.emplace_back(arrays.emplace_back(input.bytes).data()), locate(input, bindings),
                   input.bytes);
    for (const Storage& result : results_) pointers.push_back(arrays.emplace_back(result.bytes).data());
    const Bindings results = Bindings(pointers).subspan(inputs_.size());
    node_.call->run_on_host(Bindings(pointers).first(inputs_.size()), results);
    for (std::size_t i = 0; i < results.size(); ++i)
      driver_.write(locate(results_[i], bindings), results[i], results_[i].bytes);
  }

  ir::Node node_;
  Backend& backend_;
  Driver& driver_;
  std::vector<Storage> inputs_;
  std::vector<Storage> results_;
  std::vector<int> in_place_;  // the carried values that the body updates where they lie
  std::vector<std::unique_ptr<runtime::Executable>> regions_;
  runtime::Site steering_{runtime::Activity::Wait, text("the host, which steers ", ir::name_of(node_.op))};
};

}  // namespace

Task control_task(const compiler::Kernel& kernel, const TaskContext& context) {
  const bool is_collective = kernel.node->call && kernel.node->call->run_in_place;
  return {.on_host = [control = std::make_shared<const Control>(kernel, context)](
                         Bindings bindings) { control->run(bindings); },
          .waits_for_device = !is_collective,
          .can_be_recorded = false};
}

}  // namespace stoker::gpu
