// The test driver catches the mistakes that it is there to catch.
#include <inlay/inlay.h>

#include "own_context.h"

namespace inlay::test {
namespace {

struct Strictness : ::testing::Test, OwnContext {
  Strictness() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  ze_command_list_handle_t commands = immediate_list();
  int32_t* integer = integers(1);
  int32_t value = 0;
};

TEST_F(Strictness, CommandsWithoutABarrierRunBackwards) {
  fill(commands, integer, 1);
  fill(commands, integer, 2);
  finish(commands);
  read(commands, integer, value);
  finish(commands);
  EXPECT_EQ(value, 1);
}

TEST_F(Strictness, NothingRunsThatIsNotWaitedFor) {
  fill(commands, integer, 1);
  finish(commands);
  read(commands, integer, value);
  finish(immediate_list());
  EXPECT_EQ(value, 0);
  finish(commands);
  EXPECT_EQ(value, 1);
}

TEST_F(Strictness, TheHostCannotTouchDeviceMemory) { EXPECT_DEATH(*static_cast<volatile int32_t*>(integer) = 1, ""); }

TEST_F(Strictness, MemoryInUseCannotBeFreed) {
  fill(commands, integer, 1);
  EXPECT_DEATH(zeMemFree(context, integer), "while a command refers to it");
}

TEST_F(Strictness, AnEventThatIsWaitedForCannotBeReset) {
  ze_event_handle_t awaited = event();
  ZE_OK(zeEventHostSignal(awaited));
  ZE_OK(zeCommandListAppendWaitOnEvents(commands, 1, &awaited));
  EXPECT_DEATH(zeEventHostReset(awaited), "while a command refers to it");
}

TEST_F(Strictness, ADescriptorNeedsItsType) {
  ze_device_properties_t properties{.stype = ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES, .type = ZE_DEVICE_TYPE_GPU};
  EXPECT_DEATH(zeDeviceGetProperties(device, &properties), "wrong stype");
}

TEST_F(Strictness, ContextsDoNotMix) {
  EXPECT_DEATH(fill(OwnContext().immediate_list(), integer, 1), "another context");
}

TEST_F(Strictness, AKernelCannotBeGivenAHostPointer) {
  Kernel clear("clear", [](View x) { x.store({0}, zeros({1}, i32)); });
  EXPECT_DEATH(clear({.grid = {1}}, Tensor::borrow(&value, {1}, {1}, i32, borrowed())), "plain host pointer");
}

TEST_F(Strictness, TheLoadersValidationLayerIsOn) {
  EXPECT_EQ(zeDeviceGetProperties(device, nullptr), ZE_RESULT_ERROR_INVALID_NULL_POINTER);
}

}  // namespace
}  // namespace inlay::test
