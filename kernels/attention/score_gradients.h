// The gradients of what changes the scores: `bias`, `alibi_slopes` and the `tables`. Jobs of queries compute them.
#pragma once

#include "attention/scores.h"
#include "attention/sums.h"

namespace inlay::ops::attending {

/// The tensors that those jobs write, in the order of `Term`. There are none if no such gradient is wanted.
using Terms = std::vector<std::optional<Tensor>>;
enum Term : uint8_t { bias_terms, slope_terms, first_table_terms };

/// Checks the options' `dbias`, `dslopes`, `dsinks` and `dtables`, and gives whether there are any terms.
bool check_score_gradients(Arguments& arguments, const AttentionOptions& options);

/// For a `call` whose tiles are chosen. Those of the slopes are like `lse`; the others may join the `unsummed`.
Terms make_terms(Call& call, const Shape& lse_shape, std::vector<Parts>& unsummed);

/// `ds` is the gradient of a block's `changed` scores, which the score function has made of the `biased` ones. Gives
/// each row's share of the slope's gradient.
Tile add_to_terms(const Context& context, const Extras& terms, const Job& job, const Scores& scores, const Block& block,
                  const Tile& biased, const Tile& changed, const Tile& ds);

}  // namespace inlay::ops::attending
