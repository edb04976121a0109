// CUDA's streams, as queues.
#pragma once

#include <memory>

#include "cuda/context.h"
#include "driver.h"

namespace inlay::runtime::cuda {

/// The legacy default stream, which is also that of the CUDA runtime and of PyTorch.
std::shared_ptr<Queue> make_default_queue(Driver& driver, Context& context);

/// A stream that does not wait for the default one.
std::shared_ptr<Queue> make_owned_queue(Driver& driver, Context& context);

/// Touches `stream` only when it is given work, never to recycle memory.
std::shared_ptr<Queue> make_borrowed_queue(Driver& driver, Context& context, CUstream_st* stream);

}  // namespace inlay::runtime::cuda
