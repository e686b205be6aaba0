#include "backends/gpu/trials.h"

#include <cmath>

#include "backends/gpu/backend.h"
#include "compile/compile.h"
#include "graph/composite.h"
#include "graph/composites/attention.h"
#include "graph/composites/convolution.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "runtime/disk_cache.h"
#include "runtime/environment.h"

namespace stoker::gpu {
namespace {

using ir::Value;
using Kind = FastPath::Kind;

/// What this thread is planning: `path` alone, or with none, the plain kernels alone.
class Attempt {
 public:
  explicit Attempt(const FastPath* path) : path(path) { current = this; }
  ~Attempt() { current = nullptr; }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  static inline thread_local Attempt* current = nullptr;
  const FastPath* path;
  int uses = 0;
};

Value flattened(Value x) { return ir::reshape(x, {x.size()}); }

/// In every layout, with ragged edges, a bias and a batch.
ir::Values trial_products(ir::Graph& graph, const FastPath& path) {
  const std::int64_t rows = path.rows - 8;
  const std::int64_t columns = path.columns - 8;
  constexpr std::int64_t kDepth = 72;
  const auto operand = [&](const Shape& shape, bool is_transposed, double seed) {
    const Shape stored = is_transposed ? Shape{shape[0], shape[2], shape[1]} : shape;
    const Value x = ir::cast(trial_noise(graph, stored, seed), path.dtype);
    return is_transposed ? ir::transpose_matrices(x) : x;
  };
  ir::Values results;
  for (int layout = 0; layout < 4; ++layout) {
    const std::int64_t batches = layout == 3 ? 2 : 1;
    Value a = operand({batches, rows, kDepth}, layout % 2 == 1, layout);
    // NaNGuard needs a NaN to outlive the ReLU.
    if (path.kind == Kind::LibraryRelu) a = ir::select(ir::less(a, -0.999), std::nan(""), a);
    Value y = ir::wide_matmul(a, operand({batches, kDepth, columns}, layout >= 2, 4 + layout));
    if (layout == 0) y = y + trial_noise(graph, {columns}, 8);
    results.push_back(path.kind == Kind::LibraryRelu ? ir::relu(y) : y);
  }
  return results;
}

/// All three, with nothing square or symmetric that could hide an exchange of axes.
ir::Values trial_convolutions(ir::Graph& graph, DType dtype) {
  const Value x = ir::cast(trial_noise(graph, {2, 9, 12, 16}, 1), dtype);
  const Value kernel = ir::cast(trial_noise(graph, {3, 2, 16, 24}, 2), dtype);
  const Value g = ir::cast(trial_noise(graph, {2, 5, 10, 24}, 3), dtype);
  const auto convolve = [&](ir::Op op, Value a, Value b, const Shape& size) {
    const ir::ConvAttributes how{{{2, 1, 1}, {1, 2, 0}}, 1, size};
    return ir::widened(ir::cast(ir::add_composite(op, {a, b}, how.list())[0], dtype));
  };
  return {convolve(ir::Op::Conv, x, kernel, {5, 10}), convolve(ir::Op::ConvInputGradient, g, kernel, {9, 12}),
          convolve(ir::Op::ConvKernelGradient, x, g, {3, 2})};
}

/// Causal and not, with ragged tiles and unequal sizes. Our kernel reads narrow heads and wide ones
/// differently.
ir::Values trial_attention(ir::Graph& graph, const FastPath& path) {
  ir::Values results;
  for (const bool is_causal : {false, true}) {
    const std::int64_t width = is_causal ? 24 : 72;
    const auto tokens = [&](std::int64_t count, std::int64_t columns, double seed) {
      return ir::cast(trial_noise(graph, {2, count, 2, columns}, seed), path.dtype);
    };
    const ir::Values inputs{tokens(is_causal ? 136 : 40, width, 1), tokens(72, width, 2), tokens(72, 16, 3)};
    const ir::Attributes how{ir::attr::scale(0.5), ir::attr::causal(is_causal)};
    const Value y = ir::add_composite(ir::Op::Attention, inputs, how)[0];
    const Value g = ir::widened(tokens(y.shape()[1], 16, 4));
    const ir::Values gradients = ir::add_composite(ir::Op::AttentionGradient, joined(inputs, {y, g}), how);
    results.push_back(y);
    results.push_back(
        ir::concatenate({flattened(gradients[0]), flattened(gradients[1]), flattened(gradients[2])}, 0));
  }
  return results;
}

/// One result for each use of the path.
ir::Values trial_work(ir::Graph& graph, const FastPath& path) {
  switch (path.kind) {
    case Kind::LibraryConvolution: return trial_convolutions(graph, path.dtype);
    case Kind::LibraryAttention:
    case Kind::TensorCoreAttention: return trial_attention(graph, path);
    default: return trial_products(graph, path);
  }
}

std::optional<Library> library_of(Kind kind) {
  if (kind == Kind::TensorCores || kind == Kind::TensorCoreAttention) return std::nullopt;
  if (kind == Kind::LibraryAttention) return Library::Attention;
  return kind == Kind::LibraryConvolution ? Library::Convolutions : Library::Products;
}

}  // namespace

std::string FastPath::name() const {
  const std::string precision = tf32 ? "TF32" : text(dtype);
  switch (kind) {
    case Kind::LibraryProduct: return text("cuBLASLt's product in ", precision);
    case Kind::LibraryRelu: return text("cuBLASLt's product and ReLU in ", precision);
    case Kind::LibraryConvolution: return text("cuDNN's convolution in ", precision);
    case Kind::LibraryAttention: return text("cuDNN's attention in ", precision);
    case Kind::TensorCoreAttention: return "attention on tensor cores";
    default: return text("the tensor-core kernel of ", rows, " by ", columns, " in ", precision);
  }
}

bool Trials::are_running() { return Attempt::current != nullptr; }

void Trials::note_use() {
  if (are_running()) ++Attempt::current->uses;
}

bool Trials::admits(const FastPath& path, bool is_worth_it) {
  if (are_running())
    return Attempt::current->path != nullptr && Attempt::current->path->name() == path.name();
  if (!is_worth_it) return false;
  const std::scoped_lock lock(mutex_);
  const auto known = results_.find(path.name());
  return (known != results_.end() ? known : results_.emplace(path.name(), passes(path)).first)->second;
}

bool Trials::passes(const FastPath& path) const {
  Driver& driver = backend_.driver();
  const std::optional<Library> needed = library_of(path.kind);
  const std::optional<std::string> library = needed ? driver.load_library(*needed) : "";
  if (!library) return false;
  const std::string key = text("trial of ", path.name(), " by Stoker " STOKER_VERSION " with ", *library,
                               " on ", driver.identity(), " at ", backend_.info().bus_id);
  if (runtime::read_cached(key)) return true;
  const std::string fault = run(path);
  if (fault.empty()) runtime::write_cached(key, "passed");
  // The library does not promise to keep a NaN, and the ReLU then costs only a pass of its own.
  if (!fault.empty() && path.kind != Kind::LibraryRelu) {
    runtime::warn(text(path.name(), " failed its first trial on ", backend_.info().name, ": ", fault,
                       " Another kernel does that work, more slowly. Please report this, with what `stoker "
                       "doctor` prints."));
  }
  return fault.empty();
}

std::string Trials::run(const FastPath& path) const {
  ir::Graph graph;
  ir::Values results = trial_work(graph, path);
  for (Value& result : results) result = flattened(result);
  const Value all = ir::concatenate(results, 0);
  graph.outputs = {all.id};
  const compiler::Options options{
      .claims = [&](const ir::Node& node, const ir::Specs& inputs) { return backend_.claims(node, inputs); },
      .multiplies = [](DType) { return true; },
      .allows_tf32 = path.tf32};
  const auto attempt = [&](const FastPath* tried) {
    const Attempt scope(tried);
    std::vector<float> values = run_trial(backend_, compiler::compile(graph, {}, options), all.size());
    if (tried != nullptr && scope.uses < std::ssize(results))
      throw Error("it has no algorithm for ordinary shapes.");
    return values;
  };
  const bool gives_operand_dtype =
      path.kind == Kind::LibraryConvolution || path.kind == Kind::LibraryAttention;
  const bool is_rounded = path.tf32 || (gives_operand_dtype && path.dtype != DType::Float32);
  try {
    return trial_difference(attempt(&path), attempt(nullptr), is_rounded ? 2e-2 : 1e-4);
  } catch (const OutOfMemoryError&) {
    throw;  // which says nothing of the path
  } catch (const Error& error) {
    return error.what();
  }
}

Value trial_noise(ir::Graph& graph, const Shape& shape, double seed) {
  const Value key = ir::constant(graph, DType::UInt32, seed);
  const Value bits = ir::threefry(key, key, ir::iota(graph, {DType::UInt32, shape}));
  return ir::cast(ir::right_shift(bits, 8), DType::Float32) / (1 << 23) - 1;
}

std::vector<float> run_trial(runtime::Backend& backend, const compiler::Plan& plan, std::int64_t size) {
  std::vector<float> values(size);
  const auto executable = backend.load(plan);
  const auto output = backend.allocate(size * sizeof(float));
  const auto workspace = backend.allocate(executable->workspace_bytes());
  executable->run(std::array{output->address(), workspace->address()});
  backend.download(*output, size * sizeof(float), values.data());
  return values;
}

std::string trial_difference(const std::vector<float>& found, const std::vector<float>& expected,
                             double tolerance) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const bool agrees = std::isnan(expected[i])
                            ? std::isnan(found[i])
                            : std::fabs(found[i] - expected[i]) <= tolerance * (1 + std::fabs(expected[i]));
    if (!agrees) return text("it computed ", found[i], " in place of ", expected[i], ".");
  }
  return {};
}

}  // namespace stoker::gpu
