// A cache of keys and values that may outgrow the device's memory.
#pragma once

#include <inlay/ops/attention.h>

#include <memory>

namespace inlay::ops {

/// The sizes of a `KvCache`, and its budget.
struct KvCacheOptions {
  int64_t batch = 1;     ///< The number of sequences, which all have the same length.
  int64_t capacity = 0;  ///< The most keys that a sequence can have.
  int64_t heads = 0;     ///< The number of key and value heads.
  int64_t size = 0;      ///< The head size.
  DType dtype = bf16;

  /// How many bytes of the device's memory the cache may take, scratch space included.
  int64_t budget = 0;

  /// The cache does all its work in this stream, and lives on its device.
  Stream stream = {};
};

/// Which processor attends to the keys that are in the host's memory.
enum class HostKeys : uint8_t {
  automatic,  ///< The CPU for a few queries, as in decoding, and the device for more.
  on_cpu,     ///< The CPU. Only queries and partial results cross the bus, and the call blocks until it is done.
  streamed,   ///< The device. Each block of keys is copied to it while it works on the block before.
};

/// The options of `KvCache::attend`. Fields without a comment mean what they do in `AttentionOptions`.
struct KvAttentionOptions {
  bool causal = true;
  std::optional<double> scale = {};
  double softcap = 0;
  std::optional<int64_t> length = {};  ///< Attends to only this many of the first keys. The default is all.
  HostKeys host_keys = HostKeys::automatic;
  std::optional<Tensor> out = {}, lse = {};
};

/// Holds keys and values for contexts that are too long for the device's memory. It keeps as many of the first keys on
/// the device as the budget allows, and the rest in pinned memory of the host.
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

  /// Adds keys and values to each sequence. Both are `[batch, new keys, head, size]`, on the device.
  void append(const Tensor& k, const Tensor& v);

  /// Forgets all but the first `length` keys.
  void truncate(int64_t length);

  /// Returns what `attention` to the cached keys would. Append the queries' own keys first.
  AttentionResult attend(const Tensor& q, const KvAttentionOptions& options = {});

  int64_t length() const;           ///< How many keys each sequence has.
  int64_t device_capacity() const;  ///< How many keys of a sequence stay on the device.
  const KvCacheOptions& options() const;

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace inlay::ops
