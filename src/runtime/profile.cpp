#include "runtime/profile.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "graph/text.h"
#include "runtime/counted_flops.h"
#include "runtime/profile_session.h"
#include "stoker/error.h"

namespace stoker::runtime {
namespace {

using Kind = ProfileRow::Kind;

constexpr int kOutside = 0;
constexpr int kNoWork = 1;
constexpr int kOverflow = 2;
constexpr std::size_t kMostSites = 20'000;
constexpr std::size_t kMostIntervalsInAll = 120'000;

struct OpenRow {
  std::mutex mutex;  // contended only as the profile ends
  ProfileRow row;
  std::int64_t origin = 0, since = 0;
  Span::State state{kNoWork};
  std::vector<Activity> activities{Activity::Python, Activity::Wait, Activity::Compute};  // by site
  bool is_taken = false, is_closed = false;

  Span::State switch_to(const Span::State& next) {
    const std::scoped_lock lock(mutex);
    if (!is_closed) {
      const std::int64_t now = profile_clock() - origin;
      row.add_total(state.site, static_cast<double>(now - since) * 1e-9, state.width,
                    std::exchange(state.share, 0));
      row.add_interval({since, now, state.site}, activities[state.site]);
      since = now;
    }
    return std::exchange(state, next);
  }
};

struct Session {
  std::mutex mutex;
  std::atomic<std::uint32_t> number{0};
  std::int64_t origin = 0;
  std::vector<ProfileSite> sites;
  std::unordered_map<std::string, int> site_numbers;
  std::vector<std::shared_ptr<OpenRow>> rows;

  std::shared_ptr<OpenRow> row_named(const std::string& name, Kind kind) {
    for (const auto& open : rows) {
      if (open->row.name == name && !open->is_taken) return open;
    }
    const auto& open = rows.emplace_back(std::make_shared<OpenRow>());
    open->row.name = name;
    open->row.kind = kind;
    open->origin = origin;
    return open;
  }

  /// Sites that are alike share a number, so that a program which is compiled again and again takes no more
  /// room.
  int number_of(const Site& site) {
    const std::uint64_t known = site.known_as.load(std::memory_order_relaxed);
    if (known >> 32 == number) return static_cast<int>(known);
    std::string key = text(static_cast<int>(site.activity), site.name);
    for (const Work& work : site.work)
      key += text("\n", work.layer, work.is_backward ? "<" : ">", work.flops, " ", work.bytes);
    const std::scoped_lock lock(mutex);
    int found = site.activity == Activity::Compute ? kOverflow : kOutside;
    if (sites.size() < kMostSites || site_numbers.contains(key)) {
      const auto [entry, is_new] = site_numbers.try_emplace(std::move(key), static_cast<int>(sites.size()));
      if (is_new) sites.push_back({site.activity, site.name, site.work});
      found = entry->second;
    }
    site.known_as = std::uint64_t{number} << 32 | found;
    return found;
  }
};

/// Never destroyed: threads may end after static destruction. A forked child records nothing.
Session& session() {
  static Session* one = [] {
    pthread_atfork(nullptr, nullptr, [] {
      profiling = false;
      const std::uint32_t number = one->number;
      one = new Session;
      one->number = number + 1;
    });
    return new Session;
  }();
  return *one;
}

struct ThisThread {
  std::string name;
  std::uint32_t profile = 0;
  std::shared_ptr<OpenRow> open;

  ThisThread() = default;
  ThisThread(const ThisThread&) = delete;
  ThisThread& operator=(const ThisThread&) = delete;
  ~ThisThread() {
    if (profile == 0 || profile != session().number) return;
    open->switch_to({kNoWork});
    const std::scoped_lock lock(session().mutex);
    open->is_taken = false;
  }

  OpenRow& row() {
    Session& all = session();
    if (profile == all.number) return *open;
    const std::scoped_lock lock(all.mutex);
    profile = all.number;
    open = all.row_named(name.empty() ? "Python thread" : name, name.empty() ? Kind::Caller : Kind::Helper);
    open->is_taken = true;
    open->row.thread_id = static_cast<int>(syscall(SYS_gettid));  // glibc 2.28 has no gettid
    if (name.empty()) open->switch_to({kOutside});
    return *open;
  }
};

thread_local ThisThread this_thread;

}  // namespace

std::int64_t profile_clock() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void name_this_thread(std::string name) { this_thread.name = std::move(name); }

void Span::open(const Site& site, float share, int width) {
  ThisThread& thread = this_thread;
  OpenRow& row = thread.row();
  const int number = session().number_of(site);
  if (number >= std::ssize(row.activities)) {
    const std::scoped_lock lock(row.mutex);
    row.activities.resize(number + 1);
  }
  if (number > kOverflow && row.activities[number] != site.activity) row.activities[number] = site.activity;
  const State before = row.switch_to({number, share, width});
  if (std::exchange(profile_, thread.profile) != thread.profile) outer_ = before;
}

void Span::close() {
  if (ThisThread& thread = this_thread; profile_ == thread.profile && is_profiling())
    thread.open->switch_to(outer_);
}

void count_flops(double flops) {
  if (!is_profiling() || this_thread.profile != session().number) return;
  OpenRow& open = *this_thread.open;
  const std::scoped_lock lock(open.mutex);
  if (open.is_closed) return;
  open.row.add_total(open.state.site, 0, 1, 0);
  std::optional<double>& counted = open.row.totals[open.state.site].flops;
  counted = counted.value_or(0) + flops;
}

void add_device_time(const std::string& row, const Site& site, std::int64_t start, std::int64_t end,
                     std::span<const TimeShare> shares) {
  if (!is_profiling()) return;
  Session& all = session();
  std::unique_lock lock(all.mutex);
  const std::shared_ptr<OpenRow> open = all.row_named(row, Kind::Device);
  lock.unlock();
  const int number = all.number_of(site);
  std::vector<int> numbers;
  for (const TimeShare& part : shares) numbers.push_back(all.number_of(*part.site));

  const std::scoped_lock row_lock(open->mutex);
  if (open->is_closed || end < open->origin) return;
  const double seconds = static_cast<double>(end - start) * 1e-9;
  // The two clocks are matched only roughly, so an interval may seem to begin before the last one ended.
  start = std::max(start - open->origin, open->since);
  open->since = std::max(end - open->origin, start);
  open->row.add_interval({start, open->since, number}, site.activity);
  if (shares.empty()) open->row.add_total(number, seconds, 1, 1);
  for (std::size_t i = 0; i < shares.size(); ++i)
    open->row.add_total(numbers[i], seconds * shares[i].share, 1, shares[i].runs);
}

void begin_profile() {
  Session& all = session();
  {
    const std::scoped_lock lock(all.mutex);
    if (is_profiling()) throw ValueError("a profile is being taken already. End that one first.");
    all.sites = {{Activity::Python, "outside Stoker"},
                 {Activity::Wait, "no work"},
                 {Activity::Compute, "other kernels"}};
    all.site_numbers.clear();
    all.rows.clear();
    all.origin = profile_clock();
    ++all.number;
  }
  this_thread.row().row.name = "main thread";
  profiling = true;
}

ProfileRecord end_profile() {
  Session& all = session();
  const std::scoped_lock lock(all.mutex);
  profiling = false;
  ProfileRecord record{.sites = all.sites};
  for (const auto& open : std::exchange(all.rows, {})) {
    if (open->row.kind != Kind::Device) open->switch_to({kNoWork});
    const std::scoped_lock row_lock(open->mutex);
    open->is_closed = true;
    record.rows.push_back(std::exchange(open->row, {}));
  }
  record.nanoseconds = profile_clock() - all.origin;

  const auto kept = [&] {
    return std::transform_reduce(record.rows.begin(), record.rows.end(), std::size_t{0}, std::plus(),
                                 [](const ProfileRow& row) { return row.intervals.size(); });
  };
  std::int64_t stride = 1;
  for (const ProfileRow& row : record.rows) stride = std::max(stride, row.stride);
  for (;; stride *= 2) {
    for (ProfileRow& row : record.rows) {
      while (row.stride < stride) row.thin();
    }
    if (kept() <= kMostIntervalsInAll || stride << ProfileRow::kWindowBits > record.nanoseconds)
      return record;
  }
}

}  // namespace stoker::runtime
