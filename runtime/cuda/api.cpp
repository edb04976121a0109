// Opens NVIDIA's driver at run time.
#include "cuda/api.h"

#include <inlay/error.h>

#include "support/system.h"

namespace inlay::runtime::cuda {

Api api;

void open_api() {
  const Library library = [] {
    try {
      return Library("libcuda.so.1");
    } catch (const Error& error) {
      throw Error(std::string("NVIDIA's driver is not installed (") + error.what() + ")");
    }
  }();
  try {
#define INLAY_FIND(name, symbol, ...) library.find(#symbol, api.name);
    INLAY_CUDA_FUNCTIONS(INLAY_FIND)
#undef INLAY_FIND
  } catch (const Error& error) {
    throw Error(std::string("NVIDIA's driver is older than CUDA 12.0 (") + error.what() + ")");
  }
  const Result result = api.init(0);
  if (result == Result::no_device) throw Error("NVIDIA's driver finds no GPU");
  check(result, "start");
}

std::string describe(Result result) {
  const char *name = nullptr, *text = nullptr;
  if (api.error_name(result, &name) != Result::success || api.error_text(result, &text) != Result::success) {
    return "error " + std::to_string(static_cast<unsigned>(result));
  }
  return std::string(name) + " (" + text + ")";
}

void fail(Result result, const char* action) {
  throw Error(std::string("CUDA could not ") + action + ": " + describe(result));
}

}  // namespace inlay::runtime::cuda
