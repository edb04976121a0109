// Markers made of Level Zero events.
//
// An event may be reset only when the device is done with it. So a dropped marker's event waits in its store until it
// is signalled, and a queue that waits for a marker holds it until the wait is over.
#pragma once

#include <mutex>

#include "level_zero/hardware.h"

namespace inlay::runtime::level_zero {

/// Lives as long as its device, which is for ever.
class EventStore {
 public:
  struct Entry {
    ze_event_handle_t event;
    uint64_t* timestamp;  ///< In host memory that the device can write.
  };

  explicit EventStore(const Hardware& hardware) : hardware(hardware) {}

  /// An event that is not signalled. The caller has it signalled before giving it back.
  Entry take();
  void give_back(Entry entry) noexcept;

  const Hardware& hardware;

 private:
  void grow();

  std::mutex mutex_;
  std::vector<Entry> ready_, draining_;
};

class EventMarker final : public Marker {
 public:
  explicit EventMarker(EventStore& store) : entry(store.take()), store_(store) {}
  ~EventMarker() override { store_.give_back(entry); }

  bool done() override;
  void synchronize() override;
  double seconds_since(Marker& start) override;

  const EventStore::Entry entry;

 private:
  EventStore& store_;
};

}  // namespace inlay::runtime::level_zero
