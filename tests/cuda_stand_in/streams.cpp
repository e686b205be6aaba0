// Streams, events, capture and graphs.
#include "machine.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

namespace {

void rethrow_fault(CUcontext context) {
  if (context->fault != CUDA_SUCCESS) throw Failure{context->fault};
}

void forbid_on_capturing_stream(CUstream_st& stream, CUresult result, const char* rule) {
  stream.is_capture_invalid |= static_cast<bool>(stream.capture);
  require(!stream.capture, result, rule);
}

}  // namespace

void stand_in::forbid_during_capture() {
  for (CUstream stream : machine().capturing) {
    const bool is_own = stream->capturing_thread == std::this_thread::get_id();
    if (stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
        (is_own && stream->capture_mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)) {
      forbid_on_capturing_stream(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                 "no unsafe call during a capture");
    }
  }
}

CUstream_st& stand_in::own_stream(CUstream stream) {
  require(stream != nullptr, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream is for other libraries");
  require(live(stream).context == current_context(), CUDA_ERROR_INVALID_HANDLE,
          "a stream must be of the current context");
  return *stream;
}

void stand_in::enqueue(CUstream stream, std::function<void()> work) {
  if (own_stream(stream).is_capture_invalid) throw Failure{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
  if (stream->capture) {
    stream->capture->work.push_back(std::move(work));
  } else {
    stream->pending.push_back(std::move(work));
  }
}

void stand_in::run_until(CUstream stream, std::uint64_t position) {
  while (stream->done < position) {
    const std::function<void()> work = std::move(stream->pending.front());
    stream->pending.pop_front();
    try {
      if (stream->context->fault == CUDA_SUCCESS) work();
    } catch (const Failure& failure) {
      stream->context->fault = failure.result;
    }
    ++stream->done;
  }
}

void stand_in::finish(CUstream stream) { run_until(stream, stream->done + stream->pending.size()); }

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call("cuStreamCreate", [&] {
    require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "a stream's flags must be valid");
    *stream = machine().streams.emplace_back(create(CUstream_st{current_context()}));
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call("cuStreamDestroy", [&] {
    forbid_on_capturing_stream(live(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                               "a capture ends before its stream");
    finish(stream);
    retire(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call("cuStreamSynchronize", [&] {
    forbid_on_capturing_stream(own_stream(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                               "no waiting for a stream that is capturing");
    forbid_during_capture();
    finish(stream);
    rethrow_fault(stream->context);
  });
}

CUresult cuCtxSynchronize() {
  return call("cuCtxSynchronize", [&] {
    forbid_during_capture();
    for (CUstream stream : machine().capturing) {
      if (stream->context == current_context())
        forbid_on_capturing_stream(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                   "no thread waits for a context in which a stream is capturing");
    }
    for (CUstream stream : std::vector(machine().streams)) {
      if (machine().handles.contains(stream) && stream->context == current_context()) finish(stream);
    }
    rethrow_fault(current_context());
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call("cuEventCreate", [&] {
    *event = create(CUevent_st{current_context(), (flags & CU_EVENT_DISABLE_TIMING) == 0});
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call("cuEventDestroy", [&] { retire(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call("cuEventRecord", [&] {
    require(live(event).context == own_stream(stream).context, CUDA_ERROR_INVALID_HANDLE,
            "an event is recorded in its own context");
    forbid_on_capturing_stream(*stream, CUDA_ERROR_NOT_SUPPORTED, "the stand-in captures one stream only");
    const auto clock = std::make_shared<std::int64_t>();
    if (event->is_timed) enqueue(stream, [clock] { *clock = machine().counts["kernels run"]; });
    *event = {event->context, event->is_timed, stream, stream->done + stream->pending.size(), clock};
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call("cuEventSynchronize", [&] {
    forbid_during_capture();
    if (live(event).stream != nullptr) run_until(event->stream, event->position);
    rethrow_fault(event->context);
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return call("cuStreamQuery", [&] {
    forbid_on_capturing_stream(own_stream(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                               "no asking about a stream that is capturing");
    if (!stream->pending.empty()) throw Failure{CUDA_ERROR_NOT_READY};
  });
}

CUresult cuEventQuery(CUevent event) {
  return call("cuEventQuery", [&] {
    rethrow_fault(live(event).context);
    if (event->stream != nullptr && event->stream->done < event->position)
      throw Failure{CUDA_ERROR_NOT_READY};
  });
}

// The symbol that CUDA 12's drivers have too. A kernel takes a millisecond.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call("cuEventElapsedTime", [&] {
    for (CUevent event : {start, end}) {
      require(live(event).is_timed && event->stream != nullptr && event->context == end->context,
              CUDA_ERROR_INVALID_HANDLE, "events are timed, recorded, and of one context");
      require(event->stream->done >= event->position, CUDA_ERROR_NOT_READY,
              "events are done before they are timed");
    }
    *milliseconds = static_cast<float>(*end->kernels_before - *start->kernels_before);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return call("cuStreamWaitEvent", [&] {
    forbid_on_capturing_stream(own_stream(stream), CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                               "a capture cannot wait for uncaptured work");
    enqueue(stream, [recorded = live(event)] {
      if (recorded.stream != nullptr) run_until(recorded.stream, recorded.position);
    });
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return call("cuStreamBeginCapture", [&] {
    require(!own_stream(stream).capture, CUDA_ERROR_ILLEGAL_STATE, "captures do not nest");
    stream->capture = std::make_unique<CUgraph_st>(CUgraph_st{stream->context});
    stream->capture_mode = mode;
    stream->capturing_thread = std::this_thread::get_id();
    machine().capturing.insert(stream);
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call("cuStreamEndCapture", [&] {
    *graph = nullptr;
    require(static_cast<bool>(own_stream(stream).capture), CUDA_ERROR_ILLEGAL_STATE,
            "only a capture can be ended");
    require(stream->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                stream->capturing_thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "a capture ends on its own thread");
    const std::unique_ptr<CUgraph_st> captured = std::move(stream->capture);
    machine().capturing.erase(stream);
    if (std::exchange(stream->is_capture_invalid, false))
      throw Failure{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    *graph = create(std::move(*captured));
  });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  return call("cuGraphInstantiate", [&] {
    require(live(graph).context == current_context(), CUDA_ERROR_INVALID_VALUE,
            "a graph must be of the current context");
    *executable = create(CUgraphExec_st{*graph});
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call("cuGraphDestroy", [&] { retire(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call("cuGraphExecDestroy", [&] { retire(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call("cuGraphLaunch", [&] {
    require(live(executable).context == own_stream(stream).context, CUDA_ERROR_INVALID_VALUE,
            "a graph runs in its own context");
    for (const auto& work : executable->work) enqueue(stream, work);
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
