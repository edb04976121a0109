// Moves tiles through shared memory, a piece at a time if they do not fit.
#pragma once

#include "simt/analysis/scratch.h"
#include "simt/lowering/threads.h"

namespace inlay::simt {

/// The cells [begin, end) of a line, which lie in shared memory from `offset` on.
struct Piece {
  int64_t offset, begin, end;
};

/// The owners write those of their elements that fall in the piece.
void write_piece(Threads& threads, const CellMap& cell_map, const Piece& piece, Type element, const Registers& values);

/// Replaces those of `values` whose elements fall in the piece.
void read_piece(Threads& threads, const CellMap& cell_map, const Piece& piece, Type element, Registers& values);

Registers zeros_for(Threads& threads, const Layout& layout, Type element);

/// One tile of an exchange: the registers of each of its writers.
struct Payload {
  Type element;
  SmallVector<Registers, 1> parts;
};

/// Lays each piece of the payload in the scratch memory of `op`, and calls `use` when all threads can see it.
void for_each_piece(Threads& threads, Operation* op, const Exchange& exchange, ArrayRef<Payload> payload,
                    function_ref<void(ArrayRef<Piece>)> use);

/// Does the exchange in the scratch memory of `op`, and gives the reader's registers for each payload.
SmallVector<Registers> pass_through(Threads& threads, Operation* op, const Exchange& exchange,
                                    ArrayRef<Payload> payload);

}  // namespace inlay::simt
