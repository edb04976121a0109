#include "level_zero/queue.h"

#include <inlay/error.h>

#include <utility>

namespace inlay::runtime::level_zero {
namespace {

/// A larger upload is waited for, and not copied twice.
constexpr size_t max_staged_bytes = 1 << 20;

ze_result_t append_nothing(ze_command_list_handle_t) { return ZE_RESULT_SUCCESS; }

auto append_copy(void* to, const void* from, size_t bytes) {
  return [=](ze_command_list_handle_t list) { return api.append_copy(list, to, from, bytes, nullptr, 0, nullptr); };
}

}  // namespace

OrderedQueue::OrderedQueue(Driver& driver, EventStore& events) : Queue(driver), events_(events) {
  const Hardware& hardware = events.hardware;
  ze_command_queue_desc_t description{.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                      .ordinal = hardware.compute_groups.front(),
                                      .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
  ze_command_list_handle_t list = nullptr;
  check(api.create_immediate_list(hardware.context, hardware.device, &description, &list), "create a stream");
  owned_.reset(list);
}

OrderedQueue::OrderedQueue(Driver& driver, EventStore& events, Borrowed borrowed)
    : Queue(driver), events_(events), borrowed_(borrowed) {
  record(false);  // So that there is always a fence.
}

OrderedQueue::~OrderedQueue() {
  try {
    if (api_is_alive()) fence()->synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device is lost, which its next use reports.
  }
}

template <typename Append>
std::shared_ptr<Marker> OrderedQueue::submit(const char* action, Append append, Mark mark,
                                             std::shared_ptr<void> needed) {
  std::scoped_lock lock(mutex_);
  while (!kept_.empty() && kept_.front().first->done()) kept_.pop_front();

  auto list = static_cast<ze_command_list_handle_t>(native());
  List batch;
  if (borrowed_.ordinal) {
    ze_command_list_desc_t description{.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                       .commandQueueGroupOrdinal = *borrowed_.ordinal};
    check(api.create_list(events_.hardware.context, events_.hardware.device, &description, &list), action);
    batch.reset(list);
  }
  if (!owned_) check(api.append_barrier(list, nullptr, 0, nullptr), action);
  check(append(list), action);

  std::shared_ptr<EventMarker> marker;
  if (mark != Mark::none || needed || !owned_) marker = std::make_shared<EventMarker>(events_);
  if (mark == Mark::timed) check(api.append_timestamp(list, marker->entry.timestamp, nullptr, 0, nullptr), action);
  check(api.append_barrier(list, marker ? marker->entry.event : nullptr, 0, nullptr), action);

  if (batch) {
    check(api.close_list(list), action);
    check(api.execute_lists(static_cast<ze_command_queue_handle_t>(borrowed_.handle), 1, &list, nullptr), action);
    // The device is still inside a list when that list's own event is signalled, but not at the next list's.
    kept_.emplace_back(marker, std::exchange(last_list_, std::move(batch)));
  }
  if (needed) kept_.emplace_back(marker, std::move(needed));
  if (!owned_) last_marker_ = marker;
  return marker;
}

void OrderedQueue::upload(void* to, const void* from, size_t bytes) {
  if (bytes > max_staged_bytes) return submit("upload", append_copy(to, from, bytes), Mark::plain)->synchronize();
  auto staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
  submit("upload", append_copy(to, staged->data(), bytes), Mark::none, staged);
}

void OrderedQueue::download(void* to, const void* from, size_t bytes) {
  submit("download", append_copy(to, from, bytes), Mark::plain)->synchronize();
}

void OrderedQueue::copy(void* to, const void* from, size_t bytes) { submit("copy", append_copy(to, from, bytes)); }

void OrderedQueue::fill(void* to, uint64_t pattern, size_t pattern_bytes, size_t count) {
  submit("fill memory", [&](ze_command_list_handle_t list) {
    return api.append_fill(list, to, &pattern, pattern_bytes, pattern_bytes * count, nullptr, 0, nullptr);
  });
}

void OrderedQueue::launch(ze_kernel_handle_t kernel, const ze_group_count_t& groups) {
  submit("launch a kernel",
         [&](ze_command_list_handle_t list) { return api.append_launch(list, kernel, &groups, nullptr, 0, nullptr); });
}

std::shared_ptr<Marker> OrderedQueue::record(bool timed) {
  return submit("record an event", append_nothing, timed ? Mark::timed : Mark::plain);
}

void OrderedQueue::wait(const std::shared_ptr<Marker>& marker) {
  ze_event_handle_t event = static_cast<EventMarker&>(*marker).entry.event;
  submit(
      "wait for an event", [&](ze_command_list_handle_t list) { return api.append_wait(list, 1, &event); }, Mark::none,
      marker);
}

std::shared_ptr<Marker> OrderedQueue::fence() {
  if (!api_is_alive()) return nullptr;
  if (owned_) return record(false);
  std::scoped_lock lock(mutex_);
  return last_marker_;
}

}  // namespace inlay::runtime::level_zero
