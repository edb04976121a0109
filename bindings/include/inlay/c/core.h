// The C API's errors, devices and memory, and calls of users' functions.
#pragma once

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  INLAY_OK = 0,
  INLAY_ERROR = 1,  ///< A bad argument, or a failure of the device, which includes its running out of memory.
  INLAY_OUT_OF_HOST_MEMORY = 2,
  INLAY_UNEXPECTED = 3,  ///< Any other exception, as from a user's function.
} InlayStatus;

/// The message of this thread's last failure, which is valid until its next one.
const char* inlay_last_error(void);
const char* inlay_version(void);

// Devices and memory.

/// "cpu", "cuda:1"...; null for the best.
InlayStatus inlay_device(const char* name, DLDevice* device);
InlayStatus inlay_synchronize(DLDevice device);

/// The caller frees the tensor by its deleter.
InlayStatus inlay_empty(DLDevice device, DLDataType dtype, int rank, const int64_t* shape, void* stream,
                        DLManagedTensor** tensor);

/// Broadcasts and converts. Between devices, it waits for that of `from`.
InlayStatus inlay_copy(const DLTensor* from, const DLTensor* to, void* stream);

// Users' functions.

typedef enum { INLAY_NONE, INLAY_TENSOR, INLAY_INTEGER, INLAY_REAL } InlayArgumentKind;

typedef struct {
  InlayArgumentKind kind;
  const DLTensor* tensor;
  int64_t integer;
  double real;
} InlayArgument;

/// Calls the `inlay::Export` at `symbol`. `stream` belongs to the device of the first tensor.
InlayStatus inlay_call(const void* symbol, int count, const InlayArgument* arguments, void* stream);

#ifdef __cplusplus
}
#endif
