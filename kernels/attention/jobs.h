// How programs share the work. A *job* is a block of the queries, or of the keys, of one head of one sequence.
#pragma once

#include "attention/call.h"

namespace inlay::ops::attending {

/// One sequence of the batch.
struct Sequence {
  /// Its `[length, size]` of one head of a tensor like `q`, or like `k`.
  View of_queries(const View& tensor, const Tile& head) const {
    return of(tensor.select(-2, head), first_query, queries);
  }
  View of_keys(const View& tensor, const Tile& head) const { return of(tensor.select(-2, head), first_key, keys); }

  /// Its `[head, queries]` of a tensor like `lse`.
  View of_rows(const View& tensor) const {
    return tensor.rank() == 3 ? tensor.select(0, index) : tensor.slice(1, first_query, first_query + queries);
  }

  /// Its part of a tensor that has `rank` axes if it is packed, and otherwise one more.
  View of(const View& tensor, const Tile& first, const Tile& length, int rank = 2) const {
    return tensor.rank() > rank ? tensor.select(0, index) : tensor.slice(0, first, first + length);
  }

  /// Where it starts among all sequences, if each starts a block of `size`. `first` is its first query or key.
  Tile padded_start(const Tile& first, int64_t size) const { return (first / size + index) * size; }

  Tile index, queries, keys;
  Tile first_query, first_key;  ///< Among those of all sequences.
};

/// The rows that `padded_start` needs for sequences of `length`, or packed ones of that length in all.
int64_t padded_rows(const Call& call, int64_t length, int64_t size);

/// Which scores a tile holds. Queries run down it, unless it is `transposed`.
struct Block {
  Block with_queries(const Tile& first, int count) const;
  Block with_keys(const Tile& first, int count) const;

  bool transposed = false;
  Tile first_query, first_key;
  Tile query, key;  ///< Positions in the sequence, which broadcast to the tile.
};

struct Job {
  /// `unit` counts the heads, and then the splits. `rank` counts the sequence's blocks.
  Job(const Context& context, const Sequence& sequence, const Tile& unit, const Tile& rank, const Tile& line);

  Tile exists() const { return first < (form.holds_keys ? sequence.keys : sequence.queries); }

  /// Its rows of a tensor like `q`, or like `k` if it holds keys, from a `column` on.
  Tile load(const View& tensor, int size, int column = 0) const;
  void store(const View& tensor, const Tile& tile) const;

  /// Its queries' column of a tensor like `lse`.
  Tile load_column(const View& tensor, const Tile& fill = 0) const;
  void store_column(const View& tensor, const Tile& column) const;

  /// Its part of a result, which has a first axis for the splits if there are any.
  View part_of(const View& result) const { return form.is_split ? result.select(0, split) : result; }

  const Form& form;
  Sequence sequence;
  Tile head;  ///< A key head if it holds keys, and otherwise a query head, or with `folds_heads` a column of them.
  Tile key_head;
  Tile first, last;  ///< Query or key, counted in the sequence.
  Block block;       ///< With the positions that it holds.
  Tile split;
  Tile line;  ///< Numbers the blocks of all sequences, whatever their heads and splits.
};

/// Traces `work` for this program's jobs, or for those of them that are `needed`.
void for_each_job(const Context& context, const std::function<void(const Job&)>& work,
                  const std::function<Tile(const Job&)>& needed = nullptr);

/// Divides a call whose tiles are chosen into jobs, of the queries unless `form.holds_keys`, and deals them to
/// programs. Each of its `lines` has a job for every split of every head, or of so many `heads`. For packed sequences
/// it launches a kernel that lists the lines, unless the call already has the right list.
void deal_jobs(Call& call, std::optional<int64_t> heads = {});

/// For calls that differ only in their values, as a model's layers do: the first leaves its `list` for the others. Rows
/// outside all packed sequences are left as they are.
void deal_like_others(Call& call, std::optional<Tensor>& list);

void set_programs(Call& call, int64_t count);

}  // namespace inlay::ops::attending
