// The C API's errors, devices and memory, and calls of users' functions.
#pragma once

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// What a function returns. After a failure, `inlay_last_error` has the message.
typedef enum {
  INLAY_OK = 0,
  INLAY_ERROR = 1,  ///< A bad argument, or a failure of the device, which includes its running out of memory.
  INLAY_OUT_OF_HOST_MEMORY = 2,
  INLAY_UNEXPECTED = 3,  ///< Any other exception, as from a user's function.
} InlayStatus;

/// Gives the message of this thread's last failure. It is valid until the thread's next failure.
const char* inlay_last_error(void);

/// Gives the version of the library, as "MAJOR.MINOR.PATCH".
const char* inlay_version(void);

// Devices and memory.

/// Finds a device by a name such as "cpu" or "cuda:1". A null name gives the best device.
InlayStatus inlay_device(const char* name, DLDevice* device);

/// Waits until all work on the device is done.
InlayStatus inlay_synchronize(DLDevice device);

/// Allocates a tensor without setting its elements. The caller frees it by its deleter.
InlayStatus inlay_empty(DLDevice device, DLDataType dtype, int rank, const int64_t* shape, void* stream,
                        DLManagedTensor** tensor);

/// Copies `from` to `to`, broadcast and converted. The two may overlap. If they are on different devices, it waits for
/// the device of `from`.
InlayStatus inlay_copy(const DLTensor* from, const DLTensor* to, void* stream);

// Users' functions.

/// Says which field of an `InlayArgument` holds its value.
typedef enum { INLAY_NONE, INLAY_TENSOR, INLAY_INTEGER, INLAY_REAL } InlayArgumentKind;

/// An argument of an `inlay::Export`.
typedef struct {
  InlayArgumentKind kind;
  const DLTensor* tensor;
  int64_t integer;
  double real;
} InlayArgument;

/// Calls the `inlay::Export` at `symbol`. `stream` belongs to the device of the first tensor.
InlayStatus inlay_call(const void* symbol, int count, const InlayArgument* arguments, void* stream);

/// Like `inlay_call`, and sets each of the `count` flags in `written` to whether that argument's tensor was written.
/// The flags are set even if the function fails. A binding uses this to tell its own library of changes in place.
InlayStatus inlay_call_tracking_writes(const void* symbol, int count, const InlayArgument* arguments, bool* written,
                                       void* stream);

#ifdef __cplusplus
}
#endif
