// What a program that uses Level Zero by itself would have: a context, and lists, queues, events and memory in it.
#pragma once

#include <gtest/gtest.h>
#include <inlay/level_zero.h>
#include <level_zero/ze_api.h>

#define ZE_OK(call) EXPECT_EQ(call, ZE_RESULT_SUCCESS)

namespace inlay::test {

/// The queue group of the test driver that runs kernels.
inline constexpr uint32_t compute_ordinal = 1;

/// Nothing is released that a test does not release itself, since a borrowed context lives until the process ends.
struct OwnContext {
  OwnContext() {
    uint32_t one = 1;
    ZE_OK(zeInit(0));
    ZE_OK(zeDriverGet(&one, &driver));
    ZE_OK(zeDeviceGet(driver, &one, &device));
    ze_context_desc_t description{.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    ZE_OK(zeContextCreate(driver, &description, &context));
  }

  Device borrowed() const { return level_zero::borrow_device({driver, device, context}); }

  ze_command_list_handle_t immediate_list() const {
    ze_command_list_handle_t list = nullptr;
    ZE_OK(zeCommandListCreateImmediate(context, device, &queue_description, &list));
    return list;
  }

  ze_command_list_handle_t list() const {
    ze_command_list_desc_t description{.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                       .commandQueueGroupOrdinal = compute_ordinal};
    ze_command_list_handle_t list = nullptr;
    ZE_OK(zeCommandListCreate(context, device, &description, &list));
    return list;
  }

  ze_command_queue_handle_t queue() const {
    ze_command_queue_handle_t queue = nullptr;
    ZE_OK(zeCommandQueueCreate(context, device, &queue_description, &queue));
    return queue;
  }

  ze_event_handle_t event() const {
    ze_event_pool_desc_t pool_description{
        .stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE, .count = 1};
    ze_event_pool_handle_t pool = nullptr;
    ZE_OK(zeEventPoolCreate(context, &pool_description, 0, nullptr, &pool));
    ze_event_desc_t description{.stype = ZE_STRUCTURE_TYPE_EVENT_DESC, .signal = ZE_EVENT_SCOPE_FLAG_HOST};
    ze_event_handle_t event = nullptr;
    ZE_OK(zeEventCreate(pool, &description, &event));
    return event;
  }

  int32_t* integers(size_t count) const {
    ze_device_mem_alloc_desc_t description{.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    void* address = nullptr;
    ZE_OK(zeMemAllocDevice(context, &description, count * sizeof(int32_t), 0, device, &address));
    return static_cast<int32_t*>(address);
  }

  static void fill(ze_command_list_handle_t list, int32_t* integer, int32_t value) {
    ZE_OK(zeCommandListAppendMemoryFill(list, integer, &value, sizeof value, sizeof value, nullptr, 0, nullptr));
  }

  static void read(ze_command_list_handle_t list, const int32_t* integer, int32_t& value) {
    ZE_OK(zeCommandListAppendMemoryCopy(list, &value, integer, sizeof value, nullptr, 0, nullptr));
  }

  void finish(ze_command_list_handle_t immediate) const {
    ze_event_handle_t done = event();
    ZE_OK(zeCommandListAppendBarrier(immediate, done, 0, nullptr));
    ZE_OK(zeEventHostSynchronize(done, UINT64_MAX));
  }

  static constexpr ze_command_queue_desc_t queue_description{.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                                             .ordinal = compute_ordinal};
  ze_driver_handle_t driver = nullptr;
  ze_device_handle_t device = nullptr;
  ze_context_handle_t context = nullptr;
};

}  // namespace inlay::test
