// The driver's entry points that allocate, copy and fill memory.
#include <cstdlib>
#include <cstring>

#include "driver.h"

using namespace simulator;

namespace {

constexpr uint64_t alignment = 256;

/// Larger allocations stay untouched, so that they cost nothing until used.
constexpr uint64_t poison_limit = 64 << 20;

uint64_t allocate(Driver& d, uint64_t size) {
  require(size <= limit::memory_bytes, out_of_memory);
  // The gap after the bytes keeps an overrun from landing in the next allocation.
  void* memory = std::aligned_alloc(alignment, round_up(size, alignment) + alignment);
  require(memory != nullptr, out_of_memory);
  if (size <= poison_limit) std::memset(memory, 0xFF, size);
  return d.allocations.emplace(reinterpret_cast<uint64_t>(memory), size).first->first;
}

void* on_device(const Driver& d, uint64_t address, uint64_t size) {
  require(size == 0 || is_allocated(d.allocations, address, size));
  return reinterpret_cast<void*>(address);
}

void copy(Driver& d, void* to, const void* from, size_t size, Stream* stream) {
  if (size) d.enqueue(stream, [=] { std::memmove(to, from, size); });
}

}  // namespace

DRIVER_API cuMemAlloc_v2(uint64_t* address, size_t size) {
  return call([&](Driver& d) {
    require(size > 0);
    *address = allocate(d, size);
  });
}

DRIVER_API cuMemAllocAsync(uint64_t* address, size_t size, Stream* stream) {
  return call([&](Driver& d) {
    d.stream(stream);
    *address = size ? allocate(d, size) : 0;
  });
}

// What is freed during a capture stays, since every replay uses it.
DRIVER_API cuMemFreeAsync(uint64_t address, Stream* stream) {
  return call([&](Driver& d) {
    require(address == 0 || d.allocations.contains(address));
    if (d.stream(stream).capture) return;
    d.allocations.erase(address);
    std::free(reinterpret_cast<void*>(address));
  });
}

DRIVER_API cuMemFree_v2(uint64_t address) { return cuMemFreeAsync(address, nullptr); }
DRIVER_API cuMemAllocHost_v2(uint64_t* address, size_t size) { return cuMemAlloc_v2(address, size); }
DRIVER_API cuMemHostAlloc(uint64_t* address, size_t size, unsigned) { return cuMemAlloc_v2(address, size); }
DRIVER_API cuMemFreeHost(uint64_t address) { return cuMemFree_v2(address); }

DRIVER_API cuMemHostGetDevicePointer_v2(uint64_t* address, uint64_t host, unsigned) {
  return call([&](Driver& d) { *address = reinterpret_cast<uint64_t>(on_device(d, host, 1)); });
}

DRIVER_API cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t size, Stream* stream) {
  return call([&](Driver& d) { copy(d, on_device(d, to, size), from, size, stream); });
}

DRIVER_API cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t size, Stream* stream) {
  return call([&](Driver& d) { copy(d, to, on_device(d, from, size), size, stream); });
}

DRIVER_API cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t size, Stream* stream) {
  return call([&](Driver& d) { copy(d, on_device(d, to, size), on_device(d, from, size), size, stream); });
}

DRIVER_API cuMemcpyHtoD_v2(uint64_t to, const void* from, size_t size) {
  return cuMemcpyHtoDAsync_v2(to, from, size, nullptr);
}

DRIVER_API cuMemcpyDtoH_v2(void* to, uint64_t from, size_t size) {
  return call([&](Driver& d) {
    d.synchronize(nullptr);
    copy(d, to, on_device(d, from, size), size, nullptr);
  });
}

DRIVER_API cuMemsetD8Async(uint64_t to, unsigned char value, size_t size, Stream* stream) {
  return call(
      [&](Driver& d) { d.enqueue(stream, [=, bytes = on_device(d, to, size)] { std::memset(bytes, value, size); }); });
}
