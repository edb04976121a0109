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
  Event(std::shared_ptr<runtime::Marker> marker, Device device) : marker_(std::move(marker)), device_(device) {}

  std::shared_ptr<runtime::Marker> marker_;
  Device device_;
};

/// A shared handle to a queue, whose work runs in order. Different streams run side by side, except that what made a
/// tensor comes before its first use on another stream.
///
///     Stream stream = Stream::create(device);
///     kernel({.grid = {n}, .stream = stream}, x);
///     stream.synchronize();
class Stream {
 public:
  /// The default stream of whichever device it is used with; on its own, of `Device::best()`. On CUDA that is the
  /// legacy default stream.
  Stream() = default;

  static Stream default_of(Device device);

  /// A new stream. Dropping its last handle waits for its work.
  static Stream create(Device device = Device::best());

  /// Someone else's stream, such as a `cudaStream_t`. It must exist during each call that is given it, and no longer.
  static Stream borrow(void* native, Device device = Device::best());

  Device device() const;

  /// What this stands for on `device`: itself, or for `Stream{}` that device's default. Throws if it is another's.
  Stream on(Device device) const;

  /// The driver's handle, such as a `cudaStream_t`.
  void* native() const;

  void synchronize() const;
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
