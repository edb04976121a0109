// Compiles, unless BRANCH_ON_TILE is defined.
#include <inlay/language.h>

void clear_if_positive(inlay::View x, inlay::Tile n) {
#ifdef BRANCH_ON_TILE
  if (n > 0) x.store({0}, 0);
#else
  when(n > 0, [&] { x.store({0}, 0); });
#endif
}
