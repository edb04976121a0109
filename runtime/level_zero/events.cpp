#include "level_zero/events.h"

#include <algorithm>

namespace inlay::runtime::level_zero {
namespace {

constexpr size_t smallest_pool = 64;

bool is_signalled(ze_event_handle_t event) {
  ze_result_t result = api.query_event(event);
  if (result != ZE_RESULT_NOT_READY) check(result, "finish its work");
  return result == ZE_RESULT_SUCCESS;
}

}  // namespace

EventStore::Entry EventStore::take() {
  std::scoped_lock lock(mutex_);
  if (ready_.empty()) {
    auto signalled =
        std::partition(draining_.begin(), draining_.end(), [](Entry entry) { return !is_signalled(entry.event); });
    for (auto count = draining_.end() - signalled; count > 0; --count) {
      check(api.reset_event(draining_.back().event), "reset an event");
      ready_.push_back(draining_.back());
      draining_.pop_back();
    }
    // Having as many ready as were searched in vain keeps the search's cost per event constant.
    if (ready_.size() <= draining_.size()) grow();
  }
  Entry entry = ready_.back();
  ready_.pop_back();
  return entry;
}

void EventStore::give_back(Entry entry) noexcept {
  std::scoped_lock lock(mutex_);
  draining_.push_back(entry);
}

void EventStore::grow() {
  auto count = static_cast<uint32_t>(std::max(smallest_pool, draining_.size()));
  ze_event_pool_desc_t pool_description{
      .stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE, .count = count};
  ze_device_handle_t device = hardware.device;
  ze_event_pool_handle_t pool = nullptr;
  check(api.create_event_pool(hardware.context, &pool_description, 1, &device, &pool), "create events");

  ze_host_mem_alloc_desc_t host{.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
  void* timestamps = nullptr;
  check(api.allocate_on_host(hardware.context, &host, count * sizeof(uint64_t), alignof(uint64_t), &timestamps),
        "allocate timestamps");

  for (uint32_t index = 0; index < count; ++index) {
    ze_event_desc_t description{.stype = ZE_STRUCTURE_TYPE_EVENT_DESC,
                                .index = index,
                                .signal = ZE_EVENT_SCOPE_FLAG_HOST,
                                .wait = ZE_EVENT_SCOPE_FLAG_HOST};
    ze_event_handle_t event = nullptr;
    check(api.create_event(pool, &description, &event), "create an event");
    ready_.push_back({event, static_cast<uint64_t*>(timestamps) + index});
  }
}

bool EventMarker::done() { return !api_is_alive() || is_signalled(entry.event); }

void EventMarker::synchronize() {
  if (api_is_alive()) check(api.synchronize_event(entry.event, UINT64_MAX), "finish its work");
}

double EventMarker::seconds_since(Marker& start) {
  // The counter wraps, so the shorter way round gives the sign.
  uint64_t mask = store_.hardware.timestamp_mask;
  uint64_t ticks = (*entry.timestamp - *static_cast<EventMarker&>(start).entry.timestamp) & mask;
  double signed_ticks = ticks <= mask / 2 ? static_cast<double>(ticks) : -static_cast<double>(-ticks & mask);
  return signed_ticks * store_.hardware.seconds_per_tick;
}

}  // namespace inlay::runtime::level_zero
