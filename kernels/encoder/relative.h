// DeBERTa's attention, where a score is q.k + q.Kr[d] + k.Qr[d] for the distance d from the key to the query.
#pragma once

#include <inlay/ops/attention.h>

#include "encoder/families.h"

namespace inlay::ops::encoding {

/// Kr and Qr, as `[distances, head, size]`. Distance 0 is in the middle, and the two ends stand for all beyond them.
struct DistanceTables {
  std::optional<Tensor> keys, queries;
};

/// For each row of those tables, the relative embedding that it is made from.
std::vector<int32_t> embeddings_by_distance(const RelativeConfig& config);

/// Like `attend_again` on packed sequences, with `options.out` and no `lse`. `positions` rise within each sequence.
void attend_relatively(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& positions,
                       const DistanceTables& tables, const AttentionOptions& options, std::optional<Tensor>& list);

}  // namespace inlay::ops::encoding
