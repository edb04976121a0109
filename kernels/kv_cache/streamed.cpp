// Prefill: the host's keys pass through two buffers on the device, in a stream that copies while the other attends.
//
// The work goes a key head at a time. That keeps the partial results small, so many queries share each copy, and a few
// thousand of them take as long as it does.
#include <algorithm>
#include <bit>

#include "attention/forward.h"
#include "kv_cache/state.h"

namespace inlay::ops {
namespace {

class Streamer {
 public:
  Streamer(const KvCache::State& cache, const KvAttentionOptions& options)
      : cache_(cache), stream_(cache.options.stream), options_(options) {
    cache.copies.wait(stream_.record());  // The keys have been appended, and the buffers are free.
  }

  /// `q` has one sequence, the heads of one group, and no more rows than a block has keys.
  void attend(const Tensor& q, const KeysAndValues& resident, const KeysAndValues& spilled,
              const AttentionResult& result) {
    const int64_t block = cache_.staging[0].length();
    const AttentionResult sums = {cache_.sums.slice(0, 0, q.elements()).reshape(q.shape()), result.lse};
    attention(q, resident.k, resident.v, into(result, false));
    // Counted from the end, only the last block meets the causal mask.
    for (int64_t end = spilled.length(); end > 0; end -= block) {
      const bool is_first = end == spilled.length(), is_last = end <= block;
      const KeysAndValues staged = stage(spilled.slice(1, std::max<int64_t>(end - block, 0), end));
      attending::attend_further(is_first ? result : sums, q, staged.k, staged.v,
                                into(is_last ? result : sums, is_first && options_.causal));
      freed_[turn_++ % 2] = stream_.record();
    }
  }

 private:
  KeysAndValues stage(const KeysAndValues& block) {
    KeysAndValues buffer = cache_.staging[turn_ % 2].slice(1, 0, block.length());
    if (const std::optional<Event>& freed = freed_[turn_ % 2]) cache_.copies.wait(*freed);
    buffer.k.copy_from(block.k, cache_.copies);
    buffer.v.copy_from(block.v, cache_.copies);
    stream_.wait(cache_.copies.record());
    return buffer;
  }

  AttentionOptions into(const AttentionResult& result, bool causal) const {
    return {.causal = causal,
            .scale = options_.scale,
            .softcap = options_.softcap,
            .stream = stream_,
            .out = result.out,
            .lse = result.lse};
  }

  const KvCache::State& cache_;
  const Stream& stream_;
  const KvAttentionOptions& options_;
  std::optional<Event> freed_[2];
  int64_t turn_ = 0;
};

}  // namespace

void attend_streamed(const KvCache::State& cache, const SpilledCall& call, const Arguments& arguments) {
  const int64_t queries = call.q.shape()[1], group = call.q.shape()[2] / cache.options.heads;
  const int64_t room = cache.sums.elements() / (group * cache.options.size);
  if (room == 0) arguments.refuse("the budget has no room for the results of " + std::to_string(group) + " heads");
  const auto rows = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(room, cache.staging[0].length())));

  Streamer streamer(cache, call.options);
  for (int64_t sequence = 0; sequence < cache.options.batch; ++sequence) {
    for (int64_t head = 0; head < cache.options.heads; ++head) {
      auto of_group = [&](const Tensor& tensor, int axis) {
        return tensor.slice(0, sequence, sequence + 1).slice(axis, head * group, (head + 1) * group);
      };
      auto of_head = [&](const KeysAndValues& keys) {
        return keys.slice(0, sequence, sequence + 1).slice(2, head, head + 1);
      };
      for (int64_t begin = 0; begin < queries; begin += rows) {
        const int64_t end = std::min(begin + rows, queries), unseen = call.options.causal ? queries - end : 0;
        streamer.attend(
            of_group(call.q, 2).slice(1, begin, end), of_head(cache.resident),
            of_head(call.spilled).slice(1, 0, call.spilled.length() - unseen),
            {of_group(call.result.out, 2).slice(1, begin, end), of_group(call.result.lse, 1).slice(2, begin, end)});
      }
    }
  }
}

}  // namespace inlay::ops
