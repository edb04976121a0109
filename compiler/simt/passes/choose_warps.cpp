// Chooses the number of warps from the largest tile, unless the user or the target has chosen already.
#include "analysis/box.h"
#include "simt/passes/passes.h"

namespace inlay::simt {
namespace {

/// A width of 5120 is 20 vectors for each lane, which 8 warps cannot share out. Gives a count that leaves no slot
/// padding and no vector narrower: the same, or half of it, or else the nearest.
int64_t fitted(Type tile, int64_t warps, int64_t most_warps, int64_t lanes) {
  ArrayRef<int64_t> shape = tile::shape_of(tile);
  const int inner = static_cast<int>(shape.size()) - 1;
  const int64_t vector = vector_bytes / tile::element_bytes(tile);
  auto layout_for = [&](int64_t count) { return Layout::coalesced(shape, inner, vector, {lanes, count}); };
  auto fits = [&](int64_t count) {
    const Layout layout = layout_for(count);
    return simt::count(layout.registers) * lanes * count == llvm::product_of(shape) &&
           layout.vector(inner) % std::gcd(vector, layout_for(warps).vector(inner)) == 0;
  };
  if (!fits(warps) && warps > 1 && fits(warps / 2)) return warps / 2;
  for (int64_t distance = 0; distance < warps; ++distance) {
    if (2 * distance < warps && fits(warps - distance)) return warps - distance;
    if (warps + distance <= most_warps && fits(warps + distance)) return warps + distance;
  }
  return warps;
}

}  // namespace

LogicalResult choose_warps(func::FuncOp kernel) {
  Options options = Options::of(kernel);
  const int64_t most_warps = options.max_threads / options.lanes;
  if (options.warps < 0 || options.warps > most_warps) {
    return kernel.emitError("a program has 1 to ")
           << most_warps << " warps on " << options.target << ", not " << options.warps;
  }
  if (options.warps > 0) return check_unrolling(kernel);

  int64_t elements = 1;
  bool multiplies = false;
  RankedTensorType largest_load;
  kernel.walk([&](Operation* op) {
    for (Type type : op->getResultTypes()) elements = std::max(elements, llvm::product_of(tile::shape_of(type)));
    multiplies |= isa<tile::DotOp>(op);
    auto load = dyn_cast<tile::LoadOp>(op);
    if (load && (!largest_load || load.getType().getNumElements() > largest_load.getNumElements()))
      largest_load = load.getType();
  });

  // The more warps there are already, the more elements a thread must have before they double: at first a vector's
  // worth is enough, and in the end only a shortage of registers is, since more threads get fewer of them.
  auto enough_for = [&](int64_t warps) { return warps < 4 ? 4 : warps < 8 ? 16 : multiplies ? 128 : 32; };
  options.warps = 1;
  while (2 * options.warps <= most_warps && elements > options.warps * options.lanes * enough_for(options.warps)) {
    options.warps *= 2;
  }
  if (!multiplies && largest_load && largest_load.getNumElements() == elements)
    options.warps = fitted(largest_load, options.warps, most_warps, options.lanes);
  options.attach_to(kernel);
  return check_unrolling(kernel);
}

}  // namespace inlay::simt
