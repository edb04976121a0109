// A kernel of one's own, for Python to call: out = silu(gate) * up. swiglu.py is the other half.
#include <inlay/export.h>
using namespace inlay;

const Kernel swiglu_kernel("swiglu", [](View gate, View up, View out) {
  Tile i = program_id(0) * 1024, g = gate.load({i}, {1024}).to(f32);
  out.store({i}, g * sigmoid(g) * up.load({i}, {1024}));
});

extern "C" const Export swiglu;
const Export swiglu([](Stream stream, Tensor gate, Tensor up, Tensor out) {
  swiglu_kernel({.grid = {cdiv(out.elements(), 1024)}, .stream = stream}, gate.reshape({-1}), up.reshape({-1}),
                out.reshape({-1}));
});
