#include "backends/cuda/driver.h"

#include "backends/cuda/libraries.h"
#include "backends/cuda/nccl.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::cuda {
namespace {

using gpu::DevicePointer;
using gpu::Queue;
using Guard = Context::Guard;

/// Destroys a handle of the driver's.
class Owned {
 public:
  using Destroy = Result (*DriverApi::*)(Handle);

  Owned(Context& context, Destroy destroy) : context_(context), destroy_(destroy) {}
  ~Owned() {
    if (handle != nullptr) context_.quietly([&](const DriverApi& api) { (api.*destroy_)(handle); });
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  Context& context() const { return context_; }

  Handle handle = nullptr;

 private:
  Context& context_;
  Destroy destroy_;
};

class Module final : public gpu::Module {
 public:
  Module(Context& context, std::string binary, int kernels)
      : module_(context, &DriverApi::unload_module), binary_(std::move(binary)), functions_(kernels) {
    const Guard api(context);
    context.check(api->load_module(&module_.handle, binary_.c_str()), "load a kernel");
    for (int i = 0; i < kernels; ++i)
      context.check(api->module_function(&functions_[i], module_.handle, text("kernel_", i).c_str()),
                    "find a kernel");
  }

  void launch(int kernel, std::int64_t blocks, std::span<void* const> allocations) const override {
    Context& context = module_.context();
    if (blocks > std::numeric_limits<std::int32_t>::max())
      throw ValueError(text(context.name(), ": an array is too large for one kernel. Work on it in parts."));
    std::vector<void*> arguments;
    for (void* const& allocation : allocations)
      arguments.push_back(const_cast<void*>(static_cast<const void*>(&allocation)));
    const Guard api(context);
    context.check(api->launch(functions_[kernel], blocks, 1, 1, gpu::kBlockThreads, 1, 1, 0,
                              context.stream(Queue::Compute), arguments.data(), nullptr),
                  "launch a kernel");
  }

  std::string binary() const override { return binary_; }

 private:
  Owned module_;
  std::string binary_;
  std::vector<Handle> functions_;
};

bool has_finished(const Context& context, Result of_query) {
  if (of_query != kNotReady) context.check(of_query, "finish its work");
  return of_query == 0;
}

class CudaEvent final : public runtime::Event {
 public:
  CudaEvent(Context& context, Queue queue, bool is_timed) : event_(context, &DriverApi::destroy_event) {
    const Guard api(context);
    context.check(api->create_event(&event_.handle, kEventSleeps | (is_timed ? 0 : kEventWithoutTiming)),
                  "create an event");
    context.check(api->record_event(event_.handle, context.stream(queue)), "record an event");
  }

  bool is_done() const override {
    return has_finished(event_.context(), Guard(event_.context())->query_event(event_.handle));
  }

  void wait() const override {
    const runtime::Span span(gpu::kDeviceAtWork);

    event_.context().check(Guard(event_.context())->synchronize_event(event_.handle), "finish its work");
  }

  double seconds_since(const runtime::Event& earlier) const override {
    float milliseconds = 0;
    event_.context().check(
        Guard(event_.context())
            ->milliseconds_between(&milliseconds, static_cast<const CudaEvent&>(earlier).handle(), handle()),
        "time its work");
    return milliseconds / 1e3;
  }

  Handle handle() const { return event_.handle; }

 private:
  Owned event_;
};

class Graph final : public gpu::Recording {
 public:
  /// Records on a stream of its own, and binds this thread alone, so that other threads work on.
  Graph(Context& context, FunctionRef<void()> work)
      : executable_(context, &DriverApi::destroy_graph_executable) {
    const Guard api(context);
    Owned stream(context, &DriverApi::destroy_stream);
    Owned graph(context, &DriverApi::destroy_graph);
    context.check(api->create_stream(&stream.handle, kStreamNonBlocking), "create a stream");
    const auto reserved = context.reserve_for_recording();
    context.check(api->begin_capture(stream.handle, kCaptureThreadLocal), "begin a graph");
    const auto end = [&] {
      Context::recording_stream() = nullptr;
      return api->end_capture(stream.handle, &graph.handle);
    };
    Context::recording_stream() = stream.handle;
    try {
      work();
    } catch (...) {
      end();
      throw;
    }
    context.check(end(), "end a graph");
    context.check(api->instantiate_graph(&executable_.handle, graph.handle, 0), "prepare a graph");
  }

  void replay() const override {
    Context& context = executable_.context();
    context.check(Guard(context)->launch_graph(executable_.handle, context.stream(Queue::Compute)),
                  "launch a graph");
  }

 private:
  Owned executable_;
};

class PinnedMemory final : public gpu::PinnedMemory {
 public:
  PinnedMemory(Context& context, std::size_t bytes) : memory_(context, &DriverApi::free_host) {
    context.check(Guard(context)->allocate_host(&memory_.handle, bytes, 0), "pin host memory");
  }

  // A copy from it may be in flight if an error cut the work short.
  ~PinnedMemory() override {
    Context& context = memory_.context();
    context.quietly([&](const DriverApi& api) { api.synchronize_stream(context.stream(Queue::Transfer)); });
  }

  std::byte* data() const override { return static_cast<std::byte*>(memory_.handle); }

 private:
  Owned memory_;
};

class Driver final : public gpu::Driver {
 public:
  Driver(const DriverApi& api, const Compiler& compiler, Card card)
      : card_(std::move(card)),
        compiler_(compiler),
        context_(*this, api, card_.device, card_.info.name),
        blas_(context_, compiler.major()),
        dnn_(context_, compiler.major()) {}

  const DeviceInfo& info() const override { return card_.info; }
  gpu::Dialect dialect() const override { return gpu::Dialect::Cuda; }
  bool has_float64() const override { return true; }

  std::string identity() const override {
    std::string identity =
        text(card_.info.model, ", driver ", card_.driver_version, ", NVRTC ", compiler_.version());
    for (const std::string& option : compiler_.options(card_.capability)) identity += " " + option;
    return identity;
  }

  void* allocate(std::size_t bytes) override {
    Address address = 0;
    const Result result = Guard(context_)->allocate(&address, bytes);
    if (result == kOutOfMemory) return nullptr;
    context_.check(result, "allocate memory");
    return reinterpret_cast<void*>(address);
  }

  void release(void* allocation) override {
    context_.check(Guard(context_)->free(address_of({allocation})), "free memory");
  }

  std::size_t room() override {
    std::size_t free = 0;
    std::size_t total = 0;
    context_.check(Guard(context_)->memory_info(&free, &total), "report its memory");
    return free;
  }

  std::unique_ptr<gpu::PinnedMemory> allocate_pinned(std::size_t bytes) override {
    return std::make_unique<PinnedMemory>(context_, bytes);
  }

  // A kernel that faults ruins the context, for every library in the process.
  void require_own(const void* address) override {
    const Guard api(context_);
    const auto given = reinterpret_cast<Address>(address);
    const auto read = [&](auto& value, int attribute) {
      const Result result = api->pointer_attribute(&value, attribute, given);
      if (result != kInvalidValue) context_.check(result, "look up another library's memory");
    };
    int card = context_.device();
    unsigned is_managed = 0;
    Address reachable = 0;
    read(card, kPointerCard);
    read(is_managed, kPointerIsManaged);
    read(reachable, kPointerOnDevice);
    if (card != context_.device() && is_managed == 0) {
      throw ValueError(text("the memory to share is on cuda:", card, ", not on ", context_.name(),
                            ". Share it under sk.device('cuda:", card, "')."));
    }
    if (reachable == 0 || reachable != given) {
      throw ValueError(text("the memory to share is not in the primary context of ", context_.name(),
                            ". Allocate it there (PyCUDA: import pycuda.autoprimaryctx), or copy it through "
                            "the host."));
    }
  }

  // From pageable memory, the driver stages the bytes before the call returns.
  void write(DevicePointer to, const void* from, std::size_t bytes) override {
    write_on(Queue::Compute, to, from, bytes);
  }
  void write_pinned(DevicePointer to, const void* from, std::size_t bytes) override {
    write_on(Queue::Transfer, to, from, bytes);
  }

  void read(void* to, DevicePointer from, std::size_t bytes) override {
    if (bytes > 0)
      context_.check(
          Guard(context_)->copy_to_host(to, address_of(from), bytes, context_.stream(Queue::Compute)),
          "copy to the host");
    finish(Queue::Compute);
  }

  void read_pinned(void* to, DevicePointer from, std::size_t bytes) override {
    if (bytes > 0)
      context_.check(
          Guard(context_)->copy_to_host(to, address_of(from), bytes, context_.stream(Queue::Transfer)),
          "copy to the host");
  }

  void copy(DevicePointer to, DevicePointer from, std::size_t bytes) override {
    if (bytes > 0)
      context_.check(Guard(context_)->copy_on_device(address_of(to), address_of(from), bytes,
                                                     context_.stream(Queue::Compute)),
                     "copy");
  }

  bool can_copy_from(const gpu::Driver& peer) const override { return peer.dialect() == dialect(); }

  void copy_from_peer(DevicePointer to, gpu::Driver& peer, DevicePointer from, std::size_t bytes) override {
    Context& source = static_cast<Driver&>(peer).context_;
    context_.reach(source);
    if (bytes > 0)
      context_.check(Guard(context_)->copy_from_peer(address_of(to), context_.handle(), address_of(from),
                                                     source.handle(), bytes, context_.stream(Queue::Compute)),
                     text("copy from ", source.name()));
  }

  std::unique_ptr<gpu::Ring> make_ring(std::span<gpu::Driver* const> drivers) override {
    std::vector<Context*> contexts;
    for (gpu::Driver* driver : drivers) {
      if (!can_copy_from(*driver)) return nullptr;
      contexts.push_back(&static_cast<Driver*>(driver)->context_);
    }
    return cuda::make_ring(std::move(contexts), compiler_.major());
  }

  std::unique_ptr<gpu::Ring> join_ring(const gpu::Ranks& ranks) override {
    return cuda::join_ring(context_, ranks, compiler_.major());
  }

  std::unique_ptr<gpu::Module> compile(const std::string& source, int kernels) override {
    return std::make_unique<Module>(context_, compiler_.compile(source, card_.capability), kernels);
  }

  std::unique_ptr<gpu::Module> load(const std::string& binary, int kernels) override {
    try {
      return std::make_unique<Module>(context_, binary, kernels);
    } catch (const Error&) {
      return nullptr;
    }
  }

  void* create_queue() override {
    Handle stream = nullptr;
    context_.check(Guard(context_)->create_stream(&stream, kStreamNonBlocking), "create a stream");
    return stream;
  }
  void destroy_queue(void* queue) noexcept override {
    context_.quietly([&](const DriverApi& api) { api.destroy_stream(queue); });
  }
  void* default_queue() override {
    const gpu::QueueScope scope(*this, nullptr);
    context_.handle();
    return context_.stream(Queue::Compute);
  }

  void wait_for_event(Queue queue, const runtime::Event& event) override {
    const auto* own = dynamic_cast<const CudaEvent*>(&event);
    if (own == nullptr) return event.wait();
    context_.check(Guard(context_)->stream_wait_event(context_.stream(queue), own->handle(), 0),
                   "order its streams");
  }
  bool can_split_allocations() const override { return true; }
  bool is_idle() override {
    return has_finished(context_, Guard(context_)->query_stream(context_.stream(Queue::Compute)));
  }
  void finish(Queue queue) override {
    const runtime::Span span(gpu::kDeviceAtWork);

    context_.check(Guard(context_)->synchronize_stream(context_.stream(queue)), "finish its work");
  }
  void finish_others() override { context_.synchronize(); }
  std::unique_ptr<gpu::Recording> record(FunctionRef<void()> work) override {
    return std::make_unique<Graph>(context_, work);
  }
  bool has_tensor_cores() const override { return card_.capability >= 80; }
  std::optional<std::string> load_library(gpu::Library library) override {
    if (library == gpu::Library::Attention) return load_for_attention(dnn_);
    return library == gpu::Library::Products ? blas_.load() : dnn_.load();
  }
  std::unique_ptr<gpu::LibraryCall> plan(const gpu::LibraryProduct& product,
                                         std::int64_t most_scratch) override {
    return plan_product(blas_, product, most_scratch);
  }
  std::unique_ptr<gpu::LibraryCall> plan(const gpu::LibraryConvolution& convolution,
                                         std::int64_t most_scratch) override {
    return plan_convolution(dnn_, convolution, most_scratch);
  }
  std::unique_ptr<gpu::LibraryCall> plan(const gpu::LibraryAttention& attention,
                                         std::int64_t most_scratch) override {
    return plan_attention(dnn_, attention, most_scratch);
  }

 private:
  std::unique_ptr<runtime::Event> make_event(Queue queue, bool is_timed) override {
    return std::make_unique<CudaEvent>(context_, queue, is_timed);
  }

  void write_on(Queue queue, DevicePointer to, const void* from, std::size_t bytes) {
    if (bytes > 0)
      context_.check(Guard(context_)->copy_to_device(address_of(to), from, bytes, context_.stream(queue)),
                     "copy from the host");
  }

  Card card_;
  const Compiler& compiler_;
  Context context_;
  Library<CublasApi> blas_;
  Library<CudnnApi> dnn_;
};

}  // namespace

std::unique_ptr<gpu::Driver> make_driver(const DriverApi& api, const Compiler& compiler, Card card) {
  return std::make_unique<Driver>(api, compiler, std::move(card));
}

}  // namespace stoker::cuda
