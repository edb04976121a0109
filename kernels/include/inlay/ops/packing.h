// Sequences of unequal length, without their padding.
//
//     padded  a b . .     packed  a b c d e     starts  0 2 2 5
//             . . . .
//             . c d e
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace inlay::ops {

/// The options of an op that has no others.
struct OutputOptions {
  Stream stream = {};              ///< The stream to work in.
  std::optional<Tensor> out = {};  ///< Where to put the result, instead of a new tensor.
};

/// Gives the first row of each sequence and the end of the last, as `i32[batch + 1]`, from their integer lengths. A
/// negative length, or a sum over 2^31 - 1, makes the next synchronization throw.
Tensor prefix_sums(const Tensor& lengths, const OutputOptions& options = {});

/// The options of `Packing::of_mask` and `Packing::of_lengths`.
struct PackingOptions {
  /// The number of packed rows. If it is given, the host does not wait for the device, so a CUDA graph can capture the
  /// work, and more tokens than this make the next synchronization throw. By default there is one row for each token.
  std::optional<int64_t> max_tokens = {};
  Stream stream = {};  ///< The stream to work in.
};

/// Maps the tokens of a padded batch to packed rows, and back. All three tensors are `i32`.
///
///     const ops::Packing packing = ops::Packing::of_mask(mask);
///     Tensor y = ops::unpack(layer(ops::pack(x, packing), packing.starts), packing);
struct Packing {
  /// Packs by a `[batch, length]` mask of any dtype, which has 1 for a token and 0 for padding, in any pattern.
  static Packing of_mask(const Tensor& mask, const PackingOptions& options = {});

  /// Packs a batch that is padded on the right to `length`, and whose sequence b has `lengths[b]` tokens.
  static Packing of_lengths(const Tensor& lengths, int64_t length, const PackingOptions& options = {});

  Tensor starts;  ///< `[batch + 1]`: the first row of each sequence, as `attention` and `pool` take them.
  Tensor rows;    ///< `[batch, length]`: each token's packed row, and -1 for padding.
  Tensor places;  ///< `[rows]`: each row's `b * length + column`, and -1 past the last token.
};

/// Removes the padding: `[batch, length, ...]` of any dtype becomes `[rows, ...]`. Rows past the last token are 0.
Tensor pack(const Tensor& padded, const Packing& packing, const OutputOptions& options = {});

/// Restores the padding, as zeros: `[rows, ...]` becomes `[batch, length, ...]`.
Tensor unpack(const Tensor& packed, const Packing& packing, const OutputOptions& options = {});

/// A `[rows, width]` table of embeddings, and the integers that pick its rows.
struct Lookup {
  Tensor table, ids;
};

/// Looks up embeddings, and adds those of several tables. All the ids have one shape. The result has that shape and
/// then `width`, in the dtype of the first table. An id outside its table makes the next synchronization throw.
///
///     Tensor x = ops::embed({{words, ids}, {places, positions}});
Tensor embed(const std::vector<Lookup>& lookups, const OutputOptions& options = {});

/// How `pool` makes one row of a sequence's rows.
enum class Pooling : uint8_t {
  mean,           ///< Their mean.
  first,          ///< The first row, which for BERT is that of `[CLS]`.
  max,            ///< The maximum of each column.
  last,           ///< The last row.
  mean_sqrt_len,  ///< Their sum, divided by the square root of their number.
  weighted_mean,  ///< Their mean with the weights 1, 2, 3 and so on.
};

/// The options of `pool`.
struct PoolOptions {
  Pooling pooling = Pooling::mean;  ///< How the rows are combined.
  bool normalize = false;           ///< Scales each result to length 1, so that dot products are cosines.
  Stream stream = {};               ///< The stream to work in.
  std::optional<Tensor> out = {};   ///< Where to put the result, instead of a new tensor.
};

/// Reduces packed `[rows, width]` to one row for each sequence. An empty sequence gives zeros.
///
///     Tensor sentences = ops::pool(hidden, starts, {.normalize = true});
Tensor pool(const Tensor& packed, const Tensor& starts, const PoolOptions& options = {});

}  // namespace inlay::ops
