#include "backends/collectives/group.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <set>
#include <thread>

#include "backends/gpu/backend.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "runtime/interruption.h"
#include "runtime/profile.h"

namespace stoker::collectives {
namespace {

using gpu::Queue;
using ir::Place;

void* on_host(Place place) { return static_cast<std::byte*>(place.allocation) + place.offset; }

/// The same bytes, as the signed integers or the real numbers that sum alike.
ArraySpec as_summed(const ArraySpec& spec) {
  const std::size_t width = size_of(spec.dtype) / (is_complex(spec.dtype) ? 2 : 1);
  const DType dtype = is_inexact(spec.dtype) ? (width == 4 ? DType::Float32 : DType::Float64)
                                             : (width == 4 ? DType::Int32 : DType::Int64);
  return {dtype, {static_cast<std::int64_t>(spec.bytes() / width)}};
}

/// Sums elements [first, last) in the order of the replicas, and gives them to each.
template <class T>
void sum_on_host(std::span<const gpu::Ring::Part> parts, std::int64_t first, std::int64_t last) {
  T* const sums = static_cast<T*>(on_host(parts[0].sums));
  std::copy(static_cast<T*>(on_host(parts[0].values)) + first,
            static_cast<T*>(on_host(parts[0].values)) + last, sums + first);
  for (const auto& part : parts.subspan(1)) {
    const T* const values = static_cast<T*>(on_host(part.values));
    for (std::int64_t i = first; i < last; ++i) sums[i] += values[i];
  }
  for (const auto& part : parts.subspan(1))
    std::copy(sums + first, sums + last, static_cast<T*>(on_host(part.sums)) + first);
}

}  // namespace

/// On a GPU it travels on the Transfer queue, beside the kernels that are queued between its halves.
class Group::Sum {
 public:
  Sum(Group& group, int replica, const ArraySpec& bucket)
      : group_(group),
        replica_(replica),
        driver_(gpu::driver_of(*group.devices_[replica])),
        spec_(as_summed(bucket)) {}

  void start(Place values, Place sums) {
    if (driver_ == nullptr) {
      if (group_.job_ != nullptr) group_.job_->start_sum(on_host(values), on_host(sums), spec_);
      return;
    }
    driver_->wait_for_event(Queue::Transfer, *driver_->mark(Queue::Compute));
    if (group_.ring_) {
      group_.parts_[replica_] = {values, sums};
      group_.rendezvous_.arrive_and_wait(
          [&] { group_.ring_->sum(group_.parts_, spec_.dtype, spec_.size()); });
    } else {
      if (!pinned_) pinned_ = driver_->allocate_pinned(2 * spec_.bytes() + 1);
      driver_->read_pinned(pinned_->data(), values, spec_.bytes());
    }
    arrived_ = driver_->mark(Queue::Transfer);
    // The bucket lies in the arena, which the kernels write.
    if (!driver_->can_split_allocations()) driver_->wait_for_event(Queue::Compute, *arrived_);
  }

  void finish(Place values, Place sums, Place result) {
    if (driver_ == nullptr) {
      if (group_.job_ == nullptr) return sum_among_threads(values, result);
      group_.job_->finish_sum();
      std::copy_n(static_cast<std::byte*>(on_host(sums)), spec_.bytes(),
                  static_cast<std::byte*>(on_host(result)));
      return;
    }
    if (!group_.ring_) {
      driver_->flush();
      arrived_->wait();
      const Place staged{pinned_->data(), spec_.bytes()};
      if (group_.job_ != nullptr) {
        group_.job_->start_sum(pinned_->data(), on_host(staged), spec_);
        group_.job_->finish_sum();
      } else {
        sum_among_threads({pinned_->data()}, staged);
      }
      if (!driver_->can_split_allocations())
        driver_->wait_for_event(Queue::Transfer, *driver_->mark(Queue::Compute));
      driver_->write_pinned(sums, on_host(staged), spec_.bytes());
      arrived_ = driver_->mark(Queue::Transfer);
    }
    driver_->wait_for_event(Queue::Compute, *arrived_);
    driver_->copy(result, sums, spec_.bytes());
  }

 private:
  void sum_among_threads(Place values, Place sums) const {
    group_.parts_[replica_] = {values, sums};
    group_.rendezvous_.arrive_and_wait();
    const std::int64_t first = spec_.size() * replica_ / group_.size();
    const std::int64_t last = spec_.size() * (replica_ + 1) / group_.size();
    switch (spec_.dtype) {
      case DType::Int32: sum_on_host<std::int32_t>(group_.parts_, first, last); break;
      case DType::Int64: sum_on_host<std::int64_t>(group_.parts_, first, last); break;
      case DType::Float32: sum_on_host<float>(group_.parts_, first, last); break;
      default: sum_on_host<double>(group_.parts_, first, last);
    }
    group_.rendezvous_.arrive_and_wait();
  }

  Group& group_;
  int replica_;
  gpu::Driver* driver_;
  ArraySpec spec_;
  std::unique_ptr<gpu::PinnedMemory> pinned_;
  std::unique_ptr<runtime::Event> arrived_;
};

Group::Group(std::vector<runtime::Backend*> devices, Job* job)
    : devices_(std::move(devices)),
      job_(job),
      parts_(devices_.size()),
      rendezvous_(static_cast<int>(devices_.size())) {
  std::vector<gpu::Driver*> drivers;
  for (runtime::Backend* device : devices_) drivers.push_back(gpu::driver_of(*device));
  const std::set distinct(drivers.begin(), drivers.end());
  if (drivers.size() > 1 && distinct.size() == drivers.size() && !distinct.contains(nullptr))
    ring_ = drivers[0]->make_ring(drivers);
}

Job::Proposal Group::agree(Job::Proposal proposal) {
  // A ring takes seconds to start, so the groups of a process share it. It lasts as long as the job.
  static gpu::Driver* last_driver = nullptr;
  static auto* const ring_of_ranks = new std::shared_ptr<gpu::Ring>;
  gpu::Driver* const driver = gpu::driver_of(*devices_[0]);
  proposal.has_new_device = driver != std::exchange(last_driver, driver);
  const Job::Proposal agreed = job_->agree(proposal);
  if (agreed.has_new_device) {
    const auto all = [&](bool holds) {
      std::array<std::int64_t, 1> any_fails{holds ? 0 : 1};
      job_->take_maxima(any_fails);
      return any_fails[0] == 0;
    };
    const auto take_from_first = [&](void* data, std::size_t bytes) { job_->take_from_first(data, bytes); };
    ring_of_ranks->reset();
    if (all(driver != nullptr && driver->dialect() == gpu::Dialect::Cuda))
      *ring_of_ranks = driver->join_ring({job_->rank(), job_->size(), all, take_from_first});
  }
  ring_ = *ring_of_ranks;
  return agreed;
}

compiler::SumCalls Group::make_sum(int replica, const ArraySpec& bucket) {
  using Places = std::span<const Place>;
  const auto sum = std::make_shared<Sum>(*this, replica, bucket);
  const auto call = [](const auto& run) {
    return std::make_shared<const ir::OpaqueCall>(
        ir::OpaqueCall{.kind = ir::OpaqueCall::Kind::Collective, .run_in_place = run});
  };
  return {call([sum](Places in, Places out) { sum->start(in[0], out[0]); }),
          call([sum](Places in, Places out) { sum->finish(in[0], in[1], out[0]); })};
}

void Group::run(FunctionRef<void(int)> work) {
  rendezvous_.reopen();
  std::vector<std::exception_ptr> failures(devices_.size());
  std::atomic<bool> has_failed = false;
  const auto attempt = [&](int replica) {
    std::optional<runtime::InterruptionScope> scope;  // only the caller's thread hears of Ctrl-C
    if (replica > 0) {
      runtime::name_this_thread(text("replica ", replica, ", for ", devices_[replica]->info().name));
      scope.emplace([&] {
        if (has_failed) throw Abandoned();
      });
    }
    try {
      work(replica);
    } catch (const Abandoned&) {  // NOLINT(bugprone-empty-catch): the cause is another's failure
    } catch (const std::exception&) {
      failures[replica] = std::current_exception();
      has_failed = true;
      rendezvous_.abandon();
    }
  };
  {
    std::vector<std::jthread> others;
    try {
      for (int replica = 1; replica < std::ssize(devices_); ++replica) others.emplace_back(attempt, replica);
    } catch (const std::system_error&) {
      rendezvous_.abandon();
      throw;
    }
    attempt(0);
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace stoker::collectives
