// The driver's entry points for the device, its primary context, streams, events and graphs.
#include "driver.h"

#include <cstdio>
#include <utility>

using namespace simulator;

namespace {

struct Refusal {
  Result result;
};

/// The top of the calling thread's stack of contexts is current. The only context is the Driver itself.
struct ContextStack {
  std::array<void*, 64> entries{};
  size_t top = 0;
};
thread_local ContextStack contexts;

Result on_device(int device, const std::function<void(Driver&)>& body) {
  return call(Needs::initialization, [&](Driver& d) {
    require(device == 0, invalid_device);
    body(d);
  });
}

}  // namespace

namespace simulator {

// Never destroyed, since a program's own destructors may still call the driver.
Driver& driver() {
  static Driver& driver = *new Driver;
  return driver;
}

void require(bool condition, Result result) {
  if (!condition) throw Refusal{result};
}

Result call(Needs needs, const std::function<void(Driver&)>& body) try {
  Driver& d = driver();
  const std::lock_guard lock(d.mutex);
  require(d.initialized, not_initialized);
  require(needs != Needs::context || (contexts.entries[contexts.top] && d.context_references > 0), invalid_context);
  body(d);
  return success;
} catch (const Refusal& refusal) {
  return refusal.result;
}

Stream& Driver::stream(Stream* handle) {
  return reinterpret_cast<uintptr_t>(handle) <= 2 ? default_stream : streams.check(handle);
}

void Driver::enqueue(Stream* handle, std::function<void()> work) {
  if (Graph* graph = stream(handle).capture.get()) return graph->push_back(std::move(work));
  work();
}

void Driver::synchronize(Stream* handle) {
  require(!stream(handle).capture, capture_unsupported);
  const Result result = std::exchange(fault, success);
  require(result == success, result);
}

}  // namespace simulator

DRIVER_API cuInit(unsigned flags) {
  const std::lock_guard lock(driver().mutex);
  driver().initialized |= flags == 0;
  return flags == 0 ? success : invalid_value;
}

DRIVER_API cuDriverGetVersion(int* version) {
  *version = 13000;
  return success;
}

DRIVER_API cuGetErrorName(Result error, const char** name) {
  static const auto& names =
      *new std::map<Result, const char*>{{success, "CUDA_SUCCESS"},
                                         {invalid_value, "CUDA_ERROR_INVALID_VALUE"},
                                         {out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY"},
                                         {not_initialized, "CUDA_ERROR_NOT_INITIALIZED"},
                                         {invalid_device, "CUDA_ERROR_INVALID_DEVICE"},
                                         {invalid_context, "CUDA_ERROR_INVALID_CONTEXT"},
                                         {invalid_ptx, "CUDA_ERROR_INVALID_PTX"},
                                         {invalid_handle, "CUDA_ERROR_INVALID_HANDLE"},
                                         {illegal_state, "CUDA_ERROR_ILLEGAL_STATE"},
                                         {not_found, "CUDA_ERROR_NOT_FOUND"},
                                         {launch_failed, "CUDA_ERROR_LAUNCH_FAILED"},
                                         {capture_unsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"}};
  *name = names.contains(error) ? names.at(error) : nullptr;
  return *name ? success : invalid_value;
}

DRIVER_API cuGetErrorString(Result error, const char** text) { return cuGetErrorName(error, text); }

DRIVER_API cuDeviceGetCount(int* count) {
  return on_device(0, [&](Driver&) { *count = 1; });
}
DRIVER_API cuDeviceGet(int* device, int ordinal) {
  return on_device(ordinal, [&](Driver&) { *device = ordinal; });
}

DRIVER_API cuDeviceGetName(char* name, int size, int device) {
  return on_device(device, [&](Driver&) { std::snprintf(name, size, "Simulated Hopper"); });
}

DRIVER_API cuDeviceGetAttribute(int* value, int attribute, int device) {
  static const auto& attributes = *new std::map<int, uint32_t>{
      {1, limit::threads},        // MAX_THREADS_PER_BLOCK
      {5, limit::grid_x},         // MAX_GRID_DIM_X
      {6, limit::grid_yz},        // MAX_GRID_DIM_Y
      {7, limit::grid_yz},        // MAX_GRID_DIM_Z
      {8, 48 * 1024},             // MAX_SHARED_MEMORY_PER_BLOCK
      {10, warp_size},            // WARP_SIZE
      {16, 3},                    // MULTIPROCESSOR_COUNT
      {75, 9},                    // COMPUTE_CAPABILITY_MAJOR
      {76, 0},                    // COMPUTE_CAPABILITY_MINOR
      {97, limit::shared_bytes},  // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
      {115, 1},                   // MEMORY_POOLS_SUPPORTED
  };
  return on_device(device, [&](Driver&) {
    require(attributes.contains(attribute));
    *value = int(attributes.at(attribute));
  });
}

DRIVER_API cuDevicePrimaryCtxRetain(void** context, int device) {
  return on_device(device, [&](Driver& d) {
    ++d.context_references;
    *context = &d;
  });
}

DRIVER_API cuDevicePrimaryCtxRelease_v2(int device) {
  return on_device(device, [](Driver& d) {
    require(d.context_references > 0, invalid_context);
    --d.context_references;
  });
}

DRIVER_API cuCtxGetCurrent(void** context) {
  return call(Needs::initialization, [&](Driver&) { *context = contexts.entries[contexts.top]; });
}

DRIVER_API cuCtxSetCurrent(void* context) {
  return call(Needs::initialization, [&](Driver& d) {
    require(!context || context == &d, invalid_context);
    contexts.entries[contexts.top] = context;
  });
}

DRIVER_API cuCtxPushCurrent_v2(void* context) {
  return call(Needs::initialization, [&](Driver& d) {
    require(context == &d && contexts.top + 1 < contexts.entries.size(), invalid_context);
    contexts.entries[++contexts.top] = context;
  });
}

DRIVER_API cuCtxPopCurrent_v2(void** context) {
  return call([&](Driver& d) {
    if (context) *context = &d;
    contexts.entries[contexts.top] = nullptr;
    contexts.top -= contexts.top > 0;
  });
}

DRIVER_API cuCtxSynchronize() {
  return call([](Driver& d) {
    for (const auto& entry : d.streams) require(!entry.second->capture, capture_unsupported);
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
  return call([&](Driver& d) { d.streams.remove(stream); });
}
DRIVER_API cuStreamSynchronize(Stream* stream) {
  return call([&](Driver& d) { d.synchronize(stream); });
}

DRIVER_API cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  return call([&](Driver& d) {
    d.stream(stream);
    d.events.check(event);
  });
}

DRIVER_API cuEventCreate(Event** event, unsigned) {
  return call([&](Driver& d) { *event = d.events.add(std::make_unique<Event>()); });
}
DRIVER_API cuEventDestroy_v2(Event* event) {
  return call([&](Driver& d) { d.events.remove(event); });
}
DRIVER_API cuEventQuery(Event* event) {
  return call([&](Driver& d) { d.events.check(event); });
}

DRIVER_API cuEventRecord(Event* event, Stream* stream) {
  return call([&](Driver& d) {
    d.stream(stream);
    d.events.check(event);
  });
}

DRIVER_API cuEventSynchronize(Event* event) {
  return call([&](Driver& d) {
    d.events.check(event);
    d.synchronize(nullptr);
  });
}

DRIVER_API cuStreamIsCapturing(Stream* stream, int* status) {
  return call([&](Driver& d) { *status = d.stream(stream).capture != nullptr; });
}

DRIVER_API cuStreamBeginCapture_v2(Stream* stream, int) {
  return call([&](Driver& d) {
    require(&d.stream(stream) != &d.default_stream, capture_unsupported);
    require(!stream->capture, illegal_state);
    stream->capture = std::make_unique<Graph>();
  });
}

DRIVER_API cuStreamEndCapture(Stream* stream, Graph** graph) {
  return call([&](Driver& d) {
    require(d.stream(stream).capture != nullptr, illegal_state);
    *graph = d.graphs.add(std::move(stream->capture));
  });
}

DRIVER_API cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  return call([&](Driver& d) { *executable = d.graphs.add(std::make_unique<Graph>(d.graphs.check(graph))); });
}

DRIVER_API cuGraphLaunch(Graph* executable, Stream* stream) {
  return call([&](Driver& d) {
    for (const auto& work : d.graphs.check(executable)) d.enqueue(stream, work);
  });
}

DRIVER_API cuGraphDestroy(Graph* graph) {
  return call([&](Driver& d) { d.graphs.remove(graph); });
}
DRIVER_API cuGraphExecDestroy(Graph* executable) { return cuGraphDestroy(executable); }
