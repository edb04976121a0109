// What the options make of a block of products, and which blocks are worth a visit.
#pragma once

#include "attention/jobs.h"

namespace inlay::ops::attending {

/// The blocks that a job iterates over: `position(at)` for `at` in steps of a block from `begin` to `end`.
struct BlockRange {
  /// A block mask lists this many runs of blocks at most, after their number. An entry is twice its run's number, plus
  /// 1 if the run hides nothing.
  static constexpr int64_t most_runs = 64;

  /// The blocks of `step` from `begin` to `end`.
  BlockRange(const Tile& begin, const Tile& end, int step) : begin(begin), end(end), step(step) {}

  /// Keeps to the runs that the block mask of this range lists.
  void follow(const View& block_mask);

  /// Keeps to one of so many equal `parts`.
  void divide(const Tile& part, const Tile& parts);

  /// The part of a range without a block mask that lies between those positions.
  BlockRange within(const Tile& first, const Tile& limit) const { return {max(begin, first), min(end, limit), step}; }

  Tile run_length() const;
  Tile position(const Tile& at) const;

  /// Whether the block mask says that the user's masks hide nothing there.
  std::optional<Tile> is_full(const Tile& at) const;

  Tile begin, end;
  int step;

 private:
  Tile entry(const Tile& at) const;

  std::optional<View> block_mask_;
  Tile origin_;
  Divisor run_;
};

/// For one sequence. `head` is a query head, or a column of them.
class Scores {
 public:
  Scores(const Context& context, const Sequence& sequence, const Tile& head);

  /// The steps from products to scores, between which the backward pass differentiates. The second ends with the bias.
  Tile scale(const Tile& products) const;
  Tile add_terms(const Tile& scaled, const Block& block) const;
  Tile apply_function(const Tile& scores, const Block& block) const;

  /// What ALiBi's slope is multiplied by.
  Tile distance(const Block& block) const;

  /// All the steps from products to the scores that the softmax takes.
  Tile of(const Tile& products, const Block& block, const std::optional<Tile>& is_full) const;

  /// Whether a query ignores a key, by any of the masks or because a large negative number is added to the score.
  Tile is_masked(const Block& block) const;

  /// In a repair, zeros in place of the masked products that are not finite.
  Tile cleared(const Tile& products, const Block& block) const;

  /// Hidden scores become -inf.
  Tile hide(const Tile& scores, const Block& block, const std::optional<Tile>& is_full) const;

  /// What `causal`, `window` and the sequence's ends allow; and what a boolean `bias` and `mask` do, if there is
  /// either.
  Tile is_in_window(const Block& block) const;
  std::optional<Tile> is_allowed(const Block& block) const;

  /// Zeros in place of dropped weights, which are the same in every tile of a block.
  Tile drop(const Tile& weights, const Block& block) const;
  Tile make_up_for_dropout(const Tile& sums) const;

  /// The blocks in reach of a job's windows, less those that its block mask leaves out.
  BlockRange blocks_of(const Job& job) const;

  /// The first key that any query of the sequence sees, if the window is bounded there.
  Tile first_seen_key() const;

  /// For each query, a key in its job's reach that does not depend on the other queries. Its sink counts beside that.
  Tile key_of_sink(const Block& block) const;

 private:
  BlockRange keys_in_reach(const Job& job) const;
  BlockRange queries_in_reach(const Job& job) const;
  Tile read_bias(const Block& block) const;

  const Context& context_;
  const Form& form_;
  Sequence sequence_;
  Tile head_;
  Tile shift_;  ///< From a query to the key that it is aligned with.
  Tile right_;  ///< The last key of its window, from there.
  Tile slope_;
  Tiles dropout_keys_;
  std::vector<View> tables_;
};

/// If a call has a boolean bias or a mask, and is long enough to gain by it, launches the kernels that list the runs of
/// blocks that each of its jobs must visit.
void make_block_mask(Call& call);

}  // namespace inlay::ops::attending
