// Sequences of unequal length, without their padding.
//
//   padded  a b . .     packed  a b c d e     starts  0 2 2 5
//           . . . .
//           . c d e
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace inlay::ops {

struct OutputOptions {
  Stream stream = {};
  std::optional<Tensor> out = {};  ///< Must not overlap an input.
};

/// The `i32[batch + 1]` starts of sequences with these integer lengths, and their end. A negative length, or a sum past
/// 2^31 - 1, fails the next synchronization.
Tensor prefix_sums(const Tensor& lengths, const OutputOptions& options = {});

struct PackingOptions {
  /// The number of packed rows. With it nothing waits for the device, so a graph can capture the work; more tokens than
  /// this fail the next synchronization. Without it, the tokens are counted and there are just as many rows.
  std::optional<int64_t> max_tokens = {};
  Stream stream = {};
};

/// Where the tokens of a padded batch are in its packed form, and back. All three tensors are `i32`.
///
///     const ops::Packing packing = ops::Packing::of_mask(mask);
///     Tensor y = ops::unpack(layer(ops::pack(x, packing), packing.starts), packing);
struct Packing {
  /// `mask` is `[batch, length]` of any dtype, with 1 for a token and 0 for padding, in any pattern.
  static Packing of_mask(const Tensor& mask, const PackingOptions& options = {});

  /// Sequence b has the first `lengths[b]` of `length` places.
  static Packing of_lengths(const Tensor& lengths, int64_t length, const PackingOptions& options = {});

  Tensor starts;  ///< `[batch + 1]`, as `attention` takes them.
  Tensor rows;    ///< `[batch, length]`: each token's packed row, and -1 for padding.
  Tensor places;  ///< `[rows]`: each row's `b * length + column`, and -1 past the last token.
};

/// `[batch, length, ...]` of any dtype to `[rows, ...]`. Rows past the last token are 0.
Tensor pack(const Tensor& padded, const Packing& packing, const OutputOptions& options = {});

/// The way back. The padding is 0.
Tensor unpack(const Tensor& packed, const Packing& packing, const OutputOptions& options = {});

/// The rows of a `[rows, width]` table that some integers name.
struct Lookup {
  Tensor table, ids;
};

/// The sum of lookups whose ids have one shape: `[that shape..., width]`, in the dtype of the first table. An id
/// outside its table fails the next synchronization.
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

struct PoolOptions {
  Pooling pooling = Pooling::mean;
  bool normalize = false;  ///< To length 1, so that dot products are cosines.
  Stream stream = {};
  std::optional<Tensor> out = {};
};

/// `[rows, width]` to one row for each sequence. An empty sequence gives zeros.
///
///     Tensor sentences = ops::pool(hidden, starts, {.normalize = true});
Tensor pool(const Tensor& packed, const Tensor& starts, const PoolOptions& options = {});

}  // namespace inlay::ops
