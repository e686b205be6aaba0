#include "array/replicated_program.h"

#include <algorithm>
#include <chrono>

#include "array/apply.h"
#include "array/embedder.h"
#include "array/step_timing.h"
#include "backends/registry.h"
#include "graph/text.h"

namespace stoker {

Replicas::Replicas(const std::vector<std::string>& devices) {
  if (devices.empty()) throw ValueError("data parallelism needs at least one device");
  std::vector<runtime::Backend*> backends;
  for (const std::string& device : devices) backends.push_back(&runtime::backend_named(device));
  group_ = std::make_shared<collectives::Group>(std::move(backends), nullptr);
}

Replicas Replicas::across_ranks(std::string_view device, bool has_own_data) {
  const detail::LongWork waiting;
  Replicas replicas;
  replicas.group_ = std::make_shared<collectives::Group>(std::vector{&runtime::named_or_current(device)},
                                                         collectives::Job::join());
  replicas.has_own_data_ = has_own_data;
  return replicas;
}

int Replicas::size() const { return group_->size(); }

namespace detail {
namespace {

std::vector<VariableState*> variables_of(const Recording& recording) {
  std::vector<VariableState*> variables;
  for (const Capture& capture : recording.captures) {
    if (const auto* variable = std::get_if<Variable>(&capture))
      variables.push_back(&VariableState::of(*variable));
  }
  return variables;
}

std::uint64_t fingerprint_of(const std::string& words) { return std::hash<std::string>()(words) | 2; }

}  // namespace

ReplicatedProgram::ReplicatedProgram(const ArrayFunction& function, std::vector<ArraySpec> inputs,
                                     const Replicas& replicas)
    : group_(replicas.group_),
      has_own_data_(replicas.has_own_data_),
      inputs_(std::move(inputs)),
      whole_inputs_(inputs_) {
  if (inputs_.empty() || inputs_[0].shape.empty() || inputs_[0].shape[0] == 0)
    throw ValueError(
        text("data parallelism shares out the rows of the first input, but the inputs are ", inputs_));
  for (ArraySpec& spec : whole_inputs_) {
    is_batch_.push_back(spec.size() > 0 && !spec.shape.empty() && spec.shape[0] == inputs_[0].shape[0]);
    if (is_batch_.back() && has_own_data_) spec.shape[0] *= group_->size();
  }
  {
    const DeviceScope scope(*group_->devices()[0]);
    whole_ = record(function, whole_inputs_, TraceKind::Program);
  }
  for (std::size_t i = 0; i < whole_.own_outputs(); ++i)
    outputs_.push_back(whole_.graph[whole_.graph.outputs[i]].spec);

  for (int replica = 0; replica < std::ssize(group_->devices()); ++replica) {
    const compiler::Share share{inputs_[0].shape[0] * (has_own_data_ ? group_->size() : 1),
                                group_->part_of(replica), group_->size()};
    compiler::PassMonitor monitor(debug_options(), whole_.graph);
    const compiler::Partition partition = compiler::partition(whole_.graph, is_batch_, share);
    monitor.after("partition", partition.graph);
    if (share.part == 0 && !partition.repeated.empty()) {
      runtime::warn(text(partition.repeated[0],
                         " cannot be shared out by rows, so every device runs it on the whole batch, and the "
                         "extra devices do not speed it up."));
    }
    Recording own{
        compiler::bucket_sums(partition, share.is_idle(),
                              [&](const ArraySpec& bucket) { return group_->make_sum(replica, bucket); }),
        whole_.captures, whole_.written, whole_.prefers_tf32};
    monitor.after("buckets", own.graph);
    std::vector<ArraySpec> specs;
    for (std::size_t i = 0; i < inputs_.size(); ++i) specs.push_back(own.graph[own.graph.parameters[i]].spec);
    const DeviceScope scope(*group_->devices()[replica]);
    parts_.push_back(std::make_shared<ProgramState>(with_mirrors(std::move(own), replica), std::move(specs)));
  }
}

ReplicatedProgram::ReplicatedProgram(const ReplicatedProgram& other, const Arrays& last_inputs)
    : group_(other.group_),
      has_own_data_(other.has_own_data_),
      inputs_(other.inputs_.begin(), other.inputs_.end() - std::ssize(last_inputs)),
      outputs_(other.outputs_),
      is_batch_(other.is_batch_.begin(), other.is_batch_.end() - std::ssize(last_inputs)),
      whole_(other.whole_) {
  if (std::ranges::count(is_batch_, true) != std::ranges::count(other.is_batch_, true))
    throw ValueError(
        "an input with as many rows as the first is shared among replicas, so it cannot be fixed");
  whole_.captures.insert(whole_.captures.begin(), last_inputs.begin(), last_inputs.end());
  for (int& capture : whole_.written) capture += static_cast<int>(last_inputs.size());
  for (const auto& part : other.parts_) parts_.push_back(std::make_shared<ProgramState>(part, last_inputs));
}

Recording ReplicatedProgram::with_mirrors(Recording recording, int replica) const {
  for (Capture& capture : recording.captures) {
    auto* variable = std::get_if<Variable>(&capture);
    if (variable == nullptr || replica == 0) continue;
    VariableState& state = VariableState::of(*variable);
    const auto held = state.lock();
    const Variable copy(ArrayState::wrap({state.spec, state.backend, state.buffer}));
    capture = state.mirrors.try_emplace({replica, group_->devices()[replica]}, VariableState::Mirror{copy})
                  .first->second.variable;
  }
  return recording;
}

compiler::Share ReplicatedProgram::share_of(int replica) const {
  const std::int64_t rows = inputs_[0].shape[0];
  return has_own_data_ ? compiler::Share{rows}
                       : compiler::Share{rows, group_->part_of(replica), group_->size()};
}

std::uint64_t ReplicatedProgram::agreed_seed(std::uint64_t seed) const {
  if (group_->job() == nullptr) return seed;
  const LongWork waiting;
  const auto reserved = group_->reserve();
  group_->job()->agree({fingerprint_of("seed")});
  group_->job()->take_from_first(&seed, sizeof(seed));
  return seed;
}

/// Variables that any rank has changed by itself, or that are new, take rank 0's values.
std::int64_t ReplicatedProgram::agree_with_ranks(std::int64_t steps, const std::string& place) const {
  collectives::Job& job = *group_->job();
  const std::vector<VariableState*> variables = variables_of(whole_);
  std::vector<std::int64_t> has_changed;
  std::size_t bytes = 0;
  for (VariableState* variable : variables) {
    has_changed.push_back(variable->version != variable->version_on_all_ranks || variable->is_lent() ? 1 : 0);
    bytes += variable->spec.bytes();
  }
  const auto agreed =
      group_->agree({fingerprint_of(text(place, inputs_, outputs_, variables.size(), " ", bytes)), steps,
                     std::ranges::count(has_changed, 1) > 0});
  if (agreed.has_changes) job.take_maxima(has_changed);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (has_changed[i] == 0) continue;
    VariableState& variable = *variables[i];
    std::vector<std::byte> value(variable.spec.bytes());
    if (job.rank() == 0) variable.backend->download(*variable.buffer, value.size(), value.data());
    job.take_from_first(value.data(), value.size());
    if (job.rank() == 0) continue;
    if (!variable.is_lent()) variable.own_buffer_on(*variable.backend);
    variable.backend->upload(*variable.buffer, value.size(),
                             [&](void* to) { std::ranges::copy(value, static_cast<std::byte*>(to)); });
  }
  return agreed.steps;
}

void ReplicatedProgram::refresh_mirrors() const {
  for (VariableState* variable : variables_of(whole_)) {
    for (int replica = 1; replica < std::ssize(parts_); ++replica) {
      runtime::Backend& device = *group_->devices()[replica];
      VariableState::Mirror& mirror = variable->mirrors.at({replica, &device});
      // Stale until this run has ended well.
      if (std::exchange(mirror.version, 0) == variable->version && !variable->is_lent()) continue;
      VariableState& copy = VariableState::of(mirror.variable);
      copy.buffer = copy_buffer(device, *variable->backend, *variable->buffer, copy.spec.bytes());
      copy.backend = &device;
    }
  }
}

void ReplicatedProgram::note_versions() const {
  const std::vector<runtime::Backend*>& devices = group_->devices();
  for (VariableState* variable : variables_of(whole_)) {
    variable->version_on_all_ranks = variable->version;
    for (int replica = 1; replica < std::ssize(parts_); ++replica) {
      // Devices of different makes round differently, and would drift apart.
      if (devices[replica]->info().model == devices[0]->info().model)
        variable->mirrors.at({replica, devices[replica]}).version = variable->version;
    }
  }
}

std::int64_t ReplicatedProgram::run(std::int64_t steps, double seconds, const std::string& place, Work work) {
  const LongWork waiting;
  const auto reserved = group_->reserve();
  std::vector<VariableState*> variables = variables_of(whole_);
  std::ranges::sort(variables);
  std::vector<std::unique_lock<std::recursive_mutex>> locks;
  for (VariableState* variable : variables) locks.push_back(variable->lock());

  const double affordable = seconds_a_step_ > 0 ? seconds / seconds_a_step_ : 1;
  steps = static_cast<std::int64_t>(std::clamp(affordable, 1.0, static_cast<double>(steps)));
  collectives::Job* job = group_->job();
  if (job != nullptr) steps = agree_with_ranks(steps, place);
  const auto start = std::chrono::steady_clock::now();
  try {
    refresh_mirrors();
    group_->run([&](int replica) { work(replica, steps); });
  } catch (const std::exception& error) {
    // Every rank finds a bad label at the same step. Of any other failure the rest know nothing.
    if (job != nullptr && dynamic_cast<const OutOfRangeError*>(&error) == nullptr) job->abort(error.what());
    throw;
  }
  note_versions();

  const double spent = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  seconds_a_step_ = spent / static_cast<double>(steps);
  best_seconds_a_step_ = std::min(best_seconds_a_step_, seconds_a_step_);
  if (steps_run_ > 0) seconds_run_ += spent;  // the first compiles kernels
  steps_run_ += steps;
  return steps;
}

Arrays ReplicatedProgram::operator()(const Arrays& inputs) {
  std::vector<Arrays> shares(parts_.size());
  for (int replica = 0; replica < std::ssize(parts_); ++replica) {
    const compiler::Share share = share_of(replica);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      // What waits on the host is cut there.
      const DeviceScope scope(*ArrayState::of(inputs[i]).backend);
      const auto cut = [&](ir::Value x) { return ir::slice(x, 0, share.first(), share.count()); };
      shares[replica].push_back(is_batch_[i] && share.parts > 1 ? apply(cut, inputs[i]) : inputs[i]);
    }
  }
  Arrays outputs;
  run(1, 0, "", [&](int replica, std::int64_t /*steps*/) {
    ProgramState& part = *parts_[replica];
    const Arrays own = allocate_arrays(part.backend(), part.outputs());
    const BoundProgram bound(part, shares[replica], own);
    bound.executable()->run(bound.bindings());
    part.backend().stream()->drain();
    if (replica == 0) outputs.assign(own.end() - std::ssize(outputs_), own.end());
  });
  if (is_due_for_comparison(false) && std::ranges::count(is_batch_, false) == 0) {
    Arrays on_host;
    Feed feed{.batch_size = inputs_[0].shape[0]};
    for (const Array& input : inputs)
      feed.columns.push_back(
          {{{buffer_of(on_host.emplace_back(moved_to(runtime::host_backend(), input)))->address(),
             input.spec()}},
           input.dtype()});
    compare_with_one_device(feed);
  }
  return outputs;
}

bool ReplicatedProgram::is_due_for_comparison(bool has_ended_epoch) const {
  constexpr std::int64_t kEnoughSteps = 8;
  constexpr double kEnoughSeconds = 0.5;
  return !was_compared_ && !whole_.written.empty() && !has_own_data_ && group_->size() > 1 &&
         group_->part_of(0) == 0 && steps_run_ >= kEnoughSteps &&
         (has_ended_epoch || seconds_run_ >= kEnoughSeconds);
}

void ReplicatedProgram::compare_with_one_device(const Feed& feed) {
  constexpr double kMargin = 1.1;
  if (was_compared_.exchange(true)) return;
  runtime::Backend& first = *group_->devices()[0];
  const std::optional<double> alone = seconds_a_step(whole_, feed, first);
  if (!alone || best_seconds_a_step_ < kMargin * *alone) return;
  const auto microseconds = [](double seconds) { return static_cast<std::int64_t>(seconds * 1e6); };
  runtime::warn(text("the extra devices make this run slower: a step takes ",
                     microseconds(best_seconds_a_step_), " µs on ", group_->size(), ", and ",
                     microseconds(*alone), " µs on ", first.info().name,
                     " alone. Use one device, or a larger batch than ", inputs_[0].shape[0], "."));
}

}  // namespace detail
}  // namespace stoker
