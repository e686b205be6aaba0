#include "backends/gpu/backend.h"

#include <algorithm>

#include "backends/gpu/lines.h"
#include "backends/gpu/loop.h"
#include "graph/composite.h"
#include "graph/composites/attention.h"
#include "runtime/disk_cache.h"

namespace stoker::gpu {
namespace {

constexpr std::size_t kLoadedModules = 512;
/// The rest is for the driver, the display and other people.
constexpr double kDefaultShare = 0.9;

thread_local std::map<const Backend*, std::shared_ptr<Stream>> chosen_streams;

}  // namespace

Backend::Backend(std::unique_ptr<Driver> driver)
    : driver_(std::move(driver)),
      default_stream_(std::make_shared<Stream>(*driver_, 0)),
      transfers_(*driver_, Queue::Transfer, nullptr, info().name + " copy stream"),
      memory_({.device = info().name,
               .total_bytes = info().memory_bytes,
               .default_share = kDefaultShare,
               .keeps_freed_blocks = true,
               .allocate = [this](std::size_t bytes) { return driver_->allocate(bytes); },
               .release =
                   [this](std::span<void* const> blocks) {
                     for (void* block : blocks) driver_->release(block);
                   },
               .stream = [this] { return stream(); }}),
      modules_(kLoadedModules),
      library_calls_(kLoadedModules) {}

void Backend::upload(runtime::Buffer& to, std::size_t bytes, FunctionRef<void(void*)> fill) {
  const auto staged = std::make_unique_for_overwrite<std::byte[]>(bytes);
  fill(staged.get());
  driver_->write({bind(to, true)}, staged.get(), bytes);
}

void Backend::download(const runtime::Buffer& from, std::size_t bytes, void* to) {
  const auto stream = own_stream();
  if (runtime::is_profiling()) stream->drain();  // so that the wait does not count as copying
  stream->with_fault_context([&] { driver_->read(to, {bind(from, false)}, bytes); });
  from.require_valid();
  stream->report();
}

void Backend::copy(runtime::Buffer& to, const runtime::Buffer& from, std::size_t bytes) {
  driver_->copy({bind(to, true)}, {bind(from, false)}, bytes);
}

bool Backend::copy_from_peer(runtime::Buffer& to, runtime::Backend& peer, const runtime::Buffer& from,
                             std::size_t bytes) {
  Driver* source = driver_of(peer);
  if (source == nullptr || !driver_->can_copy_from(*source)) return false;
  driver_->copy_from_peer({bind(to, true)}, *source, {bind(from, false)}, bytes);
  return true;
}

std::shared_ptr<runtime::Stream> Backend::make_stream() {
  const std::scoped_lock lock(mutex_);
  // Numbers are used again, so that a profile has a row for each stream at a time.
  auto slot = std::ranges::find_if(other_streams_, [](const auto& other) { return other.expired(); });
  if (slot == other_streams_.end()) slot = other_streams_.emplace(slot);
  auto stream = std::make_shared<Stream>(*driver_, static_cast<int>(slot - other_streams_.begin()) + 1);
  *slot = stream;
  return stream;
}

std::shared_ptr<Stream> Backend::own_stream() const {
  return driver_->chosen_queue() == nullptr ? default_stream_ : chosen_streams.at(this);
}

void Backend::use(std::shared_ptr<runtime::Stream> stream) {
  auto own = std::static_pointer_cast<Stream>(std::move(stream));
  driver_->chosen_queue() = own->queue();
  chosen_streams[this] = std::move(own);
}

void* Backend::bind(const runtime::Buffer& buffer, bool writes) {
  buffer.users.record(stream(), writes);
  return buffer.address();
}

std::vector<std::shared_ptr<Stream>> Backend::live_streams() {
  std::vector streams{default_stream_};
  const std::scoped_lock lock(mutex_);
  for (const auto& other : other_streams_) {
    if (auto stream = other.lock()) streams.push_back(std::move(stream));
  }
  return streams;
}

void Backend::synchronize() {
  for (const auto& stream : live_streams()) stream->drain();
}

void Backend::synchronize_with_others() {
  synchronize();
  driver_->finish_others();
}

void Backend::flush_times() {
  try {
    for (const auto& stream : live_streams()) stream->stopwatch().flush();
    transfers_.flush();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device has no times to give
  }
}

void Backend::report() {
  for (const auto& stream : live_streams()) stream->report();
}

bool Backend::claims(const ir::Node& composite, const ir::Specs& inputs) const {
  switch (composite.op) {
    case ir::Op::Attention:
    case ir::Op::AttentionGradient:
      return composite.result_specs()[0].dtype == DType::Float32 && has_attention_kernel({composite, inputs});
    case ir::Op::Recurrence:
    case ir::Op::RecurrenceGradient: return ir::is_all_float32(composite, inputs);
    case ir::Op::Conv:
    case ir::Op::ConvInputGradient:
    case ir::Op::ConvKernelGradient: return has_library_convolution(composite, inputs, trials_.backend());
    default: return false;
  }
}

/// Our kernels widen these as they load them. On an older CUDA card, 16-bit floats are widened first, since
/// large products can then go to cuBLAS.
bool Backend::multiplies(DType narrow) const {
  if (narrow == DType::Float16) return driver_->has_tensor_cores();
  if (narrow == DType::BFloat16) return driver_->has_tensor_cores() || driver_->dialect() == Dialect::OpenCl;
  return narrow == DType::Int8;
}

compiler::Abilities Backend::abilities() const {
  return {.reuse_delay = 8, .has_spare_arithmetic = true, .longest_line = longest_held_line};
}

std::unique_ptr<runtime::Executable> Backend::load(const compiler::Plan& plan) {
  return std::make_unique<Executable>(plan, *this);
}

std::unique_ptr<runtime::Loop> Backend::make_loop(runtime::BatchReader& reader) {
  return std::make_unique<Loop>(*this, reader);
}

template <class T>
std::shared_ptr<T> Backend::kept_while_queued(std::unique_ptr<T> code) {
  if (!code) return nullptr;
  return {code.release(), [this](const T* unloaded) {
            try {
              synchronize();
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device runs nothing more
            }
            delete unloaded;
          }};
}

std::shared_ptr<LibraryCall> Backend::plan(const LibraryAttention& attention, std::int64_t most_scratch) {
  const auto& [is_backward, batch, heads, queries, keys, width, value_width, dtype, scale, is_causal] =
      attention;
  const std::string key = text(Shape{batch, heads, queries, keys, width, value_width, most_scratch}, dtype,
                               is_backward, is_causal, literal(DType::Float32, scale));
  return library_calls_.find_or_make(
      key, [&] { return kept_while_queued(driver_->plan(attention, most_scratch)); });
}

std::shared_ptr<const Module> Backend::module_for(const std::string& source, int kernels) {
  return modules_.find_or_make(source, [&]() -> std::shared_ptr<const Module> {
    if (!driver_->has_float64() && source.find("f64", source.find(" idx;")) != std::string::npos) {
      throw NotImplementedError(text(info().name, " (", info().model,
                                     ") has no float64 arithmetic. Use float32, or the device 'cpu'."));
    }
    const std::string key = driver_->identity() + "\n" + source;
    if (const auto binary = runtime::read_cached(key)) {
      if (auto module = driver_->load(*binary, kernels)) return kept_while_queued(std::move(module));
    }
    auto module = driver_->compile(source, kernels);
    runtime::write_cached(key, module->binary());
    return kept_while_queued(std::move(module));
  });
}

}  // namespace stoker::gpu
