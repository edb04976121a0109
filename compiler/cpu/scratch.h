// ElementPointers stored tiles in a thread's scratch memory, reusing the room of those that are dead.
#pragma once

#include "dialect/tile.h"

namespace inlay::cpu {

/// A tile in row-major order.
struct Buffer {
  int64_t offset = 0;
  RankedTensorType type;

  /// For a row or matrix that may be read where it lies: its address, the bytes from a row to the next, and if known,
  /// those to what the next program, or the next iteration of its loop, will read.
  llvm::Value *address = nullptr, *pitch = nullptr, *ahead = nullptr;

  int64_t bytes() const { return type.getNumElements() * tile::element_bytes(type); }
};

class Scratch {
 public:
  static constexpr int64_t alignment = 64;

  /// Takes the first gap that is large enough.
  Buffer allocate(Type type) {
    Buffer buffer{.type = cast<RankedTensorType>(type)};
    int64_t bytes = llvm::alignTo(std::max<int64_t>(buffer.bytes(), 1), alignment);
    for (auto [begin, end] : taken_) {
      if (buffer.offset + bytes <= begin) break;
      buffer.offset = end;
    }
    taken_[buffer.offset] = buffer.offset + bytes;
    peak_ = std::max(peak_, buffer.offset + bytes);
    return buffer;
  }

  void release(const Buffer& buffer) { taken_.erase(buffer.offset); }
  int64_t peak() const { return peak_; }

 private:
  std::map<int64_t, int64_t> taken_;  ///< From begin to end.
  int64_t peak_ = 0;
};

}  // namespace inlay::cpu
