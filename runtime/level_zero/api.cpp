#include "level_zero/api.h"

#include <inlay/error.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "support/system.h"

namespace inlay::runtime::level_zero {
namespace {

std::atomic<bool> alive = false;

Library open_loader() {
  try {
    return Library("libze_loader.so.1");
  } catch (const Error& error) {
    throw Error(std::string("no Level Zero loader: ") + error.what());
  }
}

}  // namespace

Api api;

void open_api() {
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  if (alive) return;

  Library loader = open_loader();
#define INLAY_FIND(name, symbol) loader.find(#symbol, api.name);
  INLAY_LEVEL_ZERO_FUNCTIONS(INLAY_FIND)
#undef INLAY_FIND

  ze_result_t result = api.init(ZE_INIT_FLAG_GPU_ONLY);
  if (result == ZE_RESULT_ERROR_UNINITIALIZED)
    throw Error("no Level Zero device: the loader is there, but found no driver that has a GPU");
  check(result, "start");
  alive = true;
  std::atexit([] { alive = false; });
}

bool api_is_alive() { return alive; }

std::string describe(ze_result_t result) {
#define INLAY_NAME(code) \
  if (result == (code)) return #code
  INLAY_NAME(ZE_RESULT_ERROR_DEVICE_LOST);
  INLAY_NAME(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  INLAY_NAME(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
  INLAY_NAME(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
  INLAY_NAME(ZE_RESULT_ERROR_MODULE_LINK_FAILURE);
  INLAY_NAME(ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS);
  INLAY_NAME(ZE_RESULT_ERROR_UNINITIALIZED);
  INLAY_NAME(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  INLAY_NAME(ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
  INLAY_NAME(ZE_RESULT_ERROR_INVALID_ARGUMENT);
  INLAY_NAME(ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
  INLAY_NAME(ZE_RESULT_ERROR_INVALID_NATIVE_BINARY);
  INLAY_NAME(ZE_RESULT_ERROR_INVALID_KERNEL_NAME);
  INLAY_NAME(ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION);
#undef INLAY_NAME
  char text[32];
  std::snprintf(text, sizeof text, "result 0x%x", static_cast<unsigned>(result));
  return text;
}

void fail(ze_result_t result, const char* action) {
  throw Error(std::string("Level Zero could not ") + action + ": " + describe(result));
}

}  // namespace inlay::runtime::level_zero
