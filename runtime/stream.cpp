// Streams and events: handles to a driver's queues and markers.
#include <inlay/error.h>
#include <inlay/stream.h>

#include <atomic>

#include "driver.h"
#include "launch/print_buffers.h"

namespace inlay {

namespace {
std::atomic<uint64_t> last_queue_id = 0;
}

runtime::Queue::Queue(Driver& driver) : driver(driver), id(++last_queue_id) {}

bool Event::done() const { return marker_->done(); }

void Event::synchronize() const {
  marker_->synchronize();
  device_.driver().print_buffers->deliver();
}

double Event::seconds_since(const Event& start) const {
  if (start.device_ != device_) {
    throw Error("seconds_since: the events are on different devices: " + start.device_.name() + " and " +
                device_.name());
  }
  start.synchronize();
  synchronize();
  return marker_->seconds_since(*start.marker_);
}

Stream Stream::default_of(Device device) { return Stream(device.driver().default_queue().shared_from_this()); }
Stream Stream::create(Device device) { return Stream(device.driver().create_queue()); }
Stream Stream::borrow(void* native, Device device) { return Stream(device.driver().borrow_queue(native)); }

Device Stream::device() const { return queue_ ? Device(queue_->driver) : Device::best(); }
Stream Stream::on(Device device) const { return Stream(queue(device).shared_from_this()); }
void* Stream::native() const { return queue(device()).native(); }
Event Stream::record() const { return {queue(device()).record(true), device()}; }
bool Stream::capturing() const { return queue_ && queue_->capturing(); }

void Stream::synchronize() const {
  queue(device()).synchronize();
  device().driver().print_buffers->deliver();
}

void Stream::wait(const Event& event) const {
  if (event.device_ != device()) return event.synchronize();
  queue(device()).wait(event.marker_);
}

runtime::Queue& Stream::queue(Device device) const {
  if (!queue_) return device.driver().default_queue();
  if (&queue_->driver != &device.driver()) {
    throw Error("the stream is on " + queue_->driver.facts.name + " but the tensors are on " + device.name());
  }
  return *queue_;
}

}  // namespace inlay
