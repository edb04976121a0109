// Gallery: linear attention. It goes by chunks, with one gate for each position and head, as in Mamba-2 and simple GLA.
//
// The loop carries a state from chunk to chunk, which is an operand of one product and the accumulator of another. Four
// products and a scan share three loaded tiles. `q(b, all, h, all)` is one head's matrix, whatever the strides are.
#include <inlay/export.h>

#include <cmath>

using namespace inlay;

// The tensors are [batch, position, head, size]; `gate` is the log of the decay, and has no size.
const Kernel attend("linear_attention", [](View q, View k, View v, View gate, View out, int size, int chunk, int part) {
  Tile first = program_id(0) * part, h = program_id(1), b = program_id(2);
  Tile causal = arange(chunk).unsqueeze(1) >= arange(chunk), state = zeros({size, part});
  for (Tile t : range(0, q.extent(1), chunk)) {
    Tile queries = q(b, all, h, all).load({t, 0}, {chunk, size}), keys = k(b, all, h, all).load({t, 0}, {chunk, size});
    Tile values = v(b, all, h, all).load({t, first}, {chunk, part}), g = gate(b, all, h).load({t}, {chunk});
    Tile decay = g.cumsum(0), total = g.sum(), column = decay.unsqueeze(1);

    Tile scores = where(causal, dot(queries, keys.t()) * fast::exp(column - decay), 0);
    Tile o = dot(queries, state.to(q.dtype())) * fast::exp(column);
    o = dot(scores.to(v.dtype()), values, o);
    out(b, all, h, all).store({t, first}, o * (1 / std::sqrt(size)));
    state = dot(keys.t(), (values * fast::exp(total - column)).to(k.dtype()), state * fast::exp(total));
  }
});

extern "C" const Export linear_attention;
const Export linear_attention([](Stream stream, Tensor q, Tensor k, Tensor v, Tensor gate, Tensor out, int chunk,
                                 int part, int warps, int stages) {
  const int size = q.shape()[3];
  attend({.grid = {cdiv(size, part), q.shape()[2], q.shape()[0]}, .stream = stream, .warps = warps, .stages = stages},
         q, k, v, gate, out, size, chunk, part);
});
