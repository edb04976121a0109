// What the entry points of the simulated CUDA driver share. Types and codes have the values of cuda.h.
//
// Work runs when it is enqueued, unless its stream is being captured. A kernel's violation is printed at once and is
// the result of the next synchronization. Unlike a real fault it is then forgotten, so one failing test fails alone.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>

#include "machine.h"

#define DRIVER_API extern "C" __attribute__((visibility("default"))) simulator::Result

namespace simulator {

enum Result {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialized = 3,
  invalid_device = 101,
  invalid_context = 201,
  no_binary_for_gpu = 209,
  invalid_ptx = 218,
  invalid_handle = 400,
  illegal_state = 401,
  not_found = 500,
  launch_failed = 719,
  capture_unsupported = 900,
  capture_isolation = 905,
  captured_event = 907,
};

namespace limit {
constexpr uint32_t threads = 1024, grid_x = (1U << 31) - 1, grid_yz = 65535, block_z = 64;
constexpr uint32_t shared_bytes = 227 * 1024, parameter_bytes = 32764;
constexpr uint64_t memory_bytes = 16ULL << 30;
}  // namespace limit

/// Makes the entry point in progress return `result` unless `condition` holds.
void require(bool condition, Result result = invalid_value);

/// A user object, whose destructor runs when the last graph that holds it is gone.
using UserObject = std::shared_ptr<void>;

struct Graph {
  std::vector<std::function<void()>> work;
  std::vector<UserObject> objects;
};

struct Stream {
  Graph* capture = nullptr;
  uint64_t capture_id = 0;
};

struct Event {
  bool is_timed;
  Stream recorded_in;
  std::chrono::steady_clock::time_point time;
};

/// The objects of one kind that have been made and not destroyed. Their addresses are the handles.
template <class Object>
class Handles {
 public:
  Object* add(std::unique_ptr<Object> object) {
    Object* handle = object.get();
    objects_[handle] = std::move(object);
    return handle;
  }

  Object& check(Object* handle) const {
    require(objects_.contains(handle), invalid_handle);
    return *handle;
  }

  void remove(Object* handle) { objects_.erase(&check(handle)); }
  auto begin() const { return objects_.begin(); }
  auto end() const { return objects_.end(); }

 private:
  std::map<Object*, std::unique_ptr<Object>> objects_;
};

struct Driver {
  /// Null, and the handles 1 and 2, name default streams.
  Stream& stream(Stream* handle);
  void enqueue(Stream* handle, std::function<void()> work);
  void synchronize(Stream* handle);

  /// Refuses a call that a capture in progress forbids, unless the thread's capture mode is relaxed.
  void require_no_capture() const;

  std::mutex mutex;
  bool initialized = false;
  Result fault = success;
  uint64_t captures = 0;
  Allocations allocations;
  std::function<void()> late_upload;  ///< One from pinned memory, which reads its source only at the next call.
  Stream default_stream;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Graph> graphs;
  Handles<UserObject> user_objects;
  Handles<Module> modules;
};

/// Runs the body of an entry point on the current context's device, under its lock.
Result call(const std::function<void(Driver&)>& body);

/// The same on whichever device has the handle that `body` checks, for the calls that need no context.
Result call_on_owner(const std::function<void(Driver&)>& body);

}  // namespace simulator
