// A cache of keys and values that may outgrow the device's memory.
#pragma once

#include <inlay/ops/attention.h>

#include <memory>

namespace inlay::ops {

struct KvCacheOptions {
  int64_t batch = 1;     ///< Sequences, which all have the same length.
  int64_t capacity = 0;  ///< The most keys of one.
  int64_t heads = 0;     ///< Of keys and values.
  int64_t size = 0;      ///< Of a head.
  DType dtype = bf16;

  /// The bytes of the device's memory that the cache may take, its work included.
  int64_t budget = 0;

  /// All the cache's work is in this stream's order, and on its device.
  Stream stream = {};
};

/// Who attends to the keys that are on the host.
enum class HostKeys : uint8_t {
  automatic,  ///< The CPU for a few queries, as in decoding, and the device for more.
  on_cpu,     ///< Only queries and partial results cross the bus. The call waits for the queries, and for the CPU.
  streamed,   ///< Blocks of keys pass through the device, each while the one before is worked on.
};

/// Fields mean what they do in `AttentionOptions`.
struct KvAttentionOptions {
  bool causal = true;
  std::optional<double> scale = {};
  double softcap = 0;
  std::optional<int64_t> length = {};  ///< Only so many of the keys count; by default, all.
  HostKeys host_keys = HostKeys::automatic;
  std::optional<Tensor> out = {}, lse = {};
};

/// Keeps as many of the first keys on the device as the budget allows, and the rest in pinned memory of the host.
///
///     ops::KvCache cache({.capacity = 1 << 18, .heads = 8, .size = 128, .budget = 256 << 20});
///     cache.append(k, v);
///     Tensor y = cache.attend(q).out;
class KvCache {
 public:
  /// Takes all its memory at once. Throws if the budget has no room for a block of keys.
  explicit KvCache(const KvCacheOptions& options);
  KvCache(KvCache&&) noexcept;
  KvCache& operator=(KvCache&&) noexcept;
  ~KvCache();

  /// `k` and `v` are `[batch, new keys, head, size]`, on the device.
  void append(const Tensor& k, const Tensor& v);

  /// Forgets all but the first keys.
  void truncate(int64_t length);

  /// As `attention` to all the keys would. The queries' own keys have been appended.
  AttentionResult attend(const Tensor& q, const KvAttentionOptions& options = {});

  int64_t length() const;
  int64_t device_capacity() const;  ///< How many keys of a sequence stay on the device.
  const KvCacheOptions& options() const;

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace inlay::ops
