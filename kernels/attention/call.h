// What the host tells attention's kernels beside their main tensors: constants, numbers, and optional tensors.
#pragma once

#include <inlay/inlay.h>
#include <inlay/ops/attention.h>

#include <string>
#include <tuple>

#include "arguments.h"
#include "attention/divisor.h"

namespace inlay::ops::attending {

inline constexpr int64_t max_head_size = 256, max_length = (int64_t{1} << 31) - (1 << 21);

/// The sizes of latent attention, which only `attention_decode` takes.
inline constexpr int64_t max_cached_key_size = 576, max_cached_value_size = 512;

constexpr bool is_f8(DType dtype) { return dtype == f8e4m3 || dtype == f8e5m2; }

/// A user's function, which is told from others by what it traces to. Kernels keep their constants for ever, so this
/// only refers to the function in the options, and is called only while those exist.
template <class Function>
struct Identified {
  Function function;
  std::string trace;

  explicit operator bool() const { return !trace.empty(); }
  bool operator==(const Identified& other) const { return trace == other.trace; }
};

/// The constants of a kernel.
struct Form {
  int rows = 0, keys = 0;            ///< The queries and the keys of a tile.
  int key_size = 0, value_size = 0;  ///< Rounded up to a multiple of an MMA's K; loads past a head give zeros.

  bool holds_keys = false;   ///< Whether a job is a block of keys, which passes over the queries.
  bool folds_heads = false;  ///< Whether a job's rows count through the query heads of a group, and then the queries.
  bool is_split = false;     ///< Whether several jobs hold the same block, and each makes a part of its pass.
  bool persistent = false;   ///< Whether a program loops over jobs.
  bool in_pairs = false;     ///< Whether it takes a head's costly block and its cheap one together.
  bool is_repair = false;    ///< Whether what is masked and not finite counts as zero. See repair.h.
  bool has_repair = false;   ///< Whether one follows.

  bool is_invariant = false;   ///< Whether a query's bits must not depend on the other queries.
  bool multiplies_f8 = false;  ///< Whether the tensor cores take f8 as it is. See eight_bits.h.
  bool is_latent = false;      ///< Whether the values are the first columns of the keys.
  bool stores_dq = false;      ///< Backward: whether one job has all the keys, so that its share of `dq` is the whole.

  int segment = 0;     ///< The keys of one, or 0. See forward.cpp.
  int page_size = 0;   ///< 0 unless the keys are in pages.
  int alignment = 16;  ///< A job's pass starts at a multiple of this, which keeps a bias or a page aligned.
  bool causal = false, top_left = false, bounded_left = false, bounded_right = false;
  bool has_factor = false;  ///< Whether products are scaled before the softmax, and not inside it.
  bool has_softcap = false, exact_softcap = false, has_dropout = false;
  bool bias_by_head = false, bias_by_query = false, bias_by_key = false;  ///< Whether the bias varies along those axes.
  bool dbias_by_query = false, dbias_by_key = false;  ///< Otherwise its gradient is summed along that axis first.
  bool dbias_adds = false;                            ///< Whether several blocks reach the same elements of that.
  Identified<ScoreFunction> score = {};
  Identified<MaskFunction> mask = {};

  bool operator==(const Form&) const = default;
};

/// As a kernel's arguments, these take no registers.
enum class Number : uint8_t {
  queries,  ///< Of a sequence, or of all if they are packed; likewise `keys`.
  keys,
  few_queries,  ///< Packed sequences with no more queries than this have a launch of their own. See decode.cpp.
  heads,        ///< That jobs are made of. From here to `chunk_jobs`, each is a `Divisor`.
  group,        ///< Query heads for each key head.
  blocks,       ///< Of a head.
  units,        ///< Heads times splits.
  splits,
  group_splits,  ///< The factor of `splits` that divides a group's heads. The other divides each head's pass.
  programs,
  chunk_jobs,  ///< See jobs.cpp.
  all_jobs,
  chunks,
  alarm,  ///< See repair.h.
  left,
  right,
  factor,
  softcap,
  unit,  ///< What a score of 1 is worth in base 2.
  gradient_scale,
  seed,
  drop_below,
  kept_scale,
  count
};

enum class Extra : uint8_t { slopes, bias, sinks, q_scale, k_scale, v_scale, jobs, block_mask, alarms, seed, count };

using MaybeView = std::optional<View>;

/// The user's tables follow the extras.
using Extras = std::vector<MaybeView>;

/// A kernel's side of a `Call`.
struct Context {
  const Tile& operator[](Number which) const { return numbers[static_cast<size_t>(which)]; }
  const std::optional<View>& operator[](Extra which) const { return extras[static_cast<size_t>(which)]; }

  /// A number below 2^32, in a form that shows the compiler so.
  Tile count(Number which) const { return (*this)[which].to(u32); }

  std::pair<Tile, Tile> divide(const Tile& dividend, Number which) const {
    return Divisor::unpack((*this)[which]).divide(dividend);
  }

  std::vector<View> tables() const;

  const Extras& extras;
  const Tiles& numbers;
  const Form& form;

  /// For a cache, where no list of jobs says so: how many keys each sequence has, and where its packed queries start.
  std::optional<View> lengths = {}, q_starts = {};
};

/// The sizes that `q`, `k` and `v` agree on.
struct Sizes {
  int64_t group() const { return heads / std::max<int64_t>(key_heads, 1); }

  int64_t batch, queries, keys;  ///< Lengths are of a sequence, or of all if they are packed.
  int64_t heads, key_heads, key_size, value_size;
};

/// Checks what all layouts have in common, and `q_starts`. The last two axes are the head and its size.
Sizes check_heads(Arguments& arguments, const Tensor& q, const Tensor& k, const Tensor& v,
                  const std::optional<Tensor>& q_starts, bool is_cache);

/// Checks `q`, `k` and `v` as whole or packed sequences.
Sizes check_sequences(Arguments& arguments, const Tensor& q, const Tensor& k, const Tensor& v,
                      const AttentionOptions& options);

/// The shapes of `out` and of `lse`.
std::pair<Shape, Shape> result_shapes(const Tensor& q, const Tensor& v);

/// With one more axis, before `axis`.
Shape with_axis(const Shape& shape, int axis, int64_t extent);

/// With leading axes of extent 1.
Tensor with_rank(const Tensor& tensor, int rank);

/// What tiling.h chooses beside the form.
struct Schedule {
  int64_t splits = 1;
  int warps = 0, stages = 0;
  bool may_persist = false;  ///< Whether a program may take several jobs, where those outnumber the SMs.
};

class Call {
 public:
  /// Checks the options, and launches nothing.
  Call(Arguments& arguments, const Tensor& q, const Sizes& sizes, const AttentionOptions& options);

  Scalar& operator[](Number which) { return numbers[static_cast<size_t>(which)]; }
  std::optional<Tensor>& operator[](Extra which) { return extras[static_cast<size_t>(which)]; }

  bool has_boolean_mask() const { return options.mask || (options.bias && options.bias->dtype() == boolean); }
  bool mask_varies_by_head() const;

  /// Whether a score can be far from its product, as an additive mask makes it.
  bool adds_to_scores() const {
    return options.alibi_slopes || options.score || (options.bias && options.bias->dtype() != boolean);
  }

  /// Whether the user's masks, or the window, may hide a key of a sequence from all its queries.
  bool masks_may_hide_keys() const {
    const bool ends_early = form.top_left && (form.causal || form.bounded_right);
    return options.bias || options.score || options.mask || ends_early;
  }
  bool window_may_hide_keys() const {
    return form.bounded_left && !form.top_left &&
           (options.k_starts || lengths || sizes.keys - sizes.queries > options.window.left);
  }

  Tensor scratch(const Shape& shape, DType dtype = f32) const {
    return Tensor::empty(shape, dtype, device, options.stream);
  }

  /// Replaces a tensor by a copy, unless its rows start at multiples of 16 bytes, as TMA needs them to.
  void align(Tensor& tensor) const;

  /// Aligns a bias that several heads or sequences read.
  void align_bias();

  /// Launches a kernel whose last parameters are `Extras`, `Tiles` and `Form`.
  void run(const auto& kernel, const auto&... tensors) const {
    kernel({.grid = {programs}, .stream = options.stream, .warps = schedule.warps, .stages = schedule.stages},
           tensors..., extras, numbers, form);
  }

  const Sizes sizes;
  const AttentionOptions& options;
  const Device device;
  Form form;
  std::vector<Scalar> numbers;
  std::vector<std::optional<Tensor>> extras;
  std::optional<Tensor> lengths, pages;  ///< Of a cache.
  int64_t few_queries = 0;               ///< As in `Number`.
  bool takes_the_few = false;            ///< Whether this launch is for those sequences, or for the others.
  Schedule schedule;

  // See jobs.h.
  bool has_margins = true;  ///< Whether the rows outside all packed sequences get jobs, which write zeros there.
  int64_t lines = 0, programs = 0;
  std::optional<std::tuple<int, int64_t, bool>> listed;  ///< What `Extra::jobs` was made for, if that is known.

 private:
  void take_window(Arguments& arguments);
  void take_tensors(Arguments& arguments);
  void take_scale(Arguments& arguments);
};

}  // namespace inlay::ops::attending
