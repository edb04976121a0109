#include "attention/score_gradients.h"

#include <inlay/derivatives.h>

#include <algorithm>

namespace inlay::ops::attending {
namespace {

/// Programs add to copies of a table, so that they seldom meet at an address. All the copies take no more than this.
constexpr int64_t table_copy_elements = 1 << 22;

Tensor zeros_for(const Call& call, const Shape& shape) {
  return Tensor::zeros(shape, f32, call.device, call.options.stream);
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
  const Tensor stack = zeros_for(call, {parts[0], parts[1], parts[2], shape[0], shape[1], shape[2], columns});
  unsummed.push_back({stack.reshape({parts.elements(), shape[0], shape[1], shape[2], columns}), dbias});
  // Of each pair of axes, one has an extent of 1.
  return stack.permuted({0, 3, 1, 4, 2, 5, 6})
      .reshape({parts[0] * shape[0], parts[1] * shape[1], parts[2] * shape[2], columns});
}

Tensor make_table_terms(const Call& call, const Tensor& dtable, std::vector<Parts>& unsummed) {
  const int64_t copies =
      std::clamp<int64_t>(table_copy_elements / std::max<int64_t>(dtable.elements(), 1), 1, call.device.cores());
  const Tensor result = with_rank(dtable, std::max(dtable.rank(), 2));
  unsummed.push_back({zeros_for(call, with_axis(result.shape(), 0, copies)), result});
  return unsummed.back().stack.reshape(with_axis(dtable.shape(), 0, copies));
}

void add_to_bias(const View& dbias, const Job& job, const Block& block, const Tile& gradient) {
  const Form& form = job.form;
  auto own = [&](int axis, const Tile& index) { return min(index, dbias.extent(axis) - 1); };
  const View matrix = dbias(own(0, job.sequence.index), own(1, job.head), all, all);
  Tile tile = form.dbias_by_key ? gradient : gradient.sum(1);
  if (!form.dbias_by_query) tile = tile.sum(0);
  const Tiles at = {form.dbias_by_query ? job.first : own(2, job.first / form.rows),
                    form.dbias_by_key ? block.first_key : 0};
  form.dbias_adds ? void(matrix.atomic_add(at, tile)) : matrix.store(at, tile);
}

}  // namespace

bool check_score_gradients(Arguments& arguments, const AttentionOptions& options) {
  using Optional = const std::optional<Tensor>&;
  auto check = [&](const std::string& name, Optional gradient, const std::string& input_name, Optional input) {
    if (!gradient) return false;
    if (!input || !is_float(input->dtype())) arguments.refuse(name + " needs " + input_name + " of floats");
    arguments.on_any_device().floats(name, *gradient);
    arguments.result(name, gradient, input->shape(), gradient->dtype(), {});
    return true;
  };
  check("dsinks", options.dsinks, "sinks", options.sinks);
  bool has_terms = check("dbias", options.dbias, "a bias", options.bias);
  has_terms |= check("dslopes", options.dslopes, "alibi_slopes", options.alibi_slopes);
  if (options.dtables.size() > options.tables.size()) arguments.refuse("there are more dtables than tables");
  for (size_t i = 0; i < options.dtables.size(); ++i) {
    if (!check(numbered("dtable", i), options.dtables[i], "a table", options.tables[i])) continue;
    has_terms = true;
    if (options.deterministic)
      arguments.refuse("dtables are summed by atomics, and so cannot be deterministic; a bias can");
    if (options.tables[i].rank() == Shape::max_rank)
      arguments.refuse(numbered("table", i) + " has too many axes to get a gradient");
  }
  return has_terms;
}

Terms make_terms(Call& call, const Shape& lse_shape, std::vector<Parts>& unsummed) {
  const AttentionOptions& options = call.options;
  Terms terms(first_table_terms);
  if (options.dbias) terms[bias_terms] = make_bias_terms(call, with_rank(*options.dbias, 4), unsummed);
  if (options.dslopes) terms[slope_terms] = call.scratch(lse_shape);
  for (const std::optional<Tensor>& dtable : options.dtables)
    terms.push_back(dtable ? std::optional(make_table_terms(call, *dtable, unsummed)) : std::nullopt);
  return terms;
}

Tile add_to_terms(const Context& context, const Extras& terms, const Job& job, const Scores& scores, const Block& block,
                  const Tile& biased, const Tile& changed, const Tile& ds) {
  const Tile gradient = context.form.score ? where(ds == 0, 0, ds * derivative(changed, biased)) : ds;
  if (const std::optional<View>& dbias = terms[bias_terms]) add_to_bias(*dbias, job, block, gradient);
  for (size_t i = first_table_terms; i < terms.size(); ++i) {
    if (const std::optional<View>& copies = terms[i])
      backpropagate(changed, ds, context.tables()[i - first_table_terms],
                    copies->select(0, program_id(0) % copies->extent(0)));
  }
  return -(gradient * scores.distance(block)).sum(1);
}

}  // namespace inlay::ops::attending
