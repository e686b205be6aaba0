#include "runtime/thread_pool.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/profile.h"

namespace stoker::runtime {
namespace {

const Site kOtherThreads{Activity::Wait, "the other threads"};

/// Two cache lines: processors fetch them in pairs.
constexpr std::size_t kApart = 128;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// A counter that threads wait on. Machines are shared, so a waiter spins only for as long as a
/// stage takes, then offers its core to others for as long as a Python callback or a serial kernel takes,
/// then sleeps. Waking takes 40 us in a virtual machine, which may also put the thread on the waker's core.
class alignas(kApart) EventCount {
 public:
  std::uint64_t count() const { return count_.load(std::memory_order_acquire); }

  void advance() {
    count_.fetch_add(1);
    if (sleepers_.load() == 0) return;
    const std::scoped_lock lock(mutex_);
    woken_.notify_all();
  }

  void wait_for(std::uint64_t target) {
    constexpr int kSpins = 512;
    constexpr std::chrono::milliseconds kYielding{2};
    for (int spin = 0; spin < kSpins; ++spin) {
      if (count() >= target) return;
      relax();
    }
    const auto deadline = std::chrono::steady_clock::now() + kYielding;
    while (std::chrono::steady_clock::now() < deadline) {
      if (count() >= target) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    woken_.wait(lock, [&] { return count_.load() >= target; });
    --sleepers_;
  }

 private:
  std::atomic<std::uint64_t> count_{0};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable woken_;
};

}  // namespace

class ThreadPool {
 public:
  bool try_run(int size, FunctionRef<void(const TeamMember&)> work) {
    const std::unique_lock lock(in_use_, std::try_to_lock);
    if (!lock) return false;
    while (std::ssize(workers_) < size - 1) start_worker();
    const std::uint64_t all_finished = finished_.count() + size - 1;
    for (int i = 0; i < size - 1; ++i) {
      workers_[i].work = work;
      workers_[i].team_size = size;
      workers_[i].assigned.advance();
    }
    work(TeamMember(this, 0, size));
    const Span waiting(kOtherThreads);
    finished_.wait_for(all_finished);
    return true;
  }

  void barrier(int team_size) {
    const std::uint64_t next = barriers_.count() + 1;
    if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 < team_size) {
      const Span waiting(kOtherThreads);
      barriers_.wait_for(next);
      return;
    }
    arrived_.store(0, std::memory_order_relaxed);
    barriers_.advance();
  }

 private:
  struct Worker {
    EventCount assigned;
    FunctionRef<void(const TeamMember&)> work;
    int team_size = 0;
  };

  void start_worker() {
    Worker& worker = workers_.emplace_back();
    try {
      std::thread([this, &worker, index = static_cast<int>(workers_.size())] {
        name_this_thread("cpu worker " + std::to_string(index));
        for (std::uint64_t turn = 1;; ++turn) {
          worker.assigned.wait_for(turn);
          worker.work(TeamMember(this, index, worker.team_size));
          finished_.advance();
        }
      }).detach();
    } catch (const std::system_error& error) {
      workers_.pop_back();
      throw std::system_error(error.code(),
                              "could not start a thread; lower STOKER_THREADS or raise the limit on threads");
    }
  }

  EventCount barriers_;
  EventCount finished_;
  alignas(kApart) std::atomic<int> arrived_{0};
  alignas(kApart) std::mutex in_use_;
  std::deque<Worker> workers_;
};

namespace {

struct Pools {
  ThreadPool shared;
  std::mutex mutex;
  std::vector<ThreadPool*> spare;
};

/// Never destroyed, so that exit does not wait for their threads. A forked child has none of those
/// threads, and starts pools of its own.
Pools& pools() {
  static Pools* all = [] {
    pthread_atfork(nullptr, nullptr, [] { all = new Pools; });
    return new Pools;
  }();
  return *all;
}

thread_local const OwnTeam* own_team = nullptr;

}  // namespace

void TeamMember::barrier() const {
  if (team_size_ > 1) pool_->barrier(team_size_);
}

void run_team(int size, FunctionRef<void(const TeamMember&)> work) {
  if (own_team != nullptr) size = std::min(size, own_team->size_);
  if (size <= 1 || !(own_team != nullptr ? *own_team->pool_ : pools().shared).try_run(size, work))
    work(TeamMember(nullptr, 0, 1));
}

OwnTeam::OwnTeam(int size) : size_(size), outer_(std::exchange(own_team, this)) {
  const std::scoped_lock lock(pools().mutex);
  if (pools().spare.empty()) pools().spare.push_back(new ThreadPool);
  pool_ = pools().spare.back();
  pools().spare.pop_back();
}

OwnTeam::~OwnTeam() {
  own_team = outer_;
  const std::scoped_lock lock(pools().mutex);
  pools().spare.push_back(pool_);
}

}  // namespace stoker::runtime
