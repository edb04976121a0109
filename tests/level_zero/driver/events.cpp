// Events and their pools.
#include <level_zero/ze_ddi.h>

#include <set>

#include "driver.h"

namespace inlay::test::level_zero {
namespace {

/// A host that only polls must get somewhere, but one that asks once learns that nothing is done.
constexpr int polls_until_progress = 16;

struct Pool : Object {
  ze_event_pool_desc_t description{.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC};
  std::set<uint32_t> taken;
};

ze_result_t create_pool(ze_context_handle_t context, const ze_event_pool_desc_t* description, uint32_t,
                        ze_device_handle_t*, ze_event_pool_handle_t* handle) {
  Call call;
  require_type(description, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
  create<Pool>(context, handle).description = *description;
  return ZE_RESULT_SUCCESS;
}

ze_result_t create_event(ze_event_pool_handle_t pool_handle, const ze_event_desc_t* description,
                         ze_event_handle_t* handle) {
  Call call(pool_handle);
  require_type(description, ZE_STRUCTURE_TYPE_EVENT_DESC);
  Pool& pool = object<Pool>(pool_handle);
  require(description->index < pool.description.count && pool.taken.insert(description->index).second,
          "an event's place in its pool is taken or does not exist");
  Event& event = create<Event>(pool.context, handle, &pool);
  event.index = description->index;
  event.host_visible =
      (pool.description.flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE) && (description->signal & ZE_EVENT_SCOPE_FLAG_HOST);
  return ZE_RESULT_SUCCESS;
}

ze_result_t destroy_event(ze_event_handle_t handle) {
  Call call(handle);
  Event& event = object<Event>(handle);
  object<Pool>(event.parent).taken.erase(event.index);
  destroy(event);
  return ZE_RESULT_SUCCESS;
}

Event& host_event(ze_event_handle_t handle) {
  Event& event = object<Event>(handle);
  require(event.host_visible, "the host uses an event that is not visible to it");
  return event;
}

ze_result_t signal(ze_event_handle_t handle) {
  Call call;
  host_event(handle).signalled = true;
  return ZE_RESULT_SUCCESS;
}

ze_result_t query(ze_event_handle_t handle) {
  Call call;
  Event& event = host_event(handle);
  if (++event.polls >= polls_until_progress) reach(event);
  return event.signalled ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
}

ze_result_t synchronize(ze_event_handle_t handle, uint64_t timeout) {
  if (timeout != UINT64_MAX) return query(handle);
  Call call;
  require(reach(host_event(handle)), "the host waits for ever: nothing that was submitted signals the event");
  return ZE_RESULT_SUCCESS;
}

ze_result_t reset(ze_event_handle_t handle) {
  Call call;
  Event& event = host_event(handle);
  require_unused(&event);
  event.signalled = false;
  event.polls = 0;
  return ZE_RESULT_SUCCESS;
}

}  // namespace
}  // namespace inlay::test::level_zero

namespace driver = inlay::test::level_zero;

ze_result_t zeGetEventPoolProcAddrTable(ze_api_version_t, ze_event_pool_dditable_t* table) {
  *table = {.pfnCreate = driver::create_pool, .pfnDestroy = driver::destroy_handle<driver::Pool>};
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetEventProcAddrTable(ze_api_version_t, ze_event_dditable_t* table) {
  *table = {.pfnCreate = driver::create_event,
            .pfnDestroy = driver::destroy_event,
            .pfnHostSignal = driver::signal,
            .pfnHostSynchronize = driver::synchronize,
            .pfnQueryStatus = driver::query,
            .pfnHostReset = driver::reset};
  return ZE_RESULT_SUCCESS;
}
