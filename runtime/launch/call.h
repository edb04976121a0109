// The arguments of one call, packed as inlay/parameter.h describes.
#pragma once

#include <inlay/parameter.h>

#include <algorithm>
#include <memory>
#include <span>

#include "driver.h"

namespace inlay::runtime {

/// A list that lives on the stack until it is unusually long.
template <class T, size_t local_size>
class SmallList {
 public:
  SmallList() = default;
  SmallList(const SmallList&) = delete;
  SmallList& operator=(const SmallList&) = delete;

  /// Adds `count` elements, which the caller sets.
  T* grow(size_t count) {
    if (size_ + count > capacity_) spill(2 * (size_ + count));
    size_ += count;
    return data_ + size_ - count;
  }
  void push_back(T value) { *grow(1) = value; }
  std::span<const T> items() const { return {data_, size_}; }

 private:
  // Inlined, this would have each caller save its registers first.
  [[gnu::noinline]] void spill(size_t capacity) {
    std::unique_ptr<T[]> larger(new T[capacity]);
    std::copy_n(data_, size_, larger.get());
    spilled_ = std::move(larger);
    data_ = spilled_.get();
    capacity_ = capacity;
  }

  T local_[local_size];
  std::unique_ptr<T[]> spilled_;
  T* data_ = local_;
  size_t size_ = 0, capacity_ = local_size;
};

class Call {
 public:
  SmallList<uint64_t, 256> signature;
  SmallList<uint64_t, 1024> slots;
  SmallList<const Tensor*, 256> tensors;
  ConstantHash constants;
  Driver* driver = nullptr;        ///< The tensors'; null if there are none.
  const Target* target = nullptr;  ///< What to classify the tensors for, if not for their device.
};

}  // namespace inlay::runtime
