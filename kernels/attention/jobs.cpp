#include "attention/jobs.h"

#include <algorithm>

namespace inlay::ops::attending {
namespace {

/// The columns of the list of packed blocks. A row of zeros is no block.
enum Field : uint8_t { sequence_field, block_field, query_fields, key_fields = query_fields + 2, fields = 8 };

/// Sequences are sorted among this many neighbours.
constexpr int neighbours = 32;

int block_size(const Form& form) { return form.holds_keys ? form.keys : form.rows; }

/// Lists the blocks of some sequences, the costliest first. Sequence s and those after it never have more blocks than
/// there are rows from `start / size + s` on, so programs need not know of each other. With `margins`, the
/// rows before the first sequence and after the last count as two more sequences, whose index is -1.
const Kernel list_blocks("attention_jobs", [](AnyView q_starts, AnyView k_starts, Tile queries, Tile keys, View list,
                                              int size, bool of_keys, bool margins) {
  const Tile first = program_id(0) * neighbours, batch = q_starts.extent(0) - 1, own = arange(neighbours);
  const Tile sequences = batch + 2 * int{margins}, index = first + own - int{margins};
  const Tile is_sequence = index >= 0 && index < batch;
  auto start_of = [&](const Tile& s, bool of_k) {
    const Tile tokens = (of_k ? keys : queries).to(i32);
    return clamp(where(margins && s > batch, tokens, (of_k ? k_starts : q_starts).gather({s})), 0, tokens);
  };
  auto span = [&](bool of_k) {
    const Tile begin = start_of(index, of_k), length = max(start_of(index + 1, of_k) - begin, 0);
    return Tiles{begin, of_k == of_keys ? length : where(is_sequence, length, 0)};
  };
  const Tiles spans[] = {span(false), span(true)};
  const Tile blocks = cdiv(spans[of_keys][1], size), cost = spans[!of_keys][1];
  const Tile is_ahead = cost > cost.unsqueeze(1) || (cost == cost.unsqueeze(1) && own < own.unsqueeze(1));
  const Tile position = where(is_ahead, blocks, 0).sum(1).squeeze(1);

  auto row_of = [&](const Tile& s) { return start_of(s - int{margins}, of_keys).to(i64) / size + s; };
  const Tile begin = where(first == 0, 0, row_of(first)),
             end = where(first + neighbours < sequences, row_of(first + neighbours), list.extent(0));
  for (Tile row : range(0, end - begin, neighbours)) {
    const Tile block = row.to(i32) + own.unsqueeze(1) - position;
    // Under a causal mask, late queries and early keys cost the most.
    const Tiles columns = {where(is_sequence, index.to(i32), -1),
                           of_keys ? block : blocks - 1 - block,
                           spans[0][0],
                           spans[0][1],
                           spans[1][0],
                           spans[1][1]};
    for (size_t field = 0; field < columns.size(); ++field)
      list.slice(0, begin, end).store({row, field}, where(block >= 0 && block < blocks, columns[field], 0).sum(1));
  }
});

/// Jobs count through the heads, and then through the list. Whatever that holds, lengths stay within the tensors'.
Job packed_job(const Context& context, const View& list, const Tile& number) {
  const Tile row = number.to(u32) / context.count(Number::heads);
  auto field = [&](int which) { return list.at({row, which}).to(u32).to(i64); };
  auto length = [&](int span, Number tokens) { return min(field(span + 1), context.count(tokens).to(i64)); };
  return {{field(sequence_field), length(query_fields, Number::queries), length(key_fields, Number::keys),
           field(query_fields), field(key_fields)},
          number.to(u32) % context.count(Number::heads),
          field(block_field) * block_size(context.form),
          number};
}

/// `rank` counts a head's blocks, the costliest first.
Job whole_job(const Context& context, const Tile& head_number, const Tile& rank) {
  const Tile blocks = context.count(Number::blocks), batch = (head_number / context.count(Number::heads)).to(i64);
  const Tile queries = context.count(Number::queries).to(i64), keys = context.count(Number::keys).to(i64);
  return {{batch, queries, keys, batch * queries, batch * keys},
          head_number % context.count(Number::heads),
          (context.form.holds_keys ? rank : blocks - 1 - rank).to(i64) * block_size(context.form),
          head_number * blocks + rank};
}

int64_t divide(Call& call, std::optional<Tensor>& list, bool margins) {
  const Sizes& sizes = call.sizes;
  const bool of_keys = call.form.holds_keys;
  const int64_t heads = of_keys ? sizes.key_heads : sizes.heads, length = of_keys ? sizes.keys : sizes.queries;
  const int size = block_size(call.form);
  call[Number::heads] = heads;
  call[Number::blocks] = cdiv(length, size);
  call[Extra::block_mask].reset();
  const std::optional<Tensor>& q_starts = call.options.q_starts;
  if (!q_starts) return sizes.batch * heads * cdiv(length, size);
  const int64_t sequences = sizes.batch + (margins ? 2 : 0);
  if (sequences == 0) return 0;

  const int64_t rows = length / size + sequences;
  if (!list) {
    list = Tensor::empty({rows, int{fields}}, i32, call.device, call.options.stream);
    list_blocks({.grid = {cdiv(sequences, neighbours)}, .stream = call.options.stream}, *q_starts,
                call.options.k_starts.value_or(*q_starts), sizes.queries, sizes.keys, *list, size, of_keys, margins);
  }
  call[Extra::jobs] = list;
  return rows * heads;
}

}  // namespace

void for_each_job(const Context& context, const std::function<void(const Job&)>& work) {
  const std::optional<View>& list = context[Extra::jobs];
  auto exists = [&](const Job& job) {
    return job.first < (context.form.holds_keys ? job.sequence.keys : job.sequence.queries);
  };
  const Tile blocks = context.count(Number::blocks), own = program_id(0), programs = num_programs(0);
  if (!context.form.persistent) {
    const Job job =
        list ? packed_job(context, *list, own) : whole_job(context, own.to(u32) / blocks, own.to(u32) % blocks);
    if (list) exit_if(!exists(job));
    return work(job);
  }
  if (list) {
    // Jobs get cheaper down the list, so they are dealt back and forth.
    Tile slot = own;
    for (Tile wave : range(0, context[Number::all_jobs], programs)) {
      const Job job = packed_job(context, *list, wave + slot);
      for ([[maybe_unused]] Tile once : range(exists(job).to(i64))) work(job);
      slot = programs - 1 - slot;
    }
    return;
  }
  // Where a head has half as many jobs as blocks, each is a costly block and a cheap one, so that all cost the same.
  const Tile head_jobs = context.count(Number::head_jobs);
  for (Tile number : range(own, context[Number::all_jobs], programs)) {
    Tile rank = number.to(u32) % head_jobs;
    for ([[maybe_unused]] Tile side : range(where(head_jobs == blocks || 2 * rank + 1 == blocks, 1, 2))) {
      work(whole_job(context, number.to(u32) / head_jobs, rank));
      rank = blocks - 1 - rank;
    }
  }
}

int64_t make_jobs(Call& call, std::optional<Tensor>& list) { return divide(call, list, false); }

int64_t make_jobs(Call& call) {
  std::optional<Tensor> list;
  return divide(call, list, true);
}

void deal_jobs(Call& call, int64_t jobs, bool may_persist) {
  const auto blocks = static_cast<int64_t>(call[Number::blocks].bits);
  const bool persists = may_persist && jobs > call.device.cores();
  const bool in_pairs = persists && call.form.causal && !call.options.q_starts;
  const int64_t dealt = in_pairs ? jobs / blocks * cdiv(blocks, 2) : jobs;
  call.form.persistent = may_persist;
  call[Number::head_jobs] = in_pairs ? cdiv(blocks, 2) : blocks;
  call[Number::all_jobs] = dealt;
  call.programs = persists ? std::min<int64_t>(dealt, call.device.cores()) : dealt;
}

}  // namespace inlay::ops::attending
