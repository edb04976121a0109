// How programs share the work. A *job* is a block of the queries, or of the keys, of one head of one sequence.
#pragma once

#include "attention/call.h"

namespace inlay::ops::attending {

/// One sequence of the batch.
struct Sequence {
  /// Its `[length, size]` of one head of a tensor like `q`, or like `k`.
  View of_queries(const View& tensor, const Tile& head) const { return of(tensor, head, first_query, queries); }
  View of_keys(const View& tensor, const Tile& head) const { return of(tensor, head, first_key, keys); }

  /// Its `[queries]` of one head of a tensor like `lse`.
  View of_rows(const View& tensor, const Tile& head) const {
    if (tensor.rank() == 3) return tensor(index, head, all);
    return tensor(head, all).slice(0, first_query, first_query + queries);
  }

  View of(const View& tensor, const Tile& head, const Tile& first, const Tile& length) const {
    if (tensor.rank() == 4) return tensor(index, all, head, all);
    return tensor(all, head, all).slice(0, first, first + length);
  }

  Tile index, queries, keys;
  Tile first_query, first_key;  ///< Among those of all sequences.
};

struct Job {
  Sequence sequence;
  Tile head;
  Tile first;   ///< Query or key, counted in the sequence.
  Tile number;  ///< Below `jobs_of`, and the same whether or not programs are persistent.
};

/// Traces `work` for this program's jobs.
void for_each_job(const Context& context, const std::function<void(const Job&)>& work);

/// Divides a call whose tiles are chosen into jobs, of the queries unless `form.holds_keys`. Gives their number. For
/// packed sequences it launches a kernel that lists them. The rows before the first sequence and after the last get
/// jobs too, in which there is nothing to attend to, so their results and gradients are zeros.
int64_t make_jobs(Call& call);

/// Likewise without those jobs. It takes the `list` of a call just like this one if there is one, and otherwise leaves
/// its own there.
int64_t make_jobs(Call& call, std::optional<Tensor>& list);

/// Sets the number of programs. If they `may_persist` and jobs outnumber the SMs, each takes several.
void deal_jobs(Call& call, int64_t jobs, bool may_persist);

}  // namespace inlay::ops::attending
