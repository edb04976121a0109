// The driver's entry points for streams, events and graphs.
#include <utility>

#include "driver.h"

using namespace simulator;

namespace {

enum CaptureMode { global, thread_only, relaxed };
thread_local CaptureMode capture_mode = global;

bool is_capturing(const Driver& d) {
  return std::any_of(d.streams.begin(), d.streams.end(), [](const auto& entry) { return entry.second->capture; });
}

const Event& outside_graphs(const Driver& d, Event* event) {
  require(!d.events.check(event).recorded_in.capture, captured_event);
  return *event;
}

}  // namespace

namespace simulator {

Stream& Driver::stream(Stream* handle) {
  return reinterpret_cast<uintptr_t>(handle) <= 2 ? default_stream : streams.check(handle);
}

void Driver::enqueue(Stream* handle, std::function<void()> work) {
  if (Graph* graph = stream(handle).capture) return graph->work.push_back(std::move(work));
  work();
}

void Driver::synchronize(Stream* handle) {
  require(!stream(handle).capture, capture_unsupported);
  const Result result = std::exchange(fault, success);
  require(result == success, result);
}

void Driver::require_no_capture() const {
  require(capture_mode == relaxed || !is_capturing(*this), capture_unsupported);
}

}  // namespace simulator

DRIVER_API cuCtxSynchronize() {
  return call([](Driver& d) {
    require(!is_capturing(d), capture_unsupported);
    d.synchronize(nullptr);
  });
}

DRIVER_API cuStreamCreate(Stream** stream, unsigned flags) {
  return call([&](Driver& d) {
    require(flags <= 1);
    *stream = d.streams.add(std::make_unique<Stream>());
  });
}

DRIVER_API cuStreamDestroy_v2(Stream* stream) {
  return call_on_owner([&](Driver& d) { d.streams.remove(stream); });
}
DRIVER_API cuStreamSynchronize(Stream* stream) {
  return (reinterpret_cast<uintptr_t>(stream) <= 2 ? call : call_on_owner)([&](Driver& d) { d.synchronize(stream); });
}

// Waiting for a captured event draws the stream into that capture. A capture cannot wait for any other event.
DRIVER_API cuStreamWaitEvent(Stream* handle, Event* event, unsigned flags) {
  return call([&](Driver& d) {
    Stream& stream = d.stream(handle);
    const Stream& source = d.events.check(event).recorded_in;
    require(flags == 0);
    require(!stream.capture || stream.capture_id == source.capture_id, capture_isolation);
    require(!source.capture || &stream != &d.default_stream, capture_unsupported);
    stream = source;
  });
}

DRIVER_API cuEventCreate(Event** event, unsigned flags) {
  constexpr unsigned without_timing = 2;
  return call([&](Driver& d) { *event = d.events.add(std::make_unique<Event>(Event{!(flags & without_timing)})); });
}

DRIVER_API cuEventDestroy_v2(Event* event) {
  return call_on_owner([&](Driver& d) { d.events.remove(event); });
}

DRIVER_API cuEventRecord(Event* event, Stream* stream) {
  return call([&](Driver& d) {
    d.events.check(event).recorded_in = d.stream(stream);
    event->time = std::chrono::steady_clock::now();
  });
}

DRIVER_API cuEventQuery(Event* event) {
  return call([&](Driver& d) {
    d.require_no_capture();
    outside_graphs(d, event);
  });
}

DRIVER_API cuEventSynchronize(Event* event) {
  const Result result = cuEventQuery(event);
  return result == success ? cuStreamSynchronize(nullptr) : result;
}

DRIVER_API cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return call([&](Driver& d) {
    require(outside_graphs(d, start).is_timed && outside_graphs(d, end).is_timed, invalid_handle);
    *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  });
}

DRIVER_API cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return success;
}

DRIVER_API cuStreamGetCaptureInfo_v2(Stream* handle, int* status, uint64_t* id, Graph** graph, void** nodes,
                                     size_t* count) {
  return call([&](Driver& d) {
    const Stream& stream = d.stream(handle);
    require(status && !nodes && !count);
    *status = stream.capture != nullptr;
    if (id && stream.capture) *id = stream.capture_id;
    if (graph && stream.capture) *graph = stream.capture;
  });
}

DRIVER_API cuStreamIsCapturing(Stream* stream, int* status) {
  return cuStreamGetCaptureInfo_v2(stream, status, nullptr, nullptr, nullptr, nullptr);
}

DRIVER_API cuStreamBeginCapture_v2(Stream* stream, CaptureMode) {
  return call([&](Driver& d) {
    require(&d.stream(stream) != &d.default_stream, capture_unsupported);
    require(!stream->capture, illegal_state);
    *stream = {d.graphs.add(std::make_unique<Graph>()), ++d.captures};
  });
}

DRIVER_API cuStreamEndCapture(Stream* stream, Graph** graph) {
  return call([&](Driver& d) {
    *graph = d.stream(stream).capture;
    require(*graph != nullptr, illegal_state);
    for (const auto& [member, owner] : d.streams)
      if (member->capture == *graph) *member = {};
  });
}

DRIVER_API cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, uint64_t) {
  return call([&](Driver& d) { *executable = d.graphs.add(std::make_unique<Graph>(d.graphs.check(graph))); });
}

DRIVER_API cuGraphLaunch(Graph* executable, Stream* stream) {
  return call([&](Driver& d) {
    for (const auto& work : d.graphs.check(executable).work) d.enqueue(stream, work);
  });
}

DRIVER_API cuGraphDestroy(Graph* graph) {
  std::vector<UserObject> released_outside_the_lock;
  return call([&](Driver& d) {
    released_outside_the_lock = d.graphs.check(graph).objects;
    d.graphs.remove(graph);
  });
}

DRIVER_API cuGraphExecDestroy(Graph* executable) { return cuGraphDestroy(executable); }

// A user object has one reference here, which can only be moved to a graph.
DRIVER_API cuUserObjectCreate(UserObject** object, void* pointer, void (*destroy)(void*), unsigned references,
                              unsigned flags) {
  return call([&](Driver& d) {
    require(references == 1 && flags == 1);
    *object = d.user_objects.add(std::make_unique<UserObject>(pointer, destroy));
  });
}

DRIVER_API cuGraphRetainUserObject(Graph* graph, UserObject* object, unsigned references, unsigned flags) {
  return call([&](Driver& d) {
    require(references == 1 && flags == 1);
    d.graphs.check(graph).objects.push_back(d.user_objects.check(object));
    d.user_objects.remove(object);
  });
}
