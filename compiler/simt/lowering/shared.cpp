#include "simt/lowering/shared.h"

#include <mlir/Dialect/Utils/IndexingUtils.h>

#include "analysis/box.h"

namespace inlay::simt {
namespace {

/// How many consecutive registers are in consecutive cells, aligned, and either all elements or all surplus.
int64_t vector_of(const Placement& placement, const Piece& piece, int64_t element_bytes) {
  if (placement.layout.registers.empty()) return 1;
  const int inner = placement.layout.registers[0].axis;
  if (placement.strides[inner] != 1) return 1;
  int64_t vector = vector_bytes / element_bytes;
  for (int64_t factor :
       {placement.layout.vector(inner), placement.shape[inner], placement.first, piece.begin, piece.end}) {
    vector = std::gcd(vector, factor);
  }
  for (auto [axis, stride] : llvm::enumerate(placement.strides)) {
    if (std::cmp_not_equal(axis, inner) && placement.shape[axis] > 1) vector = std::gcd(vector, stride);
  }
  return vector;
}

/// Visits each vector of registers that, in some thread, lies in the piece.
void for_each_vector(Threads& threads, const Placement& placement, const Piece& piece, Type element,
                     function_ref<void(int64_t r, int64_t size, llvm::Value* pointer, llvm::Value* present)> visit) {
  llvm::IRBuilderBase& builder = threads.builder;
  const Layout& layout = placement.layout;
  int64_t least = 0, most = 0;
  for (auto [axis, stride] : llvm::enumerate(placement.strides)) {
    (stride < 0 ? least : most) += stride * (reach(layout.lanes, axis) + reach(layout.warps, axis));
  }
  llvm::Type* type = threads.arithmetic.memory_type_of(element);
  llvm::Value* own = threads.offset(layout, placement.strides);
  llvm::Value* start = builder.CreateGEP(type, threads.shared_at(piece.offset), own);
  auto constant = [&](int64_t value) { return llvm::ConstantInt::getSigned(builder.getInt32Ty(), value); };

  const int64_t vector = vector_of(placement, piece, tile::element_bytes(element)), size = piece.end - piece.begin;
  for (int64_t r = 0; r < count(layout.registers); r += vector) {
    const Coordinates position = coordinates(layout.registers, r, placement.shape.size());
    const int64_t cell = placement.first + linearize(position, placement.strides) - piece.begin;
    if (cell + most < 0 || cell + least >= size) continue;
    llvm::Value* present = threads.holds_element(layout, placement.shape, position);
    if (cell + least < 0 || cell + most >= size) {
      present = threads.both(present, builder.CreateICmpULT(builder.CreateAdd(own, constant(cell)), constant(size)));
    }
    visit(r, vector, builder.CreateGEP(type, start, constant(cell)), present);
  }
}

void read_piece(Threads& threads, const Placement& placement, const Piece& piece, Type element, Registers& values) {
  for_each_vector(
      threads, placement, piece, element, [&](int64_t r, int64_t size, llvm::Value* pointer, llvm::Value* present) {
        llvm::Value* vector = threads.load_if(present, pointer, threads.pack(ArrayRef(values).slice(r, size)));
        llvm::copy(threads.unpack(vector, element), values.begin() + r);
      });
}

/// For each register of `to`, the register of `from` at the same position, once axes of extent 1 are ignored.
Registers rename(const Registers& values, const Layout& from, Extents shape, const Layout& to) {
  std::map<Coordinates, llvm::Value*> by_position;
  for (auto [r, value] : llvm::enumerate(values)) by_position[coordinates(from.registers, r, shape.size())] = value;
  Registers renamed;
  for (int64_t r = 0; r < count(to.registers); ++r) {
    Coordinates position = coordinates(to.registers, r, shape.size());
    for (auto [index, extent] : llvm::zip(position, shape)) index *= extent != 1;
    renamed.push_back(by_position.at(position));
  }
  return renamed;
}

}  // namespace

void write_piece(Threads& threads, const Placement& placement, const Piece& piece, Type element,
                 const Registers& values) {
  llvm::Value* owner = threads.is_owner(placement.layout);
  for_each_vector(
      threads, placement, piece, element, [&](int64_t r, int64_t size, llvm::Value* pointer, llvm::Value* present) {
        threads.store_if(threads.both(owner, present), pointer, threads.pack(ArrayRef(values).slice(r, size)));
      });
}

SmallVector<Registers> pass_through(Threads& threads, Operation* op, const Exchange& exchange, ArrayRef<Cargo> cargo) {
  const SharedRange scratch = SharedRange::of(op);
  const int64_t room = llvm::alignDown(scratch.bytes / exchange.cell_bytes, Exchange::granule);
  SmallVector<Registers> results;
  for (const Cargo& tile : cargo) {
    results.emplace_back(count(exchange.reader.layout.registers),
                         llvm::Constant::getNullValue(threads.arithmetic.type_of(tile.element)));
  }
  for (int64_t begin = 0; begin < exchange.cells; begin += room) {
    SmallVector<Piece> pieces;
    int64_t offset = scratch.offset;
    for (const Cargo& tile : cargo) {
      pieces.push_back({std::exchange(offset, offset + room * tile::element_bytes(tile.element)), begin, begin + room});
    }
    if (begin > 0) threads.barrier();
    for (auto [tile, piece] : llvm::zip(cargo, pieces)) {
      for (auto [writer, part] : llvm::zip(exchange.writers, tile.parts))
        write_piece(threads, writer, piece, tile.element, part);
    }
    threads.barrier();
    for (auto [tile, piece, result] : llvm::zip(cargo, pieces, results))
      read_piece(threads, exchange.reader, piece, tile.element, result);
  }
  return results;
}

void emit_rearrangement(Threads& threads, Operation* op) {
  Value source = op->getOperand(0), result = op->getResult(0);
  if (const std::optional<Exchange> exchange = exchange_of(op, threads.crew)) {
    const Cargo cargo{getElementTypeOrSelf(source),
                      llvm::map_to_vector<1>(op->getOperands(), [&](Value part) { return threads.get(part); })};
    return threads.set(result, pass_through(threads, op, *exchange, cargo)[0]);
  }
  if (isa<tile::PermuteOp, tile::ReshapeOp>(op)) return threads.set(result, threads.get(source));
  threads.set(result, rename(threads.get(source), layout_of(source), tile::shape_of(source), layout_of(result)));
}

}  // namespace inlay::simt
