// Command lists and queues, and every command but the launch.
#include <level_zero/ze_ddi.h>

#include <bit>
#include <chrono>
#include <cstring>

#include "driver.h"

namespace inlay::test::level_zero {
namespace {

struct Queue : Object {
  uint32_t group = 0;
  Timeline timeline;
};

uint32_t checked_group(uint32_t ordinal) {
  require(ordinal <= compute_group, "there is no such queue group");
  return ordinal;
}

ze_result_t create_queue(ze_context_handle_t context, ze_device_handle_t, const ze_command_queue_desc_t* description,
                         ze_command_queue_handle_t* handle) {
  Call call;
  require_type(description, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  create<Queue>(context, handle).group = checked_group(description->ordinal);
  return ZE_RESULT_SUCCESS;
}

ze_result_t execute(ze_command_queue_handle_t handle, uint32_t count, ze_command_list_handle_t* lists,
                    ze_fence_handle_t fence) {
  Call call;
  if (fence) return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
  Queue& queue = object<Queue>(handle);
  for (uint32_t index = 0; index < count; ++index) {
    List& list = object<List>(lists[index]);
    require(list.closed, "a list is executed that is open");
    require(list.group == queue.group && list.context == queue.context,
            "a list is of another group or context than its queue");
    require_unused(&list);
    for (const Command& command : list.recorded) queue.timeline.submit(command);
    queue.timeline.submit({.uses = {&list}});  // The device leaves a list some time after its last command.
  }
  return ZE_RESULT_SUCCESS;
}

ze_result_t synchronize(ze_command_queue_handle_t handle, uint64_t) {
  Call call;
  require(object<Queue>(handle).timeline.finish(),
          "the host waits for ever: the queue waits for an event that nothing signals");
  return ZE_RESULT_SUCCESS;
}

ze_result_t create_list(ze_context_handle_t context, ze_device_handle_t, const ze_command_list_desc_t* description,
                        ze_command_list_handle_t* handle) {
  Call call;
  require_type(description, ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC);
  create<List>(context, handle).group = checked_group(description->commandQueueGroupOrdinal);
  return ZE_RESULT_SUCCESS;
}

ze_result_t create_immediate(ze_context_handle_t context, ze_device_handle_t,
                             const ze_command_queue_desc_t* description, ze_command_list_handle_t* handle) {
  Call call;
  require_type(description, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  if (description->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS) return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
  List& list = create<List>(context, handle);
  list.group = checked_group(description->ordinal);
  list.timeline = std::make_unique<Timeline>();
  return ZE_RESULT_SUCCESS;
}

ze_result_t close(ze_command_list_handle_t handle) {
  Call call(handle);
  List& list = object<List>(handle);
  require(!list.timeline, "an immediate list is closed");
  list.closed = true;
  return ZE_RESULT_SUCCESS;
}

/// Notes that the command touches these bytes, and says whether they are the driver's.
bool touch(Command& command, const void* address, size_t bytes) {
  const Allocation* allocation = allocation_at(address);
  if (!allocation) return false;
  require(static_cast<const char*>(address) + bytes <= allocation->begin + allocation->bytes,
          "a command runs past the end of an allocation");
  command.uses.push_back(allocation->begin);
  return true;
}

ze_result_t append_barrier(ze_command_list_handle_t list, ze_event_handle_t signal, uint32_t count,
                           ze_event_handle_t* waits) {
  Call call(list);
  append(list, {.follows_all = count == 0, .blocks = true}, signal, count, waits);
  return ZE_RESULT_SUCCESS;
}

ze_result_t append_wait(ze_command_list_handle_t list, uint32_t count, ze_event_handle_t* waits) {
  Call call(list);
  append(list, {.blocks = true}, nullptr, count, waits);
  return ZE_RESULT_SUCCESS;
}

ze_result_t append_copy(ze_command_list_handle_t list, void* to, const void* from, size_t bytes,
                        ze_event_handle_t signal, uint32_t count, ze_event_handle_t* waits) {
  Call call(list);
  Command command{.run = [=] {
    DeviceAccess access;
    std::memcpy(to, from, bytes);
  }};
  touch(command, to, bytes);
  touch(command, from, bytes);
  append(list, std::move(command), signal, count, waits);
  return ZE_RESULT_SUCCESS;
}

ze_result_t append_fill(ze_command_list_handle_t list, void* to, const void* pattern, size_t pattern_bytes,
                        size_t bytes, ze_event_handle_t signal, uint32_t count, ze_event_handle_t* waits) {
  Call call(list);
  require(std::has_single_bit(pattern_bytes) && pattern_bytes <= max_fill_pattern[object<List>(list).group] &&
              bytes % pattern_bytes == 0,
          "a fill has a pattern of the wrong size");
  Command command{.run = [=, unit = std::string(static_cast<const char*>(pattern), pattern_bytes)] {
    DeviceAccess access;
    std::memcpy(to, unit.data(), std::min(bytes, unit.size()));
    for (size_t done = unit.size(); done < bytes; done *= 2)
      std::memcpy(static_cast<char*>(to) + done, to, std::min(done, bytes - done));
  }};
  require(touch(command, to, bytes), "a fill is of plain host memory");
  append(list, std::move(command), signal, count, waits);
  return ZE_RESULT_SUCCESS;
}

ze_result_t append_timestamp(ze_command_list_handle_t list, uint64_t* to, ze_event_handle_t signal, uint32_t count,
                             ze_event_handle_t* waits) {
  Call call(list);
  Command command{.run = [=] {
    DeviceAccess access;
    *to = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(tick_nanoseconds) %
          (uint64_t{1} << timestamp_bits);
  }};
  require(touch(command, to, sizeof *to), "a timestamp is written to plain host memory");
  append(list, std::move(command), signal, count, waits);
  return ZE_RESULT_SUCCESS;
}

}  // namespace

void append(ze_command_list_handle_t handle, Command command, ze_event_handle_t signal, uint32_t wait_count,
            ze_event_handle_t* waits) {
  List& list = object<List>(handle);
  require(!list.closed, "a command is appended to a closed list");
  for (uint32_t index = 0; index < wait_count; ++index) command.waits.push_back(&object<Event>(waits[index]));
  command.uses.insert(command.uses.end(), command.waits.begin(), command.waits.end());
  if (signal) command.uses.push_back(command.signal = &object<Event>(signal));
  for (const void* used : command.uses) {
    const Allocation* allocation = allocation_at(used);
    require((allocation ? allocation->context : find(used).context) == list.context,
            "a command uses something of another context");
  }
  command.uses.push_back(&list);
  if (list.timeline)
    list.timeline->submit(std::move(command));
  else
    list.recorded.push_back(std::move(command));
}

}  // namespace inlay::test::level_zero

namespace driver = inlay::test::level_zero;

ze_result_t zeGetCommandQueueProcAddrTable(ze_api_version_t, ze_command_queue_dditable_t* table) {
  *table = {driver::create_queue, driver::destroy_handle<driver::Queue>, driver::execute, driver::synchronize};
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetCommandListProcAddrTable(ze_api_version_t, ze_command_list_dditable_t* table) {
  *table = {.pfnCreate = driver::create_list,
            .pfnCreateImmediate = driver::create_immediate,
            .pfnDestroy = driver::destroy_handle<driver::List>,
            .pfnClose = driver::close,
            .pfnAppendWriteGlobalTimestamp = driver::append_timestamp,
            .pfnAppendBarrier = driver::append_barrier,
            .pfnAppendMemoryCopy = driver::append_copy,
            .pfnAppendMemoryFill = driver::append_fill,
            .pfnAppendWaitOnEvents = driver::append_wait,
            .pfnAppendLaunchKernel = driver::append_launch};
  return ZE_RESULT_SUCCESS;
}
