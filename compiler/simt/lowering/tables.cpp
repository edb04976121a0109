// Lookups and histograms: a tile lies in shared memory, and threads reach its cells by indices known only at run time.
#include <mlir/Dialect/Utils/IndexingUtils.h>

#include "simt/lowering/shared.h"

namespace inlay::simt {
namespace {

/// The cells that a thread's indices name, as `i32`; -1 where an index is padding or not below `extent`.
Registers cells_of(Threads& threads, Value indices, int64_t extent, int64_t stride, Extents other_strides) {
  llvm::IRBuilderBase& builder = threads.builder;
  const Layout& layout = layout_of(indices);
  ArrayRef<int64_t> shape = tile::shape_of(indices);
  llvm::Value* own = threads.offset(layout, other_strides);
  Registers cells;
  for (auto [r, index] : llvm::enumerate(threads.get(indices))) {
    const Coordinates position = coordinates(layout.registers, r, shape.size());
    llvm::Value* counts = threads.both(threads.holds_element(layout, shape, position),
                                       builder.CreateICmpULT(index, builder.getInt64(extent)));
    llvm::Value* line = builder.CreateAdd(own, builder.getInt32(linearize(position, other_strides)));
    llvm::Value* along = builder.CreateMul(builder.CreateTrunc(index, own->getType()), builder.getInt32(stride));
    cells.push_back(builder.CreateSelect(counts, builder.CreateAdd(line, along), builder.getInt32(~0U)));
  }
  return cells;
}

/// Whether a cell is in the piece, and where.
std::pair<llvm::Value*, llvm::Value*> locate(Threads& threads, llvm::Value* cell, const Piece& piece, Type element) {
  llvm::IRBuilderBase& builder = threads.builder;
  cell = builder.CreateSub(cell, builder.getInt32(piece.begin));
  return {builder.CreateICmpULT(cell, builder.getInt32(piece.end - piece.begin)),
          builder.CreateGEP(threads.arithmetic.memory_type_of(element), threads.shared_at(piece.offset), cell)};
}

}  // namespace

void emit_lookup(Threads& threads, tile::LookupOp lookup) {
  const Exchange exchange = *exchange_of(lookup, threads.cta);
  const CellMap& table = exchange.writers[0];
  const unsigned axis = lookup.getAxis();
  const Registers cells =
      cells_of(threads, lookup.getIndices(), table.shape[axis], table.strides[axis], exchange.reader.strides);
  Type element = lookup.getType().getElementType();
  Registers results = zeros_for(threads, exchange.reader.layout, element);
  for_each_piece(threads, lookup, exchange, {{element, {threads.get(lookup.getSource())}}}, [&](ArrayRef<Piece> piece) {
    for (auto [result, cell] : llvm::zip(results, cells)) {
      const auto [present, pointer] = locate(threads, cell, piece[0], element);
      result = threads.unpack(threads.load_if(present, pointer, threads.pack(result)), element)[0];
    }
  });
  threads.set(lookup, results);
}

void emit_histogram(Threads& threads, tile::HistogramOp histogram) {
  const Exchange exchange = *exchange_of(histogram, threads.cta);
  Value source = histogram.getSource();
  const Registers cells = cells_of(threads, source, exchange.cells, 1, Coordinates(tile::shape_of(source).size(), 0));
  Type element = histogram.getType().getElementType();
  Registers counts = zeros_for(threads, exchange.reader.layout, element);
  llvm::Value *owner = threads.is_owner(layout_of(source)), *one = threads.builder.getInt32(1);
  for_each_piece(threads, histogram, exchange, {{element, {counts}}}, [&](ArrayRef<Piece> piece) {
    for (llvm::Value* cell : cells) {
      const auto [present, pointer] = locate(threads, cell, piece[0], element);
      const AtomicUpdate update{tile::AtomicKind::add, tile::MemoryOrder::relaxed, element, pointer, one, one};
      threads.when(threads.both(owner, present),
                   [&] { emit_atomic(threads.arithmetic, threads.atomic_support(), update); });
    }
    threads.barrier();
    read_piece(threads, exchange.reader, piece[0], element, counts);
  });
  threads.set(histogram, counts);
}

}  // namespace inlay::simt
