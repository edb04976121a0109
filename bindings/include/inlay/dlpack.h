// Shares tensors with other libraries, without copies. DLPack does not synchronize, so work in the other library's
// stream, or wait for it.
#pragma once

#include <dlpack/dlpack.h>
#include <inlay/tensor.h>

namespace inlay {

/// Takes ownership of another library's tensor, even if it throws. The deleter is called after the last `Tensor` of
/// that memory is gone and its work is done.
///
///     Tensor x = from_dlpack(at::toDLPack(tensor));
Tensor from_dlpack(DLManagedTensor* tensor);

/// Uses another library's tensor without owning it, as `Tensor::borrow` does. It also takes the `dl_tensor` of a
/// `DLManagedTensorVersioned`.
Tensor borrow_dlpack(const DLTensor& tensor);

/// Hands a tensor to another library, which calls the deleter when its work on the elements is done.
DLManagedTensor* to_dlpack(const Tensor& tensor);

/// Converts a device. One of Level Zero is `kDLExtDev`, since its memory is valid only in inlay's context.
DLDevice to_dlpack(Device device);
Device from_dlpack(DLDevice device);

/// Converts a dtype. One that inlay lacks is an error.
DLDataType to_dlpack(DType dtype);
DType from_dlpack(DLDataType dtype);

}  // namespace inlay
