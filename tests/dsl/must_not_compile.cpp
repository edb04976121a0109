// Compiles, unless one of these mistakes is defined.
#include <inlay/inlay.h>

using namespace inlay;

void clear_if_positive(View x, Tile n) {
#ifdef BRANCH_ON_TILE
  if (n > 0) x.store({0}, 0);
#else
  when(n > 0, [&] { x.store({0}, 0); });
#endif
}

#ifdef POINTER_PARAMETER
Kernel kernel("k", [](float*) {});
#elif defined(TENSOR_PARAMETER)
Kernel kernel("k", [](Tensor) {});
#elif defined(CONSTANT_WITHOUT_EQUALITY)
struct Options {};
Kernel kernel("k", [](Options) {});
#elif defined(RETURNED_TILE)
Kernel kernel("k", [](Tile n) { return n; });
#endif
