// `tile.atomic` on one element, as LLVM IR.
#pragma once

#include "codegen/arithmetic.h"

namespace inlay {

/// What a target's atomic instructions can do. Everything else becomes a compare-and-swap loop.
struct AtomicSupport {
  llvm::SyncScope::ID scope = llvm::SyncScope::System;
  bool whole_words = false;      ///< Elements under 32 bits are updated through the word that holds them.
  SmallVector<Type> float_adds;  ///< The float types that have an atomic addition.
};

struct AtomicUpdate {
  tile::AtomicKind kind;
  tile::MemoryOrder order;
  Type element;
  llvm::Value* pointer;
  llvm::Value* value;
  llvm::Value* expected;
};

/// Gives the old value. It may add blocks, so the builder must stand at the end of one that has no terminator yet.
llvm::Value* emit_atomic(Arithmetic& arithmetic, const AtomicSupport& support, const AtomicUpdate& update);

}  // namespace inlay
