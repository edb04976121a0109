#include "optimizer/counts.h"

#include "optimizer/tensor_list.h"

namespace inlay::ops {
namespace {

using enum ListColumn;

constexpr int block = 1024;

const Kernel exchange("optimizer_counts", [](AnyView list, AnyView counts, std::optional<AnyView> found_inf) {
  if (found_inf) exit_if(found_inf->at({0}).to(f32) != 0);
  const Tile address = own_entry(list, steps_address);
  exit_if(address == 0);
  const View callers = View::from(pointer(f32, address), {1}, {1});
  const View pieces = counts.slice(0, own_entry(list, first_piece), own_entry(list, end_piece));
  const Tile given = callers.at({0}), counted = pieces.at({0});
  const Tile steps = where(given == counted.to(f32), counted, given.to(i64));
  for (Tile piece : range(0, pieces.extent(0), block)) pieces.store({piece}, steps.broadcast({block}));
  callers.store({0}, steps + 1);
});

}  // namespace

void exchange_counts(const Tensor& list, const Tensor& counts, const std::optional<Tensor>& found_inf,
                     const Stream& stream) {
  exchange({.grid = {list.shape()[0]}, .stream = stream}, list, counts, found_inf);
}

int64_t steps_so_far(const ParameterEntry& entry, int64_t counted) {
  if (!entry.steps) return counted;
  const int64_t given = entry.steps->to_vector<int64_t>()[0];
  return static_cast<float>(given) == static_cast<float>(counted) ? counted : given;
}

}  // namespace inlay::ops
