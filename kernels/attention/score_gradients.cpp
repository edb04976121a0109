#include "attention/score_gradients.h"

#include <inlay/derivatives.h>

#include <algorithm>

namespace inlay::ops::attending {

void check_score_gradients(Arguments& arguments, const AttentionOptions& options) {
  using Optional = const std::optional<Tensor>&;
  auto check = [&](const std::string& name, Optional gradient, const std::string& input_name, Optional input) {
    if (!gradient) return false;
    if (!input || !is_float(input->dtype())) arguments.refuse(name + " needs " + input_name + " of floats");
    arguments.on_any_device().floats(name, *gradient);
    arguments.result(name, gradient, input->shape(), gradient->dtype(), {});
    return true;
  };
  check("dsinks", options.dsinks, "sinks", options.sinks);
  check("dbias", options.dbias, "a bias", options.bias);
  check("dslopes", options.dslopes, "alibi_slopes", options.alibi_slopes);
  if (options.dtables.size() > options.tables.size()) arguments.refuse("there are more dtables than tables");
  for (size_t i = 0; i < options.dtables.size(); ++i) {
    if (!check(numbered("dtable", i), options.dtables[i], "a table", options.tables[i])) continue;
    if (options.deterministic)
      arguments.refuse("dtables are summed by atomics, and so cannot be deterministic; a bias can");
    if (options.tables[i].rank() == Shape::max_rank)
      arguments.refuse(numbered("table", i) + " has too many axes to get a gradient");
  }
}

// Jobs that share elements of the bias add to them atomically. To be deterministic, each gets a part of its own.
Tensor make_bias_terms(Call& call, const Tensor& dbias, std::vector<Parts>& unsummed) {
  const Sizes& sizes = call.sizes;
  const AttentionOptions& options = call.options;
  Form& form = call.form;
  const Shape& shape = dbias.shape();
  form.dbias_by_query = shape[2] != 1;
  form.dbias_by_key = shape[3] != 1;
  const Shape sharers = {shape[0] == 1 ? sizes.batch : 1, shape[1] == 1 ? sizes.heads : 1,
                         form.dbias_by_query ? 1 : cdiv(sizes.queries, form.rows)};
  form.dbias_adds = !form.dbias_by_key || (sharers.elements() > 1 && !options.deterministic);
  if (!form.dbias_adds && sharers.elements() == 1) {
    if (options.q_starts || form.causal || form.bounded_left || form.bounded_right || form.mask)
      dbias.fill(0, options.stream);
    return dbias;
  }
  const Shape parts = options.deterministic ? sharers : Shape{1, 1, 1};
  const int64_t columns = cdiv(shape[3], 4) * 4;
  const Tensor stack = call.scratch({parts[0], parts[1], parts[2], shape[0], shape[1], shape[2], columns});
  unsummed.push_back({stack.reshape({parts.elements(), shape[0], shape[1], shape[2], columns}), dbias, true});
  // Of each pair of axes, one has an extent of 1.
  return stack.permuted({0, 3, 1, 4, 2, 5, 6})
      .reshape({parts[0] * shape[0], parts[1] * shape[1], parts[2] * shape[2], columns});
}

void add_to_bias(const View& terms, const Job& job, const Block& block, const Tile& gradient) {
  const Form& form = job.form;
  auto own = [&](int axis, const Tile& index) { return min(index, terms.extent(axis) - 1); };
  const View matrix = terms(own(0, job.sequence.index), own(1, job.head), all, all);
  Tile tile = form.dbias_by_key ? gradient : gradient.sum(1);
  if (!form.dbias_by_query) tile = tile.sum(0);
  const Tiles at = {form.dbias_by_query ? job.first : own(2, job.first / form.rows),
                    form.dbias_by_key ? block.first_key : 0};
  form.dbias_adds ? void(matrix.atomic_add(at, tile)) : matrix.store(at, tile);
}

// Programs add to copies of a table, so that they seldom meet at an address.
std::vector<std::optional<Tensor>> make_table_terms(const Call& call, std::vector<Parts>& unsummed) {
  constexpr int64_t most_elements = 1 << 22, most_copies = 32;
  std::vector<std::optional<Tensor>> terms;
  for (const std::optional<Tensor>& dtable : call.options.dtables) {
    terms.emplace_back();
    if (!dtable) continue;
    const int64_t copies =
        std::clamp<int64_t>(most_elements / std::max<int64_t>(dtable->elements(), 1), 1, most_copies);
    const Tensor result = with_rank(*dtable, std::max(dtable->rank(), 2));
    unsummed.push_back({call.scratch(with_axis(result.shape(), 0, copies)), result, true});
    terms.back() = unsummed.back().stack.reshape(with_axis(dtable->shape(), 0, copies));
  }
  return terms;
}

void add_to_tables(const Context& context, const Extras& terms, const Tile& changed, const Tile& gradient) {
  for (size_t i = 0; i < terms.size(); ++i) {
    if (const std::optional<View>& copies = terms[i])
      backpropagate(changed, gradient, context.tables()[i], copies->select(0, program_id(0) % copies->extent(0)));
  }
}

}  // namespace inlay::ops::attending
