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

/// How many of a thread's elements of a box are always aligned neighbours, all inside the bounds or all outside.
int64_t whole_vector(const Box& box, RankedTensorType tile);

/// Goes through a thread's elements of the box that `access` names, `width` at a time.
void for_each_vector(Threads& threads, Operation* access, RankedTensorType tile, int64_t width,
                     function_ref<void(llvm::Value* pointer, llvm::Value* is_inside)> visit);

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
