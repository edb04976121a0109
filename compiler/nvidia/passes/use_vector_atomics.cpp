// Marks the atomic additions of floats that `red` can do for several neighbours at once: those that are relaxed, and
// whose old values nobody looks at. Runs before layouts are assigned, which then give each thread such neighbours.
#include "analysis/contiguity.h"
#include "nvidia/passes/passes.h"

namespace inlay::nvidia {

LogicalResult use_vector_atomics(func::FuncOp kernel) {
  const bool has_vectors = instructions_of(kernel).has_vector_atomics;
  kernel.walk([&](tile::AtomicOp atomic) {
    if (atomic.getKind() != tile::AtomicKind::add || atomic.getOrder() != tile::MemoryOrder::relaxed ||
        !atomic.use_empty() || !tile::is_tile(atomic)) {
      return;
    }
    Type element = getElementTypeOrSelf(atomic);
    const bool is_native = element.isF16() || (has_vectors && (element.isBF16() || element.isF32()));
    if (is_native)
      atomic->setAttr(atomic_bytes_attribute,
                      Builder(atomic).getI64IntegerAttr(has_vectors ? vector_bytes : word_bytes));
  });
  return success();
}

}  // namespace inlay::nvidia
