// The driver's entry points that allocate, copy and fill memory.
#include <cstdlib>
#include <cstring>

#include "driver.h"

using namespace simulator;

namespace {

constexpr uint64_t alignment = 256;
constexpr unsigned attach_global = 1;

/// Larger allocations stay untouched, so that they cost nothing until used.
constexpr uint64_t poison_limit = 64 << 20;

void* on_device(const Driver& d, uint64_t address, uint64_t size) {
  require(size == 0 || is_allocated(d.allocations, address, size));
  return reinterpret_cast<void*>(address);
}

void copy(Driver& d, void* to, const void* from, size_t size, Stream* stream) {
  if (size) d.enqueue(stream, [=] { std::memmove(to, from, size); });
}

template <class Value>
Result fill(uint64_t to, Value value, size_t count, Stream* stream) {
  return call([&](Driver& d) {
    require(to % sizeof value == 0);
    auto* values = static_cast<Value*>(on_device(d, to, count * sizeof value));
    d.enqueue(stream, [=] { std::fill_n(values, count, value); });
  });
}

void allocate(Driver& d, uint64_t* address, size_t size) {
  d.require_no_capture();
  require(size > 0);
  // The gap after the bytes keeps an overrun from landing in the next allocation.
  void* memory = std::aligned_alloc(alignment, round_up(size, alignment) + alignment);
  require(memory != nullptr, out_of_memory);
  if (size <= poison_limit) std::memset(memory, 0xFF, size);
  *address = reinterpret_cast<uint64_t>(memory);
  d.allocations[*address] = size;
}

}  // namespace

DRIVER_API cuMemAlloc_v2(uint64_t* address, size_t size) {
  return call([&](Driver& d) {
    require(size <= limit::memory_bytes, out_of_memory);
    allocate(d, address, size);
  });
}

DRIVER_API cuMemAllocManaged(uint64_t* address, size_t size, unsigned flags) {
  return call([&](Driver& d) {
    require(flags == attach_global);
    allocate(d, address, size);
  });
}

DRIVER_API cuMemFree_v2(uint64_t address) {
  return call([&](Driver& d) {
    d.require_no_capture();
    require(address == 0 || d.allocations.erase(address));
    std::free(reinterpret_cast<void*>(address));
  });
}

DRIVER_API cuMemAllocHost_v2(uint64_t* address, size_t size) { return cuMemAlloc_v2(address, size); }
DRIVER_API cuMemFreeHost(uint64_t address) { return cuMemFree_v2(address); }

// Only the type of memory can be asked for. Whatever the driver has allocated counts as the host's.
DRIVER_API cuPointerGetAttributes(unsigned count, const unsigned* attributes, void** values, uint64_t address) {
  constexpr unsigned memory_type = 2;
  return call([&](Driver& d) {
    require(count == 1 && attributes[0] == memory_type);
    *static_cast<unsigned*>(values[0]) = is_allocated(d.allocations, address, 1) ? 1 : 0;
  });
}

DRIVER_API cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t size, Stream* stream) {
  return call([&](Driver& d) {
    void* target = on_device(d, to, size);
    const bool is_pinned = is_allocated(d.allocations, reinterpret_cast<uint64_t>(from), 1);
    if (!is_pinned || d.stream(stream).capture) return copy(d, target, from, size, stream);
    d.late_upload = [=] { std::memmove(target, from, size); };
  });
}

DRIVER_API cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t size, Stream* stream) {
  return call([&](Driver& d) { copy(d, to, on_device(d, from, size), size, stream); });
}

DRIVER_API cuMemcpyAsync(uint64_t to, uint64_t from, size_t size, Stream* stream) {
  return call([&](Driver& d) { copy(d, on_device(d, to, size), on_device(d, from, size), size, stream); });
}

DRIVER_API cuMemsetD8Async(uint64_t to, uint8_t value, size_t count, Stream* stream) {
  return fill(to, value, count, stream);
}

DRIVER_API cuMemsetD16Async(uint64_t to, uint16_t value, size_t count, Stream* stream) {
  return fill(to, value, count, stream);
}

DRIVER_API cuMemsetD32Async(uint64_t to, uint32_t value, size_t count, Stream* stream) {
  return fill(to, value, count, stream);
}
