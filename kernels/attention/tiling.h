// How a call is cut into tiles and splits. These choices change only the speed and the rounding.
#pragma once

#include "attention/call.h"

namespace inlay::ops::attending {

inline constexpr int64_t most_splits = 1 << 16;

/// For inputs of those dtypes. If it `may_split`, it splits the keys where the jobs would otherwise leave enough of the
/// device idle to pay for a merge.
void choose_forward_tiles(Call& call, DType queries, DType keys, bool may_split);

/// So many queries of all the heads of a group are one tile of decoding.
int64_t queries_of_a_small_tile(const Sizes& sizes);

/// As many splits of so many keys as fill the device with small tiles of `q`.
int64_t splits_for(const Tensor& q, int64_t key_heads, int64_t keys);

/// For the jobs of keys in the backward pass, with their splits. Gives whether they should also compute `dq`, which
/// they may if it is `welcome`.
bool choose_key_tiles(Call& call, DType dtype, bool welcome);

/// For the jobs of queries there.
void choose_query_tiles(Call& call, DType dtype);

/// The most rows and keys of a tile that leaves registers for a repair's cleared operands.
int small_tile(const Call& call);

bool gains_from_block_mask(const Call& call);

}  // namespace inlay::ops::attending
