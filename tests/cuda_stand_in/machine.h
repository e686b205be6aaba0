// The state of the stand-in driver.
#pragma once

#include <cuda.h>

#include <bit>
#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

// The types that cuda.h leaves incomplete.
// NOLINTBEGIN(readability-identifier-naming)
struct CUctx_st {
  int capability;
  int ordinal;
  bool is_retained = false;
  std::size_t bytes_used = 0;
  CUresult fault = CUDA_SUCCESS;
  std::set<CUctx_st*> peers;
};

struct CUgraph_st {
  CUcontext context;
  std::vector<std::function<void()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  CUcontext context;
  std::deque<std::function<void()>> pending;
  std::uint64_t done = 0;
  std::unique_ptr<CUgraph_st> capture;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id capturing_thread;
  bool is_capture_invalid = false;
};

struct CUevent_st {
  CUcontext context;
  bool is_timed;
  CUstream stream = nullptr;
  std::uint64_t position = 0;
  std::shared_ptr<std::int64_t> kernels_before;  // the stand-in's clock, read when the stream gets there
};
// NOLINTEND(readability-identifier-naming)

namespace stand_in {

/// Ends a call with an error.
struct Failure {
  CUresult result;
};

[[noreturn]] void breach(CUresult result, const std::string& rule);

inline void require(bool holds, CUresult result, const char* rule) {
  if (!holds) breach(result, rule);
}

struct Allocation {
  CUcontext context;  // null for pinned host memory
  std::size_t bytes;
  std::uint64_t serial;
};

struct Machine {
  std::recursive_mutex mutex;
  bool is_initialised = false;
  std::deque<CUctx_st> cards;
  std::map<std::uintptr_t, Allocation> allocations;
  std::set<const void*> handles;  // the live streams, events, modules and graphs
  std::set<CUstream> capturing;
  std::vector<CUstream> streams;  // all that were ever made
  std::map<std::string, std::int64_t> counts;
  std::string history;
  std::map<std::string, std::pair<CUresult, std::int64_t>> planned_failures;
};

Machine& machine();
std::string setting(const char* name, const char* otherwise);
std::vector<CUcontext>& context_stack();

/// Counts a use of `name`, and throws if a failure is planned for it.
void count(const std::string& name);

/// Adds to the record of what has run, in order.
void note_run(const std::string& what);

/// The body of an exported function.
CUresult call(const char* name, const std::function<void()>& body, bool needs_init = true);

CUcontext current_context();

template <class T>
T* create(T object) {
  T* made = new T(std::move(object));
  machine().handles.insert(made);
  return made;
}

template <class T>
T& live(T* handle) {
  require(machine().handles.contains(handle), CUDA_ERROR_INVALID_HANDLE, "a handle must be live");
  return *handle;
}

/// Handles are never deleted, so that a stale one cannot be mistaken for a new one.
void retire(const void* handle);

/// For calls that a capture forbids: "potentially unsafe" ones, in the header's words.
void forbid_during_capture();

CUstream_st& own_stream(CUstream stream);
void enqueue(CUstream stream, std::function<void()> work);
void run_until(CUstream stream, std::uint64_t position);
void finish(CUstream stream);

/// A range of device memory, or of pinned memory for a null context, checked now and at each use.
class Range {
 public:
  Range(CUcontext context, std::uintptr_t address, std::size_t bytes);
  void* use() const;

 private:
  std::uintptr_t address_;
  std::uintptr_t base_;
  std::uint64_t serial_;
};

/// A float32 with 10 bits of its mantissa.
inline float to_tf32(float x) {
  return std::isnan(x) ? x : std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + 0x1000) & ~0x1FFFU);
}

/// Runs `thread(index)` for each thread of a block.
void run_block(unsigned threads, const std::function<void(unsigned)>& thread);
void block_barrier();

}  // namespace stand_in
