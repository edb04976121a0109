// Errors that all ranks share, and sums on a thread of the host.
#include <inlay/ops/communicator.h>

#include <future>

#include "sharding/agreement.h"

namespace inlay::ops {

void Communicator::together(const std::function<void()>& work) {
  agree(*this, [&] {
    work();
    return std::string();
  });
}

struct HostCommunicator::Sums {
  bool may_use_thread;
  std::future<void> last = {};  // Each sum has a thread, which starts by waiting for the one before.
};

HostCommunicator::HostCommunicator(bool may_use_thread) : sums_(new Sums{may_use_thread}) {}
HostCommunicator::~HostCommunicator() = default;

void HostCommunicator::start_sum(const Tensor& tensor, const Stream& stream) {
  auto work = [this, tensor, ready = stream.on(tensor.device()).record(), before = std::move(sums_->last)]() mutable {
    if (before.valid()) before.wait();
    const Device device = tensor.device();
    const Stream own = Stream::create(device);
    own.wait(ready);
    const bool is_usable = device.is_cpu() && tensor.dtype() == f32;
    const Tensor floats = is_usable ? tensor : Tensor::pinned(tensor.shape(), f32, device, own);
    if (!is_usable) floats.copy_from(tensor, own);
    own.synchronize();
    sum({static_cast<float*>(floats.data()), static_cast<size_t>(floats.elements())});
    if (!is_usable) tensor.copy_from(floats, own);
    own.synchronize();
    if (before.valid()) before.get();
  };
  sums_->last = std::async(sums_->may_use_thread ? std::launch::async : std::launch::deferred, std::move(work));
  if (!sums_->may_use_thread) sums_->last.wait();
}

void HostCommunicator::finish_sums(const Stream&) {
  if (sums_->last.valid()) sums_->last.get();
}

}  // namespace inlay::ops
