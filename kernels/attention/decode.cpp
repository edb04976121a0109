// Attention to a cache, which is the forward pass with each sequence's length, and perhaps its pages, on the device.
//
// Packed queries take two launches, since the host does not know their lengths: one of large tiles for the sequences
// that are being prefilled, and one of small tiles and many splits for those with a few queries.
#include <algorithm>

#include "attention/forward.h"
#include "attention/tiling.h"

namespace inlay::ops {
namespace {

using namespace attending;

/// Gives how many keys a sequence can have.
int64_t check_pages(Arguments& arguments, const Sizes& sizes, const Tensor& q, const Tensor& k_cache,
                    const std::optional<Tensor>& page_table) {
  if (!page_table) {
    if (k_cache.shape()[0] == sizes.batch) return sizes.keys;
    arguments.refuse("q, " + to_string(q) + ", and k, " + to_string(k_cache) +
                     ", differ in batch size, which needs a page_table");
  }
  arguments.placed("page_table", *page_table);
  const int64_t pages = page_table->rank() == 0 ? 1 : page_table->shape()[-1];
  arguments.exactly("page_table", *page_table, {sizes.batch, pages}, i32);
  return std::min(std::min(pages, max_length) * sizes.keys, max_length);
}

}  // namespace

AttentionResult attention_decode(const Tensor& q, const Tensor& k_cache, const Tensor& v_cache, const Tensor& lengths,
                                 const DecodeOptions& options) {
  Arguments arguments("attention_decode");
  Sizes sizes = check_heads(arguments, q, k_cache, v_cache, options.q_starts, true);
  arguments.exactly("lengths", lengths, {sizes.batch}, i32);
  arguments.in_range("splits", options.splits, 0, most_splits);
  sizes.keys = check_pages(arguments, sizes, q, k_cache, options.page_table);
  const AttentionOptions common = {.causal = options.causal,
                                   .scale = options.scale,
                                   .window = options.window,
                                   .softcap = options.softcap,
                                   .alibi_slopes = options.alibi_slopes,
                                   .sinks = options.sinks,
                                   .q_starts = options.q_starts,
                                   .score = options.score,
                                   .mask = options.mask,
                                   .tables = options.tables,
                                   .q_scale = options.q_scale,
                                   .k_scale = options.k_scale,
                                   .v_scale = options.v_scale,
                                   .stream = options.stream,
                                   .out = options.out,
                                   .lse = options.lse};
  Call call(arguments, q, sizes, common);
  if (call.form.is_invariant && options.splits > 0) arguments.refuse("splits cannot be chosen with batch invariance");
  AttentionResult result = make_result(arguments, call, q, k_cache, v_cache);
  if (result.lse.elements() == 0) return result;
  call.lengths = lengths;
  call.pages = options.page_table;
  call.form.page_size = static_cast<int>(options.page_table ? std::max<int64_t>(k_cache.shape()[1], 1) : 0);
  call.form.is_latent = v_cache.data() == k_cache.data() && v_cache.strides() == k_cache.strides() &&
                        sizes.value_size == call.form.value_size && sizes.value_size <= sizes.key_size;

  auto launch = [&](Call& part) {
    choose_forward_tiles(part, q.dtype(), k_cache.dtype(), options.splits == 0);
    if (options.splits > 0) part.schedule.splits = options.splits;
    attend(part, q, k_cache, v_cache, result);
  };
  if (options.q_starts) {
    call.few_queries = queries_of_a_small_tile(sizes);
    Call prefills = call;
    launch(prefills);
    call.takes_the_few = true;
  }
  if (sizes.batch > 0) launch(call);
  return result;
}

}  // namespace inlay::ops
