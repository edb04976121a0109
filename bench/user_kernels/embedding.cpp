// An embedding's lookup, and its gradient by atomic additions in the table's own dtype.
#include <inlay/export.h>

using namespace inlay;

const Kernel look_up("embedding", [](View table, View ids, View out, int rows, int columns) {
  Tile i = program_id(1) * rows, j = program_id(0) * columns;
  out.store({i, j}, table.gather({ids.load({i}, {rows}).unsqueeze(1), j + arange(columns)}));
});

const Kernel add_rows("embedding_backward", [](View table, View ids, View gradient, int rows, int columns) {
  Tile i = program_id(1) * rows, j = program_id(0) * columns, id = ids.load({i}, {rows}, -1).unsqueeze(1);
  table.scatter_add({id, j + arange(columns)}, gradient.load({i, j}, {rows, columns}));
});

template <auto& kernel>
void launch(Stream stream, Tensor table, Tensor ids, Tensor x, int rows, int columns, int warps) {
  kernel({.grid = {cdiv(x.shape()[1], columns), cdiv(x.shape()[0], rows)}, .stream = stream, .warps = warps}, table,
         ids, x, rows, columns);
}

extern "C" const Export embedding(launch<look_up>), embedding_backward(launch<add_rows>);
