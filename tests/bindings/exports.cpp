// Functions for Python's tests. Each reads `x` and writes `out`, in a way of its own.
#include <inlay/export.h>
#include <inlay/ops/linear.h>

using namespace inlay;

namespace {

const Kernel boxes("boxes", [](View x, View out) { out.store({0, 0}, x.load({0, 0}, {4, 4})); });
const Kernel pointers("pointers", [](View x, View out) { store(out.data() + arange(4), load(x.data() + arange(4))); });

}  // namespace

extern "C" const Export by_kernel, by_pointers, by_op, by_fill, by_copy, by_address, before_failing;

const Export by_kernel([](Stream stream, Tensor x, const Tensor& out) {
  boxes({.grid = {1}, .stream = stream}, x, out);
});
const Export by_pointers([](Stream stream, Tensor x, Tensor out) {
  pointers({.grid = {1}, .stream = stream}, x, out);
});
const Export by_op([](Stream stream, Tensor x, std::optional<Tensor> out) {
  ops::linear(x, x, {}, {.stream = stream, .out = out});
});
const Export by_fill([](Stream stream, const Tensor&, Tensor out) { out.select(1, 2).fill(1, stream); });
const Export by_copy([](Stream stream, Tensor x, Tensor out) { out.copy_from(x.clone(stream), stream); });
const Export by_address([](Stream, Tensor, Tensor out) { out.mark_written(); });

const Export before_failing([](Stream stream, Tensor, Tensor out) {
  out.fill(1, stream);
  throw Error("too late");
});
