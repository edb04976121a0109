// What the backward pass knows of each query's row of scores before it starts.
#pragma once

#include "attention/scores.h"
#include "attention/sums.h"

namespace inlay::ops::attending {

/// One head's part of `[kind, head, padded queries]`. Every sequence starts a block there, so that no job of keys reads
/// another sequence's. A weight is `exp2((score - maximum) * unit - offset)`.
class Statistics {
 public:
  /// The rows of a job of keys divide this.
  static constexpr int padding = 128;

  /// The `maximum` is 0 unless `lse` is too large to hold the row's sum, which raises `Alarm::large_lse`.
  enum Kind : uint8_t { offset, delta, maximum, kinds };

  Statistics(const View& all_heads, const Form& form, const Sequence& sequence, const Tile& head)
      : view_(all_heads(all, head, all)),
        rows_(form.rows),
        start_(sequence.padded_start(sequence.first_query, padding)) {}

  Tile load(Kind kind, const Tile& first) const { return view_(int{kind}, all).load({start_ + first}, {rows_}); }
  void store(Kind kind, const Tile& first, const Tile& column) const {
    view_(int{kind}, all).store({start_ + first}, column.squeeze(1));
  }

 private:
  View view_;
  int rows_;
  Tile start_;
};

/// For a `call` whose jobs are the queries in blocks that cover those of the later kernels. Its kernel also clears
/// those of the `unsummed` that are added to, and gives each query's share of `dsinks` in a tensor like `lse`.
Tensor make_statistics(Call call, const Tensor& grad_out, const Tensor& q, const Tensor& k,
                       const AttentionResult& result, const std::vector<Parts>& unsummed,
                       const std::optional<Tensor>& sink_terms);

}  // namespace inlay::ops::attending
