// Chooses the number of warps from the largest tile, unless the user or the target has chosen already.
#include "simt/passes/passes.h"

namespace inlay::simt {

LogicalResult choose_warps(func::FuncOp kernel) {
  Options options = Options::of(kernel);
  const int64_t most_warps = options.max_threads / options.lanes;
  if (options.warps < 0 || options.warps > most_warps) {
    return kernel.emitError("a program has 1 to ")
           << most_warps << " warps on " << options.target << ", not " << options.warps;
  }
  if (options.warps > 0) return success();

  int64_t elements = 1;
  bool multiplies = false;
  kernel.walk([&](Operation* op) {
    for (Type type : op->getResultTypes()) elements = std::max(elements, llvm::product_of(tile::shape_of(type)));
    multiplies |= isa<tile::DotOp>(op);
  });

  // The more warps there are already, the more elements a thread must have before they double: at first a vector's
  // worth is enough, and in the end only a shortage of registers is, since more threads get fewer of them.
  auto enough_for = [&](int64_t warps) { return warps < 4 ? 4 : warps < 8 ? 16 : multiplies ? 128 : 32; };
  options.warps = 1;
  while (2 * options.warps <= most_warps && elements > options.warps * options.lanes * enough_for(options.warps)) {
    options.warps *= 2;
  }
  options.attach_to(kernel);
  return success();
}

}  // namespace inlay::simt
