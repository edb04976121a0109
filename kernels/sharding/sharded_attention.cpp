// Attends to a tile of the queries, projects it, and starts its sum, tile after tile.
#include <inlay/ops/linear.h>
#include <inlay/ops/sharded_attention.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "attention/call.h"
#include "sharding/agreement.h"

namespace inlay::ops {
namespace {

constexpr const char* op = "sharded_attention";

/// A tile should fill a device, and the last one's sum overlaps nothing.
constexpr int64_t usual_tiles = 4, least_tile_rows = 512;

/// Some queries of some sequences.
struct QueryTile {
  Tensor of(const Tensor& tensor) const { return tensor.slice(0, first_sequence, end_sequence).slice(1, begin, end); }

  int64_t first_sequence, end_sequence, begin, end;
};

std::vector<QueryTile> cut(int64_t batch, int64_t queries, int64_t wanted, bool may_cut_batch) {
  if (wanted == 0) wanted = std::clamp<int64_t>(batch * queries / least_tile_rows, 1, usual_tiles);
  const int64_t groups = may_cut_batch ? std::min(wanted, batch) : 1;
  std::vector<QueryTile> tiles;
  for (int64_t group = 0; group < groups && batch > 0; ++group) {
    const int64_t rows = cdiv(queries, wanted / groups);
    for (int64_t begin = 0; begin < queries; begin += rows)
      tiles.push_back({batch * group / groups, batch * (group + 1) / groups, begin, std::min(begin + rows, queries)});
  }
  return tiles;
}

/// Where the keys are.
struct Keys {
  /// Checks them against `q`, and gives their number.
  std::function<int64_t(Arguments&)> check;

  /// The attention of a tile's queries to the first keys.
  std::function<Tensor(const QueryTile&, int64_t keys)> attend;
  bool may_cut_batch;
};

class Call {
 public:
  Call(Communicator& communicator, const Tensor& q, Keys keys, const Tensor& weight,
       const ShardedAttentionOptions& options, const Stream& stream)
      : communicator_(communicator),
        q_(q),
        keys_(std::move(keys)),
        weight_(weight),
        options_(options),
        given_stream_(stream) {}

  // Whatever is wrong with the arguments, or with compiling, shows in the first tile.
  Tensor run() {
    auto begin = [&] {
      std::string statement = check();
      if (!tiles_.empty()) compute(tiles_[0]);
      return statement;
    };
    options_.compares ? require_equal(op, agree(communicator_, begin)) : void(begin());

    // After a later failure the others still get their sums, as NaN.
    std::exception_ptr failure;
    for (const QueryTile& tile : tiles_) {
      try {
        if (&tile != tiles_.data() && !failure) compute(tile);
      } catch (...) {
        failure = std::current_exception();
      }
      for (const Tensor& piece : contiguous_pieces(tile.of(out_))) {
        if (failure) piece.fill(NAN, stream_);
        communicator_.start_sum(piece, stream_);
      }
    }
    communicator_.finish_sums(stream_);
    if (failure) std::rethrow_exception(failure);
    return out_;
  }

 private:
  /// Gives all that the ranks must agree on.
  std::string check() {
    Arguments arguments(op);
    length_ = keys_.check(arguments);
    arguments.ranked("weight", weight_, 2, "[width, this rank's heads x size]");
    arguments.placed("weight", weight_);
    if (options_.bias && communicator_.rank() == 0) arguments.placed("bias", *options_.bias);
    arguments.in_range("tiles", options_.tiles, 0);
    const int64_t batch = q_.shape()[0], queries = q_.shape()[1];
    stream_ = given_stream_.on(q_.device());
    out_ = arguments.result("out", options_.out, {batch, queries, weight_.shape()[0]}, q_.dtype(), stream_);
    if (!out_.is_contiguous()) arguments.refuse("out must be contiguous");
    if (out_.elements() > 0) tiles_ = cut(batch, queries, options_.tiles, keys_.may_cut_batch);

    auto exactly = [](double number) {
      return std::to_string(number) + " (" + std::to_string(std::bit_cast<uint64_t>(number)) + ")";
    };
    std::string statement =
        "q " + to_string(q_) + ", " + std::to_string(length_) + " keys, weight " + to_string(weight_);
    statement += ", " + std::to_string(tiles_.size()) + (keys_.may_cut_batch ? " tiles" : " tiles of a cache");
    if (options_.causal) statement += ", causal";
    if (options_.scale) statement += ", scale " + exactly(*options_.scale);
    return options_.softcap != 0 ? statement + ", softcap " + exactly(options_.softcap) : statement;
  }

  void compute(const QueryTile& tile) const {
    const int64_t unseen = options_.causal ? q_.shape()[1] - tile.end : 0;
    const Tensor attended = keys_.attend(tile, std::max<int64_t>(length_ - unseen, 0));
    const Shape& shape = attended.shape();
    linear(attended.reshape({shape[0], shape[1], shape[2] * shape[3]}), weight_,
           communicator_.rank() == 0 ? options_.bias : std::nullopt, {.stream = stream_, .out = tile.of(out_)});
  }

  static std::vector<Tensor> contiguous_pieces(const Tensor& tile) {
    if (tile.is_contiguous()) return {tile};
    std::vector<Tensor> pieces(tile.shape()[0]);
    for (int64_t sequence = 0; Tensor& piece : pieces) piece = tile.select(0, sequence++);
    return pieces;
  }

  Communicator& communicator_;
  const Tensor& q_;
  const Keys keys_;
  const Tensor& weight_;
  const ShardedAttentionOptions& options_;
  const Stream& given_stream_;
  Stream stream_;
  int64_t length_ = 0;
  Tensor out_;
  std::vector<QueryTile> tiles_;
};

}  // namespace

HeadShard HeadShard::of(Communicator& communicator, int64_t heads, int64_t key_heads) {
  const std::string statement = std::to_string(heads) + " heads on " + std::to_string(key_heads);
  require_equal("HeadShard", agree(communicator, [&] { return std::string(statement); }));
  const int64_t rank = communicator.rank(), ranks = communicator.ranks();
  if (key_heads < 1 || heads < 1 || heads % key_heads != 0 || heads % ranks != 0 ||
      (key_heads % ranks != 0 && ranks % key_heads != 0))
    Arguments("HeadShard").refuse(statement + " key heads do not divide among " + std::to_string(ranks) + " ranks");
  return {heads, heads / ranks * rank, heads / ranks * (rank + 1), key_heads * rank / ranks,
          cdiv(key_heads * (rank + 1), ranks)};
}

Tensor sharded_attention(Communicator& communicator, const Tensor& q, const Tensor& k, const Tensor& v,
                         const Tensor& weight, const ShardedAttentionOptions& options) {
  auto check = [&](Arguments& arguments) { return attending::check_sequences(arguments, q, k, v, {}).keys; };
  auto attend = [&](const QueryTile& tile, int64_t length) {
    const QueryTile keys = {tile.first_sequence, tile.end_sequence, 0, length};
    return attention(
               tile.of(q), keys.of(k), keys.of(v),
               {.causal = options.causal, .scale = options.scale, .softcap = options.softcap, .stream = options.stream})
        .out;
  };
  return Call(communicator, q, {check, attend, true}, weight, options, options.stream).run();
}

Tensor sharded_attention(Communicator& communicator, const Tensor& q, KvCache& cache, const Tensor& weight,
                         const ShardedAttentionOptions& options) {
  auto check = [&](Arguments& arguments) {
    arguments.ranked("q", q, 4, "[batch, queries, head, size]");
    arguments.floats("q", q);
    return cache.length();
  };
  auto attend = [&](const QueryTile& tile, int64_t length) {
    return cache.attend(tile.of(q), {options.causal, options.scale, options.softcap, length}).out;
  };
  const Stream& own = cache.options().stream;
  const Stream callers = options.stream.on(own.device());
  const bool joins = callers.native() != Stream::default_of(own.device()).native() && callers.native() != own.native();
  if (joins) own.wait(callers.record());
  Tensor out = Call(communicator, q, {check, attend, false}, weight, options, own).run();
  if (joins) callers.wait(own.record());
  return out;
}

}  // namespace inlay::ops
