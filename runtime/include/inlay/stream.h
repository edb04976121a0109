// Queues of work on a device, and points in them.
#pragma once

#include <inlay/device.h>

#include <memory>

namespace inlay {

namespace runtime {
class Marker;
class Queue;
}  // namespace runtime

/// A point in a stream: it happens when all that was put in the stream before it is done.
///
///     Event start = stream.record();
///     kernel({.grid = {n}, .stream = stream}, x);
///     double seconds = stream.record().seconds_since(start);
class Event {
 public:
  bool done() const;
  void synchronize() const;

  /// The device's time between two events of one device. Waits for both.
  double seconds_since(const Event& start) const;

 private:
  friend class Stream;
  explicit Event(runtime::Queue& queue);

  std::shared_ptr<runtime::Marker> marker_;
  Device device_;
  uint64_t queue_id_;
};

/// A shared handle to a queue, whose work runs in order. Different streams run side by side, except that what made a
/// tensor comes before its first use on another stream.
///
///     Stream stream = Stream::create(device);
///     kernel({.grid = {n}, .stream = stream}, x);
///     stream.synchronize();
class Stream {
 public:
  /// The default stream of whichever device it is used with, or else of `Device::best()`. On CUDA that is the legacy
  /// default stream.
  Stream() = default;

  static Stream default_of(Device device);

  /// A new stream. Dropping its last handle waits for its work.
  static Stream create(Device device = Device::best());

  /// Wraps someone else's stream, such as a `cudaStream_t`, which has to exist only during the calls that use it.
  /// `cudaStreamPerThread` stands for the stream of whichever thread makes such a call.
  static Stream borrow(void* native, Device device = Device::best());

  Device device() const;

  /// This stream, or for `Stream{}` the default stream of `device`. Throws if the stream belongs to another device.
  Stream on(Device device) const;

  /// The driver's handle, such as a `cudaStream_t`.
  void* native() const;

  /// Waits for the work in this stream. Prints what its kernels printed, and throws if a `check` in one has failed.
  void synchronize() const;

  /// Marks the current end of the stream.
  Event record() const;

  /// Makes later work in this stream wait for `event`. The host waits only if the event is another device's.
  void wait(const Event& event) const;

  /// Whether work is being captured into a CUDA graph instead of run.
  bool capturing() const;

  /// The queue that this stands for on `device`. Throws if it is another device's.
  runtime::Queue& queue(Device device) const;

  explicit Stream(std::shared_ptr<runtime::Queue> queue) : queue_(std::move(queue)) {}

 private:
  std::shared_ptr<runtime::Queue> queue_;
};

}  // namespace inlay
