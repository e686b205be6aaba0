#include "stoker/matmul_batches.h"

#include <algorithm>
#include <future>

#include "array/embedder.h"
#include "backends/registry.h"
#include "graph/text.h"
#include "runtime/profile.h"
#include "stoker/settings.h"
#include "tiles/worker.h"

namespace stoker {
namespace {

const runtime::Site kDevices{runtime::Activity::Await, "the devices"};

constexpr std::chrono::milliseconds kProgressPeriod{50};

tiles::Extents checked_extents(const Shape& a, const Shape& b, const HostView& out) {
  if (a.size() != 3 || b.size() != 3 || a[0] != b[0] || a[2] != b[1]) {
    throw ValueError(text("matmul_batches: stacks of (pairs, rows, columns) ", a, " and ", b,
                          " do not pair up. They need as many matrices, and those of a as many columns as "
                          "those of b have rows."));
  }
  if (const Shape expected{a[0], a[1], b[2]}; out.spec.shape != expected)
    throw ValueError(text("matmul_batches: the products are (pairs, rows, columns) ", expected,
                          ", but out is ", out.spec.shape));
  if (out.byte_swapped)
    throw ValueError("matmul_batches: out has another machine's byte order. Give it a native dtype.");
  return {a[0], a[1], b[2], a[2]};
}

std::vector<runtime::Backend*> distinct_devices(const std::vector<std::string>& names) {
  std::vector<runtime::Backend*> devices;
  for (const std::string& name : names) {
    if (std::ranges::count(devices, devices.emplace_back(&runtime::backend_named(name))) > 1)
      throw ValueError(
          text("matmul_batches: ", devices.back()->info().name, " is named twice. Name each device once."));
  }
  return devices.empty() ? std::vector{&runtime::current_backend()} : devices;
}

}  // namespace

std::vector<std::int64_t> matmul_batches(const HostView& a, const HostView& b, const HostView& out,
                                         const BatchOptions& options) {
  const tiles::Extents whole = checked_extents(a.spec.shape, b.spec.shape, out);
  const std::vector<runtime::Backend*> devices = distinct_devices(options.devices);
  std::vector<std::int64_t> taken(devices.size());
  if (out.spec.size() == 0) return taken;
  const DType dtype = compute_dtype(promote_types(promote_types(a.spec.dtype, b.spec.dtype), out.spec.dtype));
  const tiles::Stacks stacks{{a, dtype}, {b, dtype}, {out, dtype}};
  const bool is_interleaved =
      stacks.a.interleaves_pairs() || stacks.b.interleaves_pairs() || stacks.out.interleaves_pairs();
  const tiles::Tiling tiling = tiles::choose_tiling(dtype, whole, is_interleaved, devices);
  const int threads = *settings().threads;

  // Each device starts on a tile of its own, however long its kernels take to compile.
  std::atomic<std::int64_t> next_tile{std::ssize(devices)};
  std::atomic<std::int64_t> steps_done{0};
  std::atomic<bool> is_stopped{false};
  const auto work = [&](std::int64_t number) {
    runtime::name_this_thread("tiles for " + devices[number]->info().name);
    try {
      tiles::Worker worker(tiling, stacks, *devices[number], threads);
      for (std::int64_t tile = number; tile < tiling.tiles() && !is_stopped;
           tile = next_tile++, ++taken[number]) {
        for (std::int64_t step = 0; step < tiling.steps_in_a_tile() && !is_stopped; ++step, ++steps_done)
          worker.queue(tile, step);
      }
      worker.deliver();
    } catch (...) {
      is_stopped = true;
      throw;
    }
  };

  const detail::LongWork waiting;
  const runtime::Span span(kDevices);
  std::vector<std::future<void>> workers;  // whose destructors wait
  try {
    for (std::int64_t i = 0; i < std::min(std::ssize(devices), tiling.tiles()); ++i)
      workers.push_back(std::async(std::launch::async, work, i));
    for (std::future<void>& worker : workers) {
      while (worker.wait_for(kProgressPeriod) != std::future_status::ready) {
        if (options.on_progress)
          options.on_progress(static_cast<double>(steps_done) /
                              static_cast<double>(tiling.tiles() * tiling.steps_in_a_tile()));
      }
      worker.get();
    }
  } catch (...) {
    is_stopped = true;
    throw;
  }
  return taken;
}

}  // namespace stoker
