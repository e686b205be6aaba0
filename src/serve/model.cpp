#include "serve/model.h"

#include <algorithm>
#include <ranges>

#include "array/program_state.h"
#include "compile/blocking.h"
#include "compile/simplify.h"
#include "graph/text.h"
#include "serve/checking.h"

namespace stoker::serve {
namespace {

constexpr std::size_t kKeptSizes = 1024;

std::string names_text(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += text(names.empty() ? "'" : ", '", port.name, "'");
  return names;
}

[[noreturn]] void refuse_input(const Function& function, const Port& port, const Given& given,
                               const std::string& reason) {
  throw ValueError(text("the input '", port.name, "' must be ", port_text(port, function), ", but is ",
                        given.dtype, Shape(given.shape.begin(), given.shape.end()), reason));
}

void read_sizes(const Function& function, const Port& port, const Given& given,
                std::span<std::int64_t> sizes) {
  if (given.dtype != port.dtype || given.shape.size() != port.shape.size())
    refuse_input(function, port, given, "");
  for (std::size_t i = 0; i < port.shape.size(); ++i) {
    const int axis = port.axes[i];
    const std::int64_t extent = given.shape[i];
    if (axis == kFixed ? extent != port.shape[i] : extent < 1)
      refuse_input(function, port, given, axis == kFixed ? "" : ". A free axis cannot be empty");
    if (axis == kFixed) continue;
    if (sizes[axis] != 0 && sizes[axis] != extent)
      refuse_input(function, port, given,
                   text(". Elsewhere, ", function.axes[axis].name, " is ", sizes[axis]));
    sizes[axis] = extent;
  }
}

const Variant& variant_for(const Function& function, std::span<const std::int64_t> sizes) {
  const auto takes = [&](const Variant& variant, std::size_t i) {
    return sizes[i] >= variant.ranges[i].least && sizes[i] <= variant.ranges[i].most &&
           sizes[i] % function.axes[i].step == function.axes[i].remainder;
  };
  const auto axes = std::views::iota(std::size_t{0}, function.axes.size());
  for (const Variant& variant : function.variants) {
    if (std::ranges::all_of(axes, [&](std::size_t i) { return takes(variant, i); })) return variant;
  }
  for (const std::size_t i : axes) {
    if (sizes[i] > kNoLimit)
      throw ValueError(
          text("the axis ", function.axes[i].name, " is ", sizes[i], ", and none may exceed ", kNoLimit));
    if (std::ranges::none_of(function.variants, [&](const Variant& variant) { return takes(variant, i); }))
      throw ValueError(text("the axis ", function.axes[i].name, " is ", sizes[i], ", but the model needs ",
                            limits_text(function, i), ". Pad or crop the input."));
  }
  throw ValueError(
      text("the model cannot take free axes of ", Shape(sizes.begin(), sizes.end()), " together"));
}

ir::Specs specs_at(const ir::Graph& graph, std::span<const ir::NodeId> ids) {
  return graph.input_specs({.inputs = {ids.begin(), ids.end()}});
}

/// The variant's graph at these sizes, if it is sound there.
ir::Graph checked_graph(const Variant& variant, std::span<const std::int64_t> sizes,
                        const ir::Specs& parameters) {
  try {
    ir::Graph graph = specialized(variant.graph, evaluate(variant.formulas, sizes));
    check(graph);
    bool fits = specs_at(graph, graph.parameters) == parameters;
    const ir::Specs written = specs_at(graph, std::span(graph.outputs).last(variant.updated.size()));
    for (std::size_t i = 0; i < written.size(); ++i)
      fits = fits && written[i] == parameters[variant.updated[i]];
    if (!fits) throw ValueError("its graph does not have the shapes of its tensors");
    return graph;
  } catch (const Error& fault) {
    throw ValueError(text("the model cannot take free axes of ", Shape(sizes.begin(), sizes.end()), " (",
                          fault.what(), "). Pad or crop the input."));
  }
}

}  // namespace

std::string port_text(const Port& port, const Function& function) {
  std::string extents;
  for (std::size_t i = 0; i < port.shape.size(); ++i) {
    extents += text(i > 0 ? ", " : "", port.axes[i] != kFixed         ? function.axes[port.axes[i]].name
                                       : port.shape[i] == kFreeExtent ? "?"
                                                                      : text(port.shape[i]));
  }
  return text(port.dtype, "(", extents, port.shape.size() == 1 ? ",)" : ")");
}

std::string limits_text(const Function& function, std::size_t axis) {
  const auto& [name, step, remainder] = function.axes[axis];
  SizeRange all = function.variants[0].ranges[axis];
  for (const Variant& variant : function.variants)
    all = {std::min(all.least, variant.ranges[axis].least), std::max(all.most, variant.ranges[axis].most)};
  std::string words =
      step == 1 ? "" : text(remainder == 0 ? "" : text(remainder, " more than "), "a multiple of ", step);
  const auto add = [&](const std::string& limit) { words += (words.empty() ? "" : " and ") + limit; };
  if (all.least > step) add(text("at least ", all.least));
  if (all.most < kNoLimit) add(text("at most ", all.most));
  return words;
}

Model::Model(ModelFile file)
    : file_(std::move(file)),
      backend_(&detail::backend_for(file_.values)),
      is_ever_written_(file_.values.size()) {
  for (const auto& [name, function] : description().functions)
    for (const Variant& variant : function.variants)
      for (const int parameter : variant.updated)
        is_ever_written_[variant.tensors[parameter - function.inputs.size()]] = true;
}

const Function& Model::function(std::string_view name) const {
  const auto found = description().functions.find(name);
  if (found == description().functions.end())
    throw ValueError("this file holds no training step. Export the compiled model with training=True.");
  return found->second;
}

std::shared_ptr<const Compiled> Model::compiled_for(const Function& function, std::size_t count,
                                                    Inputs inputs) {
  if (count != function.inputs.size())
    throw ValueError(text("the model takes ", function.inputs.size(), " arrays (",
                          names_text(function.inputs), "), but was given ", count));
  std::pair key{&function, Sizes{}};
  for (std::size_t i = 0; i < count; ++i) read_sizes(function, function.inputs[i], inputs(i), key.second);
  const auto find = [&]() -> std::shared_ptr<const Compiled> {
    const std::scoped_lock lock(mutex_);
    if (const std::uint64_t now = runtime::settings_version(); std::exchange(settings_version_, now) != now)
      compiled_.clear();
    const auto found = compiled_.find(key);
    if (found == compiled_.end()) return nullptr;
    found->second.last_use = ++uses_;
    return found->second.compiled;
  };
  if (auto known = find()) return known;

  const std::scoped_lock one_at_a_time(compiling_);
  if (auto known = find()) return known;
  ir::Specs specs;
  for (std::size_t i = 0; i < count; ++i) {
    const Given given = inputs(i);
    specs.push_back({given.dtype, {given.shape.begin(), given.shape.end()}});
  }
  auto compiled = compile(function, key.second, specs);
  const std::scoped_lock lock(mutex_);
  if (compiled_.size() == kKeptSizes)
    compiled_.erase(
        std::ranges::min_element(compiled_, {}, [](const auto& entry) { return entry.second.last_use; }));
  compiled_[key] = {compiled, ++uses_};
  return compiled;
}

std::shared_ptr<const Compiled> Model::compile(const Function& function, const Sizes& all_sizes,
                                               const ir::Specs& inputs) {
  const detail::PauseTracing pause;
  const std::span sizes = std::span(all_sizes).first(function.axes.size());
  const Variant& variant = variant_for(function, sizes);
  BoundGraph bound;
  ir::Specs parameters = inputs;
  for (const int tensor : variant.tensors) {
    const auto kind = is_ever_written_[tensor]                               ? Held::Kind::Changing
                      : description().tensors[tensor].role == Role::Constant ? Held::Kind::Constant
                                                                             : Held::Kind::Unchanging;
    bound.held.push_back({file_.values[tensor], kind, text(tensor)});
    parameters.push_back(file_.values[tensor].spec());
  }
  bound.graph = checked_graph(variant, sizes, parameters);
  auto compiled = std::make_shared<Compiled>(
      Compiled{inputs, specs_at(bound.graph, std::span(bound.graph.outputs).first(function.outputs.size()))});
  folder_.fold_constants(bound);

  // Lowering brings out more to fold, so the compiler's first passes run ahead of it.
  compiler::Options options = detail::options_for(*backend_, inputs.size(), function.prefers_tf32);
  if (auto blocked =
          options.abilities.blocks_rows ? compiler::block_rows(bound.graph, options) : std::nullopt)
    bound.graph = std::move(*blocked);
  options.inputs = 0;  // so that it is not cut into blocks again
  bound.graph = compiler::simplify(compiler::lower(bound.graph, options), true, true);
  folder_.fold_weights(bound, *backend_, options);
  compiled->executable = backend_->load(compiler::compile(bound.graph, variant.updated, options));

  for (const Held& held : bound.held) compiled->held.push_back(detail::moved_to(*backend_, held.value));
  compiled->is_written.resize(bound.held.size());
  for (const int parameter : variant.updated) compiled->is_written[parameter - inputs.size()] = true;
  compiled->writes = !variant.updated.empty();
  return compiled;
}

void Model::run(const Compiled& compiled, Inputs inputs, FunctionRef<void*(std::size_t)> output) {
  std::list<Scratch> own;
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.emplace_back();
  own.splice(own.begin(), idle_, idle_.begin());
  lock.unlock();

  std::unique_lock turn(turnstile_);
  if (compiled.writes) {
    const std::scoped_lock alone(tensors_);
    turn.unlock();
    run_in(own.front(), compiled, inputs, output);
  } else {
    const std::shared_lock with_others(tensors_);
    turn.unlock();
    run_in(own.front(), compiled, inputs, output);
  }
  lock.lock();
  idle_.splice(idle_.begin(), own);
}

void Model::run_in(Scratch& scratch, const Compiled& compiled, Inputs inputs,
                   FunctionRef<void*(std::size_t)> output) {
  const std::size_t first_output = 1 + compiled.inputs.size();
  scratch.buffers.resize(std::max(scratch.buffers.size(), first_output + compiled.outputs.size()));
  const auto buffer_for = [&](std::size_t place, std::size_t bytes) -> runtime::Buffer& {
    auto& [buffer, room] = scratch.buffers[place];
    if (!buffer || room < bytes) buffer = nullptr, buffer = backend_->allocate(bytes), room = bytes;
    return *buffer;
  };
  std::vector<void*>& bindings = scratch.bindings;
  bindings.clear();
  for (std::size_t i = 0; i < compiled.inputs.size(); ++i) {
    const ArraySpec& spec = compiled.inputs[i];
    void* data = const_cast<void*>(inputs(i).data);
    if (backend_ != &runtime::host_backend() ||
        reinterpret_cast<std::uintptr_t>(data) % size_of(spec.dtype) != 0) {
      runtime::Buffer& copy = buffer_for(1 + i, spec.bytes());
      backend_->upload(copy, spec.bytes(), [&](void* to) {
        std::copy_n(static_cast<char*>(data), spec.bytes(), static_cast<char*>(to));
      });
      data = backend_->bind(copy, false);
    }
    bindings.push_back(data);
  }
  for (std::size_t i = 0; i < compiled.held.size(); ++i)
    bindings.push_back(backend_->bind(*detail::buffer_of(compiled.held[i]), compiled.is_written[i]));
  for (std::size_t i = 0; i < compiled.outputs.size(); ++i)
    bindings.push_back(backend_->bind(buffer_for(first_output + i, compiled.outputs[i].bytes()), true));
  bindings.push_back(backend_->bind(buffer_for(0, compiled.executable->workspace_bytes()), true));
  compiled.executable->run(bindings);
  for (std::size_t i = 0; i < compiled.outputs.size(); ++i) {
    if (void* to = output(i))
      backend_->download(*scratch.buffers[first_output + i].first, compiled.outputs[i].bytes(), to);
  }
}

void Model::save(const std::filesystem::path& path) {
  with_tensors([&](const ModelFile& file) { write_model(file, path); });
}

void Model::with_tensors(FunctionRef<void(const ModelFile&)> use) {
  const std::shared_lock with_others(tensors_);
  use(file_);
}

}  // namespace stoker::serve
