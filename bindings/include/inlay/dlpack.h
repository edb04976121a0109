// Tensors to and from other libraries, without copies. DLPack orders nothing: streams are up to the two sides.
#pragma once

#include <dlpack/dlpack.h>
#include <inlay/tensor.h>

namespace inlay {

/// Takes `tensor` over, also if it throws, and calls its deleter when `Tensor::adopt` would drop an owner.
///
///     Tensor x = from_dlpack(at::toDLPack(tensor));
Tensor from_dlpack(DLManagedTensor* tensor);

/// As `Tensor::borrow`. This also serves for the `dl_tensor` of a `DLManagedTensorVersioned`.
Tensor borrow_dlpack(const DLTensor& tensor);

/// The receiver calls the deleter when its work on the elements is done.
DLManagedTensor* to_dlpack(const Tensor& tensor);

/// A Level Zero device is `kDLExtDev`, as its memory means nothing outside inlay's context.
DLDevice to_dlpack(Device device);
Device from_dlpack(DLDevice device);

DLDataType to_dlpack(DType dtype);
DType from_dlpack(DLDataType dtype);

}  // namespace inlay
