// The C API's devices and memory.
#include "boundary.h"

using namespace inlay;
using namespace inlay::bindings;

InlayStatus inlay_device(const char* name, DLDevice* device) {
  return guarded([&] { required(device, "device") = to_dlpack(name ? Device::parse(name) : Device::best()); });
}

InlayStatus inlay_synchronize(DLDevice device) {
  return guarded([&] { from_dlpack(device).synchronize(); });
}

InlayStatus inlay_empty(DLDevice device, DLDataType dtype, int rank, const int64_t* shape, void* stream,
                        DLManagedTensor** tensor) {
  return guarded([&] {
    DLManagedTensor*& result = required(tensor, "tensor");
    Shape extents;
    for (int64_t extent : list_of(shape, rank, "extents")) extents.push_back(extent);
    const Device place = from_dlpack(device);
    result = to_dlpack(Tensor::empty(extents, from_dlpack(dtype), place, stream_of(stream, place)));
  });
}

InlayStatus inlay_copy(const DLTensor* from, const DLTensor* to, void* stream) {
  return guarded([&] {
    const Tensor target = tensor_of(to, "to");
    target.copy_from(tensor_of(from, "from"), stream_of(stream, target.device()));
  });
}
