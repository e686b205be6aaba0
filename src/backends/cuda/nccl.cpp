#include "backends/cuda/nccl.h"

#include "graph/text.h"

namespace stoker::cuda {
namespace {

int nccl_type(DType dtype) {
  switch (dtype) {
    case DType::Int32: return kNcclInt32;
    case DType::Int64: return kNcclInt64;
    case DType::Float32: return kNcclFloat32;
    default: return kNcclFloat64;
  }
}

class Ring final : public gpu::Ring {
 public:
  Ring(const NcclApi& api, std::vector<Context*> contexts)
      : api_(api), contexts_(std::move(contexts)), members_(contexts_.size()) {
    std::vector<int> devices;
    for (Context* context : contexts_) {
      const Context::Guard opens_it(*context);
      devices.push_back(context->device());
    }
    // NCCL picks cards through the runtime, which replaces the thread's context: here, one that we pop.
    const Context::Guard guard(*contexts_[0]);
    check(api_.create(members_.data(), static_cast<int>(devices.size()), devices.data()), "start");
  }

  Ring(const NcclApi& api, Context& context, const gpu::Ranks& ranks)
      : api_(api), contexts_{&context}, members_(1) {
    const Context::Guard guard(context);
    NcclName name{};
    const Result named = ranks.rank == 0 ? api_.make_name(&name) : 0;
    if (!ranks.all(named == 0)) throw Error("NCCL could not start in rank 0. NCCL_DEBUG=INFO shows why.");
    ranks.take_from_first(&name, sizeof(name));
    check(api_.join(members_.data(), ranks.count, name, ranks.rank),
          "start, for which each rank needs a card of its own");
  }

  ~Ring() override {
    for (std::size_t i = 0; i < members_.size(); ++i) {
      contexts_[i]->quietly([&](const DriverApi& driver) {
        driver.synchronize_stream(contexts_[i]->stream(gpu::Queue::Transfer));
        api_.destroy(members_[i]);
      });
    }
  }

  void sum(std::span<const Part> parts, DType dtype, std::int64_t count) override {
    const Context::Guard guard(*contexts_[0]);
    // One thread speaks for every card, so the calls must be a group.
    check(api_.begin_group(), "begin a sum");
    Result result = 0;
    for (std::size_t i = 0; i < parts.size() && result == 0; ++i) {
      result = api_.all_reduce(reinterpret_cast<const void*>(address_of(parts[i].values)),
                               reinterpret_cast<void*>(address_of(parts[i].sums)), count, nccl_type(dtype),
                               kNcclSum, members_[i], contexts_[i]->stream(gpu::Queue::Transfer));
    }
    const Result ended = api_.end_group();
    check(result != 0 ? result : ended, "sum the gradients");
  }

 private:
  void check(Result result, std::string_view action) const {
    if (result != 0)
      throw Error(
          text("NCCL could not ", action, ": ", api_.error_text(result), ". NCCL_DEBUG=INFO shows why."));
  }

  const NcclApi& api_;
  std::vector<Context*> contexts_;
  std::vector<Handle> members_;
};

constexpr std::string_view kSlower = "gradients are summed through the host, which is slower than NCCL. ";

const NcclApi* load_nccl(int major) {
  static const auto* const api = new NcclApi;
  if (api->library) return api;
  runtime::warn(text(kSlower, api->library.problem(), ". Run: pip install 'stoker[cuda", major, "]'"));
  return nullptr;
}

template <class... Members>
std::unique_ptr<gpu::Ring> try_ring(const NcclApi& api, Members&&... members) {
  try {
    return std::make_unique<Ring>(api, std::forward<Members>(members)...);
  } catch (const Error& error) {
    runtime::warn(text(kSlower, error.what()));
    return nullptr;
  }
}

}  // namespace

std::unique_ptr<gpu::Ring> make_ring(std::vector<Context*> contexts, int major) {
  const NcclApi* api = load_nccl(major);
  return api != nullptr ? try_ring(*api, std::move(contexts)) : nullptr;
}

std::unique_ptr<gpu::Ring> join_ring(Context& context, const gpu::Ranks& ranks, int major) {
  const NcclApi* api = load_nccl(major);
  if (!ranks.all(api != nullptr)) return nullptr;
  std::unique_ptr<gpu::Ring> ring = try_ring(*api, context, ranks);
  return ranks.all(ring != nullptr) ? std::move(ring) : nullptr;
}

}  // namespace stoker::cuda
