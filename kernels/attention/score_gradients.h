// The gradients of what changes the scores: `bias`, `alibi_slopes` and the `tables`.
#pragma once

#include "attention/jobs.h"
#include "attention/sums.h"

namespace inlay::ops::attending {

/// Checks the options' `dbias`, `dslopes`, `dsinks` and `dtables`.
void check_score_gradients(Arguments& arguments, const AttentionOptions& options);

/// What a `call`'s jobs of queries give to `add_to_bias`. It may join the `unsummed`.
Tensor make_bias_terms(Call& call, const Tensor& dbias, std::vector<Parts>& unsummed);
void add_to_bias(const View& terms, const Job& job, const Block& block, const Tile& gradient);

/// What jobs of keys give to `add_to_tables`, with the gradient of the scores that the user's function has `changed`.
std::vector<std::optional<Tensor>> make_table_terms(const Call& call, std::vector<Parts>& unsummed);
void add_to_tables(const Context& context, const Extras& terms, const Tile& changed, const Tile& gradient);

}  // namespace inlay::ops::attending
