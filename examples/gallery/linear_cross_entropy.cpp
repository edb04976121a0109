// Gallery: a fused loss. This is the cross-entropy of x w^T, whose logits are never stored.
//
// An inner loop makes one tile of logits, and the outer loop folds it into a running logsumexp. Several programs share
// each row's vocabulary, so that a small batch still fills the GPU, and a second kernel merges their parts.
#include <inlay/export.h>

using namespace inlay;

constexpr int depth = 64;

// parts[0] and parts[1] are [split, row]: the split's logsumexp, and the label's logit if the split has it.
const Kernel partial_losses("partial_losses", [](View x, View w, View labels, View parts, int rows, int columns) {
  Tile i = program_id(0) * rows, split = program_id(1), label = labels.load({i}, {rows}).unsqueeze(1);
  Tile top = full({rows, 1}, -inf), total = zeros({rows, 1}), chosen = zeros({rows, 1});
  for (Tile j : range(split * columns, w.extent(0), num_programs(1) * columns)) {
    Tile logits = zeros({rows, columns}), word = j + arange(columns);
    for (Tile k : range(0, x.extent(1), depth))
      logits = dot(x.load({i, k}, {rows, depth}), w.load({j, k}, {columns, depth}).t(), logits);
    logits = where(word < w.extent(0), logits, -inf);
    chosen += where(word == label, logits, 0).sum(1);
    Tile new_top = max(top, logits.max(1));
    total = total * fast::exp(top - new_top) + fast::exp(logits - new_top).sum(1);
    top = new_top;
  }
  parts(0, split, all).store({i}, (top + log(total)).squeeze(1));
  parts(1, split, all).store({i}, chosen.squeeze(1));
});

const Kernel merge_losses("merge_losses", [](View parts, View losses, int splits) {
  Tile i = program_id(0) * 128, lse = parts(0, all, all).load({0, i}, {splits, 128}), top = lse.max(0);
  Tile chosen = parts(1, all, all).load({0, i}, {splits, 128}).sum(0);
  losses.store({i}, (top + log(fast::exp(lse - top).sum(0)) - chosen).squeeze(0));
});

extern "C" const Export linear_cross_entropy;
const Export linear_cross_entropy([](Stream stream, Tensor x, Tensor w, Tensor labels, Tensor parts, Tensor losses,
                                     int rows, int columns, int warps) {
  const int tokens = x.shape()[0], splits = parts.shape()[1];
  partial_losses({.grid = {cdiv(tokens, rows), splits}, .stream = stream, .warps = warps}, x, w, labels, parts, rows,
                 columns);
  merge_losses({.grid = {cdiv(tokens, 128)}, .stream = stream}, parts, losses, splits);
});
