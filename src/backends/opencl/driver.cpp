#include "backends/opencl/driver.h"

#include <array>
#include <chrono>
#include <deque>
#include <mutex>
#include <thread>

#include "graph/text.h"
#include "runtime/environment.h"
#include "stoker/error.h"

namespace stoker::opencl {
namespace {

using gpu::DevicePointer;
using gpu::Queue;
using Owned = std::unique_ptr<void, Result (*)(Handle)>;

constexpr Count kBlocking = 1;
/// Beyond this, the host waits for writes in place of keeping more copies.
constexpr std::size_t kMostStagedBytes = 64 << 20;

/// A device's context and queues, made at first use.
class Context {
 public:
  Context(const gpu::Driver& owner, const Api& api, Handle device, std::string name)
      : api(api), device(device), owner_(owner), name_(std::move(name)) {}

  Handle handle() {
    fork_guard_.require_same_process(name_);
    const std::scoped_lock lock(mutex_);
    Result result = 0;
    if (context_ == nullptr) context_ = api.create_context(nullptr, 1, &device, nullptr, nullptr, &result);
    for (Handle& queue : queues_) {
      if (result == 0 && queue == nullptr)
        queue = api.create_queue(context_, device, kTimesCommands, &result);
    }
    check(result, "open its context");
    return context_;
  }

  Handle queue(Queue which = Queue::Compute) {
    handle();
    Handle chosen = which == Queue::Compute ? owner_.chosen_queue() : nullptr;
    return chosen != nullptr ? chosen : queues_[static_cast<int>(which)];
  }

  bool is_usable() const { return fork_guard_.is_same_process(); }

  void check(Result result, std::string_view action) const {
    if (result == 0) return;
    // OpenCL may put off an allocation until its first use.
    if (result == kAllocationFailure || result == kOutOfHostMemory) {
      throw OutOfMemoryError(
          text(name_, " is out of memory: it could not ", action,
               ". Lower the batch size, or set STOKER_MEMORY_LIMIT to what other processes leave free."));
    }
    throw Error(text(name_, " could not ", action, ": OpenCL error ", result, ". `stoker selftest --device ",
                     name_, "` checks the device, and STOKER_DEVICE=cpu avoids it."));
  }

  const Api& api;
  Handle device;

 private:
  const gpu::Driver& owner_;
  std::string name_;
  runtime::ForkGuard fork_guard_;
  std::mutex mutex_;
  Handle context_ = nullptr;
  std::array<Handle, 2> queues_{};
};

class Module final : public gpu::Module {
 public:
  Module(Context& context, Handle program, const std::string& options, int kernels)
      : context_(context), api_(context.api), program_(program, api_.release_program) {
    if (api_.build(program, 1, &context.device, options.c_str(), nullptr, nullptr) != 0) {
      std::size_t size = 0;
      api_.build_info(program, context.device, BuildLog, 0, nullptr, &size);
      std::string log(size, '\0');
      api_.build_info(program, context.device, BuildLog, size, log.data(), nullptr);
      throw gpu::CompileError("OpenCL", text(log.c_str()));
    }
    for (int i = 0; i < kernels; ++i) {
      Result result = 0;
      kernels_.emplace_back(api_.create_kernel(program, text("kernel_", i).c_str(), &result),
                            api_.release_kernel);
      context.check(result, "find a kernel");
    }
  }

  void launch(int kernel, std::int64_t blocks, std::span<void* const> allocations) const override {
    const std::size_t local = gpu::kBlockThreads;
    const std::size_t global = blocks * local;
    Handle handle = kernels_[kernel].get();
    Handle queue = context_.queue();
    const std::scoped_lock lock(mutex_);  // a kernel object holds its arguments
    for (Count i = 0; i < allocations.size(); ++i)
      context_.check(api_.set_argument(handle, i, sizeof(Handle), static_cast<const void*>(&allocations[i])),
                     "bind a kernel");
    context_.check(api_.launch(queue, handle, 1, nullptr, &global, &local, 0, nullptr, nullptr),
                   "launch a kernel");
  }

  std::string binary() const override {
    std::size_t size = 0;
    context_.check(api_.program_info(program_.get(), BinarySizes, sizeof(size), &size, nullptr),
                   "size a kernel");
    std::string bytes(size, '\0');
    char* data = bytes.data();
    context_.check(
        api_.program_info(program_.get(), Binaries, sizeof(data), static_cast<void*>(&data), nullptr),
        "hand over a kernel");
    return bytes;
  }

 private:
  Context& context_;
  const Api& api_;
  Owned program_;
  std::vector<Owned> kernels_;
  mutable std::mutex mutex_;
};

class OpenClEvent final : public runtime::Event {
 public:
  /// Takes over the event of a command on `queue`.
  OpenClEvent(Context& context, Queue queue, Handle event) : context_(context), event_(event) {
    // Another queue may wait only for work that has been flushed.
    context.api.flush(context.queue(queue));
  }
  ~OpenClEvent() override { context_.api.release_event(event_); }
  OpenClEvent(const OpenClEvent&) = delete;
  OpenClEvent& operator=(const OpenClEvent&) = delete;

  bool is_done() const override {
    Result status = 0;
    context_.check(context_.api.event_info(event_, ExecutionStatus, sizeof(status), &status, nullptr),
                   "report on its work");
    context_.check(std::min(status, 0), "finish its work");
    return status == 0;
  }

  void wait() const override {
    const runtime::Span span(gpu::kDeviceAtWork);
    context_.check(context_.api.wait(1, &event_), "finish its work");
  }

  double seconds_since(const runtime::Event& earlier) const override {
    return static_cast<double>(nanoseconds() - static_cast<const OpenClEvent&>(earlier).nanoseconds()) / 1e9;
  }

  /// False if the queue is of another context, which cannot see it.
  bool wait_for_event(Context& context, Queue queue) const {
    if (&context != &context_) return false;
    context.check(context.api.wait_for_event(context.queue(queue), 1, &event_, nullptr), "order its queues");
    return true;
  }

 private:
  std::int64_t nanoseconds() const {
    std::int64_t time = 0;
    context_.check(context_.api.event_times(event_, EndTime, sizeof(time), &time, nullptr), "time its work");
    return time;
  }

  Context& context_;
  Handle event_;
};

/// A mapped buffer in host memory, which is how OpenCL offers pinned pages.
class PinnedMemory final : public gpu::PinnedMemory {
 public:
  PinnedMemory(Context& context, std::size_t bytes)
      : context_(context),
        queue_(context.queue(Queue::Transfer)),
        buffer_(nullptr, context.api.release_buffer) {
    Result result = 0;
    buffer_.reset(
        context.api.create_buffer(context.handle(), kReadWrite | kInHostMemory, bytes, nullptr, &result));
    if (result == 0)
      data_ = context.api.map(queue_, buffer_.get(), kBlocking, kMapForReading | kMapForWriting, 0, bytes, 0,
                              nullptr, nullptr, &result);
    context.check(result, "pin host memory");
  }
  ~PinnedMemory() override {
    if (!context_.is_usable()) return;
    context_.api.unmap(queue_, buffer_.get(), data_, 0, nullptr, nullptr);
    context_.api.finish(queue_);
  }

  std::byte* data() const override { return static_cast<std::byte*>(data_); }

 private:
  Context& context_;
  Handle queue_;
  Owned buffer_;
  void* data_ = nullptr;
};

class Driver final : public gpu::Driver {
 public:
  Driver(const Api& api, Handle device, DeviceInfo info)
      : api_(api), info_(std::move(info)), context_(*this, api, device, info_.name) {
    if ((api.number<Flags>(device, SingleFloatConfig) & kRoundsDivisionCorrectly) != 0)
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    // PoCL turns a work-group into loops, and gets that wrong for barriers inside branches once the
    // optimiser has rearranged them: results are lost, or memory is overwritten.
    const std::string version = api.words(device, DeviceVersion);
    const bool is_pocl =
        version.find("PoCL") != std::string::npos || version.find("pocl") != std::string::npos;
    if (is_pocl && !info_.is_gpu) options_ += " -cl-opt-disable";
  }

  const DeviceInfo& info() const override { return info_; }
  gpu::Dialect dialect() const override { return gpu::Dialect::OpenCl; }
  bool has_float64() const override { return api_.number<Flags>(context_.device, DoubleFloatConfig) != 0; }

  std::string identity() const override {
    return text(info_.model, ", ", api_.words(context_.device, DeviceVersion), ", driver ",
                api_.words(context_.device, DriverVersion), " ", options_);
  }

  void* allocate(std::size_t bytes) override {
    Result result = 0;
    Handle buffer = api_.create_buffer(context_.handle(), kReadWrite, bytes, nullptr, &result);
    if (result != kAllocationFailure && result != kInvalidBufferSize && result != kOutOfResources &&
        result != kOutOfHostMemory)
      context_.check(result, "allocate memory");
    return buffer;
  }

  void release(void* allocation) override { context_.check(api_.release_buffer(allocation), "free memory"); }
  std::size_t room() override { return api_.number<std::uint64_t>(context_.device, LargestAllocation); }
  std::unique_ptr<gpu::PinnedMemory> allocate_pinned(std::size_t bytes) override {
    return std::make_unique<PinnedMemory>(context_, bytes);
  }

  void write(DevicePointer to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    if (bytes > kMostStagedBytes) return write_on(Queue::Compute, kBlocking, to, from, bytes);
    // A blocking write would wait for all the work before it, so it reads from a copy.
    const std::scoped_lock lock(mutex_);
    while (!staged_.empty() &&
           (staged_bytes_ + bytes > kMostStagedBytes || staged_.front().written->is_done())) {
      staged_.front().written->wait();
      staged_bytes_ -= staged_.front().bytes.size();
      staged_.pop_front();
    }
    std::vector copy(static_cast<const std::byte*>(from), static_cast<const std::byte*>(from) + bytes);
    Handle event = nullptr;
    write_on(Queue::Compute, 0, to, copy.data(), bytes, &event);
    staged_.push_back({std::move(copy), std::make_unique<OpenClEvent>(context_, Queue::Compute, event)});
    staged_bytes_ += bytes;
  }
  void write_pinned(DevicePointer to, const void* from, std::size_t bytes) override {
    write_on(Queue::Transfer, 0, to, from, bytes);
  }

  void read(void* to, DevicePointer from, std::size_t bytes) override {
    if (bytes > 0)
      context_.check(api_.read(context_.queue(), from.allocation, kBlocking, from.offset, bytes, to, 0,
                               nullptr, nullptr),
                     "copy to the host");
  }

  void read_pinned(void* to, DevicePointer from, std::size_t bytes) override {
    if (bytes > 0)
      context_.check(api_.read(context_.queue(Queue::Transfer), from.allocation, 0, from.offset, bytes, to, 0,
                               nullptr, nullptr),
                     "copy to the host");
  }

  void copy(DevicePointer to, DevicePointer from, std::size_t bytes) override {
    if (bytes > 0)
      context_.check(api_.copy(context_.queue(), from.allocation, to.allocation, from.offset, to.offset,
                               bytes, 0, nullptr, nullptr),
                     "copy");
  }

  std::unique_ptr<gpu::Module> compile(const std::string& source, int kernels) override {
    const char* characters = source.c_str();
    Result result = 0;
    Handle program = api_.program_from_source(context_.handle(), 1, &characters, nullptr, &result);
    context_.check(result, "take a kernel's source");
    return std::make_unique<Module>(context_, program, options_, kernels);
  }

  std::unique_ptr<gpu::Module> load(const std::string& binary, int kernels) override {
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    const std::size_t size = binary.size();
    Handle program =
        api_.program_from_binary(context_.handle(), 1, &context_.device, &size, &bytes, nullptr, nullptr);
    try {
      return program != nullptr ? std::make_unique<Module>(context_, program, options_, kernels) : nullptr;
    } catch (const Error&) {
      return nullptr;
    }
  }

  void* create_queue() override {
    Result result = 0;
    Handle queue = api_.create_queue(context_.handle(), context_.device, kTimesCommands, &result);
    context_.check(result, "create a queue");
    return queue;
  }
  void destroy_queue(void* queue) noexcept override {
    if (context_.is_usable()) api_.release_queue(queue);
  }
  void* default_queue() override {
    const gpu::QueueScope scope(*this, nullptr);
    return context_.queue();
  }

  void wait_for_event(Queue queue, const runtime::Event& event) override {
    const auto* own = dynamic_cast<const OpenClEvent*>(&event);
    if (own == nullptr || !own->wait_for_event(context_, queue)) event.wait();
  }
  // OpenCL leaves it undefined to change a buffer on one queue while another uses it.
  bool can_split_allocations() const override { return false; }
  void flush() override { context_.check(api_.flush(context_.queue()), "start its work"); }

  // OpenCL cannot be asked about a queue, and even on an idle one a marker takes a moment.
  bool is_idle() override {
    const auto marker = mark(Queue::Compute);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
    while (!marker->is_done() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    return marker->is_done();
  }
  void finish(Queue queue) override {
    const runtime::Span span(gpu::kDeviceAtWork);
    context_.check(api_.finish(context_.queue(queue)), "finish its work");
  }

 private:
  struct Staged {
    std::vector<std::byte> bytes;
    std::unique_ptr<OpenClEvent> written;
  };

  std::unique_ptr<runtime::Event> make_event(Queue queue, bool /*is_timed*/) override {
    Handle event = nullptr;
    context_.check(api_.mark(context_.queue(queue), 0, nullptr, &event), "mark its queue");
    return std::make_unique<OpenClEvent>(context_, queue, event);
  }

  void write_on(Queue queue, Count blocking, DevicePointer to, const void* from, std::size_t bytes,
                Handle* event = nullptr) {
    if (bytes > 0)
      context_.check(api_.write(context_.queue(queue), to.allocation, blocking, to.offset, bytes, from, 0,
                                nullptr, event),
                     "copy from the host");
  }

  const Api& api_;
  DeviceInfo info_;
  Context context_;
  std::string options_ = "-w -cl-std=CL1.2 -cl-denorms-are-zero";
  std::mutex mutex_;
  std::deque<Staged> staged_;
  std::size_t staged_bytes_ = 0;
};

}  // namespace

std::unique_ptr<gpu::Driver> make_driver(const Api& api, Handle device, DeviceInfo info) {
  return std::make_unique<Driver>(api, device, std::move(info));
}

}  // namespace stoker::opencl
