// A box in global memory, reduced to what its elements need: one address, and for each axis a stride and the part
// that is inside the bounds. The 64-bit work is done once, so that each element costs a 32-bit comparison at most.
#pragma once

#include "analysis/box.h"
#include "simt/lowering/threads.h"

namespace inlay::simt {

inline constexpr unsigned global_address_space = 1;

struct BoxAddresses {
  BoxAddresses(Threads& threads, const Box& box, Extents shape);

  struct Axis {
    llvm::Value* stride;
    llvm::Value* begin;  ///< `i32`, like `end`, in [0, the box's extent].
    llvm::Value* end;
  };

  /// The element at these `i32` coordinates, and whether it is inside the bounds.
  llvm::Value* pointer_to(Threads& threads, ArrayRef<llvm::Value*> coordinates) const;
  llvm::Value* contains(Threads& threads, ArrayRef<llvm::Value*> coordinates) const;

  llvm::Type* element;
  llvm::Value* corner;
  SmallVector<Axis> axes;
};

/// One thread's part of the box that an access names. Its registers are numbered by `r`.
class ThreadBox {
 public:
  ThreadBox(Threads& threads, Operation* access, RankedTensorType tile);

  /// Calls `access` with the width to use. Where an edge may cut a vector, only the programs at that edge pay for it.
  Registers by_width(function_ref<Registers(int64_t)> access);

  llvm::Value* pointer(int64_t r);
  llvm::Value* is_inside(int64_t r);

  /// The same pointer, by a step from the row that was asked for last. So a loop holds no offset for each row.
  llvm::Value* next_pointer(int64_t r);

  /// From there to the upper bound of the contiguous axis.
  llvm::Value* elements_to_end(int64_t r);

  void explain(Operation* access, RankedTensorType tile) const;

  const Box box;
  int64_t vector = 1;        ///< So many registers are aligned neighbours in memory.
  int64_t whole_vector = 1;  ///< So many of those are always all inside the bounds, or all outside.

 private:
  Coordinates position_of(int64_t r) const { return coordinates(layout_.registers, r, addresses_.axes.size()); }

  llvm::Value* moved(llvm::Value* pointer, const Coordinates& from, const Coordinates& to);

  Threads& threads_;
  llvm::IRBuilderBase& builder_;
  const Layout& layout_;
  const BoxAddresses addresses_;
  llvm::Value* first_;
  std::pair<Coordinates, llvm::Value*> row_;
  std::map<size_t, llvm::Value*> begins_;  ///< The bounds, as seen from this thread's first element.
  SmallVector<llvm::Value*> ends_;
};

/// Whether a coordinate of the root is inside an axis's bounds.
llvm::Value* is_between(Threads& threads, llvm::Value* index, const Window::Axis& axis);

/// Reads a tile's registers `width` at a time, and gives them `vector` at a time. They stay packed until they are set,
/// so that nothing has to wait for them at the end of a branch.
Registers read_vectors(Threads& threads, Value tile, int64_t vector, int64_t width,
                       function_ref<llvm::Value*(int64_t r, int64_t width)> read);
void set_from_vectors(Threads& threads, Value tile, const Registers& vectors);

/// For remarks: "vectors of 16 bytes".
std::string width_text(int64_t vector, Type tile);

}  // namespace inlay::simt
