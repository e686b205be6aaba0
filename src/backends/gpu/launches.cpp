#include "backends/gpu/launches.h"

#include <algorithm>
#include <set>

namespace stoker::gpu {
namespace {

/// Bounds a kernel's compile time.
constexpr std::size_t kMostTasks = 32;
/// OpenCL promises 1024 bytes of arguments.
constexpr std::size_t kMostBindings = 128;
/// Up to this many dependent steps, one block finishes a task in about the time of a launch.
constexpr std::int64_t kSmallWork = 320;

/// One large task over many blocks, or small ones in turn on one.
using Lane = std::vector<const Task*>;

bool is_small(const Task& task) { return task.blocks == 1 || task.blocks * task.depth <= kSmallWork; }

bool must_follow(const Task& later, const Task& earlier) {
  if (later.family != nullptr && later.family == earlier.family) return false;
  using compiler::overlap;
  return overlap(earlier.writes, later.reads) || overlap(earlier.writes, later.writes) ||
         overlap(earlier.reads, later.writes);
}

std::string lane_code(const Lane& lane, std::int64_t first_block) {
  if (!is_small(*lane[0])) return text("const idx block = BLOCK - ", first_block, ";\n", lane[0]->code);
  std::string code;
  for (const Task* task : lane) {
    if (!code.empty() && !code.ends_with("BARRIER;\n}\n")) code += "BARRIER;\n";
    if (task->blocks == 1) {
      code += text("{\nconst idx block = 0;\n", task->code, "}\n");
    } else {
      code += text("#pragma unroll 1\nfor (idx block = 0; block < ", task->blocks, "; ++block) {\n",
                   task->code, task->shared_bytes > 0 ? "BARRIER;\n" : "", "}\n");
    }
  }
  return code;
}

class OpenLaunch {
 public:
  bool try_add(const Task& task) {
    std::set<int> bindings = bindings_;
    for (const auto* storages : {&task.reads, &task.writes}) {
      for (const Storage& storage : *storages) bindings.insert(storage.binding);
    }
    if (!tasks_.empty() && (tasks_.size() == kMostTasks || bindings.size() > kMostBindings)) return false;

    std::vector<Lane> independent;
    Lane chain;
    for (const Lane& lane : lanes_) {
      if (std::ranges::none_of(lane, [&](const Task* earlier) { return must_follow(task, *earlier); })) {
        independent.push_back(lane);
      } else if (is_small(task) && is_small(*lane[0])) {
        chain.insert(chain.end(), lane.begin(), lane.end());
      } else {
        return false;
      }
    }
    chain.push_back(&task);
    lanes_ = std::move(independent);
    lanes_.push_back(std::move(chain));
    bindings_ = std::move(bindings);
    shared_bytes_ = std::max(shared_bytes_, task.shared_bytes);
    tasks_.push_back(&task);
    return true;
  }

  bool must_precede(const Task& task) const {
    return std::ranges::any_of(tasks_, [&](const Task* earlier) { return must_follow(task, *earlier); });
  }

  Launch close() const {
    Launch launch{.bindings = {bindings_.begin(), bindings_.end()}};
    launch.tasks = tasks_;
    std::string& code = launch.parameters_and_body;
    for (const int binding : bindings_) code += text(code.empty() ? "(" : ", ", "GLOBAL u8* b", binding);
    code += ") {\nconst int t = THREAD % 256;\n";
    if (shared_bytes_ > 0)
      code += text("SHARED u64 shared[", ceil_div(shared_bytes_, 8), "] __attribute__((aligned(16)));\n");
    for (const Lane& lane : lanes_) {
      const std::int64_t first = launch.blocks;
      launch.blocks += is_small(*lane[0]) ? 1 : lane[0]->blocks;
      code += text(first > 0 ? "else " : "",
                   &lane != &lanes_.back() ? text("if (BLOCK < ", launch.blocks, ") ") : "", "{\n",
                   lane_code(lane, first), "}\n");
    }
    code += "}\n";
    return launch;
  }

 private:
  std::vector<Lane> lanes_;
  std::set<int> bindings_;
  std::int64_t shared_bytes_ = 0;
  std::vector<const Task*> tasks_;
};

}  // namespace

std::vector<Launch> pack_launches(std::span<const Task> tasks) {
  constexpr std::size_t kLaunchesLookedBack = 32;
  std::vector<OpenLaunch> open;
  for (const Task& task : tasks) {
    // Each goes to the earliest launch that its memory allows.
    std::size_t place = open.size();
    while (place > 0 && open.size() - place < kLaunchesLookedBack) {
      if (open[--place].must_precede(task)) break;
    }
    while (place < open.size() && !open[place].try_add(task)) ++place;
    if (place == open.size()) open.emplace_back().try_add(task);
  }
  std::vector<Launch> launches;
  for (const OpenLaunch& launch : open) launches.push_back(launch.close());
  return launches;
}

}  // namespace stoker::gpu
