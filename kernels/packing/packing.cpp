// From lengths or a mask to the places of the tokens: each sequence is counted, the counts are summed, and each
// sequence numbers its tokens from its start. The kernels take `AnyView`, so that no new size compiles anything.
#include "arguments.h"
#include "packing/starts.h"

namespace inlay::ops {
namespace {

constexpr int at_once = 512;

const Kernel add_up("prefix_sums", [](AnyView lengths, AnyView starts, Tile longest, Tile most) {
  Tile total = full({}, 0, i64);
  starts.store({0}, zeros({1}, i32));
  for (Tile first : range(0, lengths.extent(0), at_once)) {
    const Tile given = lengths.load({first}, {at_once}).to(i64), own = clamp(given, 0, longest);
    check(given == own, "a sequence's length is negative, or more than its places");
    starts.store({first + 1}, min(total + own.cumsum(0), most));
    total += own.sum();
  }
  check(total <= most, "the sequences have more tokens than there is room for");
});

const Kernel count_tokens("count_tokens", [](AnyView mask, AnyView lengths) {
  Tile counts = zeros({at_once}, i32);
  for (Tile first : range(0, mask.extent(1), at_once)) {
    const Tile marks = mask(program_id(0), all).load({first}, {at_once}).to(f32);
    check(marks == 0 || marks == 1, "a mask has other values than 0 and 1");
    counts += (marks != 0).to(i32);
  }
  lengths.store({program_id(0)}, counts.sum(0));
});

const Kernel place_tokens("place_tokens", [](std::optional<AnyView> mask, AnyView starts, AnyView rows,
                                             AnyView places) {
  const Tile sequence = program_id(0), length = rows.extent(1), end = starts.at({sequence + 1});
  Tile next = starts.at({sequence});
  for (Tile first : range(0, length, at_once)) {
    const Tile column = first + arange(at_once);
    const Tile is_token = mask ? (*mask)(sequence, all).load({first}, {at_once}).to(f32) != 0 : column < length;
    const Tile before = is_token.to(i32).cumsum(0) - 1, row = where(is_token && before < end - next, next + before, -1);
    rows(sequence, all).store({first}, row);
    places.scatter({row}, sequence * length + column);
    next += min(is_token.to(i32).sum(), end - next);
  }
});

void check_sizes(const Arguments& arguments, const Shape& padded, const PackingOptions& options) {
  if (padded[1] < 0 || padded[1] > max_tokens || padded[0] > max_tokens / std::max<int64_t>(padded[1], 1))
    arguments.refuse("a batch has from 0 to 2^31 - 1 places, not " + to_string(padded));
  if (options.max_tokens) arguments.in_range("max_tokens", static_cast<double>(*options.max_tokens), 0, max_tokens + 1);
}

Packing place(const Tensor& lengths, const std::optional<Tensor>& mask, int64_t length, const PackingOptions& options) {
  const int64_t batch = lengths.elements();
  const Stream& stream = options.stream;
  const Tensor starts = starts_within(lengths, length, options.max_tokens.value_or(max_tokens), stream);
  const int64_t rows = options.max_tokens ? *options.max_tokens : starts.select(0, batch).to_vector<int64_t>()[0];
  Packing packing = {starts, Tensor::empty({batch, length}, i32, lengths.device(), stream),
                     Tensor::full({rows}, -1, i32, lengths.device(), stream)};
  place_tokens({.grid = {batch}, .stream = stream}, mask, starts, packing.rows, packing.places);
  return packing;
}

}  // namespace

Tensor starts_within(const Tensor& lengths, int64_t longest, int64_t most, const Stream& stream) {
  Tensor starts = Tensor::empty({lengths.elements() + 1}, i32, lengths.device(), stream);
  add_up({.grid = {1}, .stream = stream}, lengths, starts, longest, most);
  return starts;
}

Tensor prefix_sums(const Tensor& lengths, const OutputOptions& options) {
  Arguments arguments("prefix_sums");
  arguments.integers("lengths", lengths);
  arguments.ranked("lengths", lengths, 1, "[batch]");
  Tensor starts = arguments.result("out", options.out, {lengths.elements() + 1}, i32, options.stream);
  add_up({.grid = {1}, .stream = options.stream}, lengths, starts, max_tokens, max_tokens);
  return starts;
}

Packing Packing::of_mask(const Tensor& mask, const PackingOptions& options) {
  const Arguments arguments("Packing::of_mask");
  arguments.ranked("mask", mask, 2, "[batch, length]");
  check_sizes(arguments, mask.shape(), options);
  const Tensor lengths = Tensor::empty({mask.shape()[0]}, i32, mask.device(), options.stream);
  count_tokens({.grid = {mask.shape()[0]}, .stream = options.stream}, mask, lengths);
  return place(lengths, mask, mask.shape()[1], options);
}

Packing Packing::of_lengths(const Tensor& lengths, int64_t length, const PackingOptions& options) {
  Arguments arguments("Packing::of_lengths");
  arguments.integers("lengths", lengths);
  arguments.ranked("lengths", lengths, 1, "[batch]");
  check_sizes(arguments, {lengths.elements(), length}, options);
  return place(lengths, std::nullopt, length, options);
}

}  // namespace inlay::ops
