// The NCCL calls that Stoker makes, with the types of nccl.h.
#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "machine.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  CUcontext context;
  int rank, ranks;
  const void* clique;
  std::string folder;  // where ranks in several processes meet
  int rounds = 0;
};

namespace {

struct Contribution {
  ncclComm_t member;
  Range values, sums;
  std::size_t count;
  ncclDataType_t type;
  CUstream stream;
  std::uint64_t position = 0;
};

thread_local int group_depth = 0;
thread_local std::vector<Contribution> grouped;

ncclResult_t result_of(const char* name, const std::function<void()>& body) {
  return call(name, body) == CUDA_SUCCESS ? ncclSuccess : ncclInvalidUsage;
}

/// Gives `bytes` to the ranks in other processes, and waits for each rank's.
std::vector<std::string> all_gather(ncclComm& member, std::string_view bytes) {
  const std::string round = member.folder + "/" + std::to_string(member.rounds++) + "-";
  const std::string own = round + std::to_string(member.rank);
  std::ofstream(own + ".part", std::ios::binary) << bytes;
  std::filesystem::rename(own + ".part", own);
  std::vector<std::string> all;
  for (int rank = 0; rank < member.ranks; ++rank) {
    const std::string path = round + std::to_string(rank);
    while (!std::filesystem::exists(path)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    all.push_back((std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str());
  }
  return all;
}

template <class T>
void sum(const std::vector<Contribution>& all) {
  std::vector<T> sums(all[0].count);
  std::vector<std::string> parts;
  for (const Contribution& one : all)
    parts.emplace_back(static_cast<const char*>(one.values.use()), sums.size() * sizeof(T));
  if (!all[0].member->folder.empty()) parts = all_gather(*all[0].member, parts[0]);
  for (const std::string& part : parts) {
    require(part.size() == sums.size() * sizeof(T), CUDA_ERROR_INVALID_VALUE,
            "the ranks of a collective give the same count");
    std::transform(sums.begin(), sums.end(), reinterpret_cast<const T*>(part.data()), sums.begin(),
                   std::plus());
  }
  for (const Contribution& one : all) std::memcpy(one.sums.use(), sums.data(), sums.size() * sizeof(T));
}

/// Whichever stream gets there first waits for the others to reach it too, and then sums for all.
void launch(std::vector<Contribution> all) {
  std::set<ncclComm_t> members;
  for (Contribution& one : all) {
    require(
        one.member->clique == all[0].member->clique && one.count == all[0].count && one.type == all[0].type,
        CUDA_ERROR_INVALID_VALUE, "the ranks of a collective give the same count and type");
    members.insert(one.member);
    one.position = one.stream->done + one.stream->pending.size();
  }
  require(std::ssize(members) == (all[0].member->folder.empty() ? all[0].member->ranks : 1) &&
              members.size() == all.size(),
          CUDA_ERROR_INVALID_VALUE,
          "one thread that drives several ranks calls for each, once, in one group");
  const auto is_done = std::make_shared<bool>(false);
  for (const Contribution& own : all) {
    own.stream->pending.emplace_back([all, is_done, stream = own.stream] {
      if (std::exchange(*is_done, true)) return;
      for (const Contribution& other : all) {
        if (other.stream != stream) run_until(other.stream, other.position);
      }
      note_run("sum");
      switch (all[0].type) {
        case ncclInt32: return sum<std::uint32_t>(all);
        case ncclInt64: return sum<std::uint64_t>(all);
        case ncclFloat32: return sum<float>(all);
        default: return sum<double>(all);
      }
    });
  }
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclSuccess ? "no error" : "invalid usage";
}

ncclResult_t ncclCommInitAll(ncclComm_t* members, int count, const int* devices) {
  return result_of("ncclCommInitAll", [&] {
    require(std::ssize(std::set(devices, devices + count)) == count, CUDA_ERROR_INVALID_VALUE,
            "each rank has a card of its own");
    for (int i = 0; i < count; ++i) {
      members[i] = create(ncclComm{&machine().cards.at(devices[i]), i, count});
      members[i]->clique = members[0];
      // The runtime's cudaSetDevice replaces the current context.
      if (context_stack().empty()) context_stack().emplace_back();
      context_stack().back() = members[i]->context;
    }
  });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return result_of("ncclGetUniqueId", [&] {
    *id = {};
    (std::filesystem::temp_directory_path() / "ring-XXXXXX")
        .string()
        .copy(id->internal, sizeof(id->internal) - 1);
    require(mkdtemp(id->internal) != nullptr, CUDA_ERROR_INVALID_VALUE, "the stand-in needs a short TMPDIR");
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* member, int ranks, ncclUniqueId id, int rank) {
  std::vector<std::string> cards;
  const ncclResult_t result = result_of("ncclCommInitRank", [&] {
    *member = create(ncclComm{current_context(), rank, ranks, nullptr, id.internal});
    cards = all_gather(**member, std::to_string(current_context()->ordinal));
  });
  // No breach: a caller cannot know it before.
  return std::ssize(std::set(cards.begin(), cards.end())) == ranks ? result : ncclInvalidUsage;
}

ncclResult_t ncclCommDestroy(ncclComm_t member) {
  return result_of("ncclCommDestroy", [&] { retire(member); });
}

ncclResult_t ncclGroupStart() {
  return result_of("ncclGroupStart", [] { ++group_depth; });
}

ncclResult_t ncclGroupEnd() {
  --group_depth;
  std::vector<Contribution> all = group_depth == 0 ? std::exchange(grouped, {}) : std::vector<Contribution>{};
  return result_of("ncclGroupEnd", [&] {
    require(group_depth >= 0, CUDA_ERROR_INVALID_VALUE, "a group ends after it starts");
    if (!all.empty()) launch(std::move(all));
    note_run("queued sum");
  });
}

ncclResult_t ncclAllReduce(const void* values, void* sums, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t member, cudaStream_t stream) {
  return result_of("ncclAllReduce", [&] {
    const bool is_wide = type == ncclInt64 || type == ncclFloat64;
    require(op == ncclSum && (is_wide || type == ncclInt32 || type == ncclFloat32) && !live(stream).capture,
            CUDA_ERROR_NOT_SUPPORTED, "the stand-in only sums words of 32 and 64 bits, uncaptured");
    require(live(member).context == stream->context, CUDA_ERROR_INVALID_HANDLE,
            "a rank's stream is of its own card");
    const auto range = [&](const void* data) {
      return Range(member->context, reinterpret_cast<std::uintptr_t>(data), count * (is_wide ? 8 : 4));
    };
    grouped.push_back({member, range(values), range(sums), count, type, stream});
    if (group_depth == 0) launch(std::exchange(grouped, {}));
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
