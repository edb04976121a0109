#include "attention/jobs.h"

#include <algorithm>

namespace inlay::ops::attending {
namespace {

/// The columns of the list of packed blocks: the span that jobs hold, and the one that they pass over, have a start and
/// a length each. So where keys are packed like queries, one list serves jobs of both. A row of zeros is no block.
enum Field : uint8_t { sequence_field, cheapness_field, held_fields, passed_fields = held_fields + 2, fields = 8 };

/// Sequences are sorted among this many neighbours.
constexpr int neighbours = 32;

/// A chunk has about this many jobs for each program. See `whole_job`.
constexpr int64_t chunk_waves = 3;

/// Jobs are dealt in pairs if those keep this share of the SMs busy, and a head has few enough blocks for cheap ones to
/// matter.
constexpr int64_t least_paired_percent = 92, most_paired_blocks = 48;

int block_size(const Form& form) { return form.holds_keys ? form.keys : form.rows; }

Tile positions(const Tile& first, int count, bool down) {
  return first + arange(count).reshape(down ? Shape{count, 1} : Shape{1, count});
}

/// Lists the blocks of some sequences, the costliest first. A query makes `fold` rows. Sequence s and those after it
/// never have more blocks than there are lines from `start * fold / size + s` on, so programs need not know of each
/// other. With `margins`, the rows before the first sequence and after the last count as two more sequences, whose
/// index is -1. With `is_cache`, `k_starts` holds lengths, and sequences of `few` queries or fewer are left out.
const Kernel list_blocks("attention_jobs", [](AnyView q_starts, AnyView k_starts, Tile queries, Tile keys, Tile fold,
                                              Tile few, View list, int size, bool of_keys, bool margins,
                                              bool is_cache) {
  const Tile first = program_id(0) * neighbours, batch = q_starts.extent(0) - 1, own = arange(neighbours);
  const Tile sequences = batch + 2 * int{margins}, index = first + own - int{margins};
  const Tile is_sequence = index >= 0 && index < batch;
  auto start_of = [&](const Tile& s, bool of_k) {
    const Tile tokens = (of_k ? keys : queries).to(i32);
    return clamp(where(margins && s > batch, tokens, (of_k ? k_starts : q_starts).gather({s})), 0, tokens);
  };
  auto are_in_order = [&](const AnyView& starts, const Tile& tokens) {
    const Tile begin = starts.gather({index}), end = starts.gather({index + 1});
    return !is_sequence || (0 <= begin && begin <= end && end <= tokens);
  };
  check(are_in_order(q_starts, queries) && (is_cache ? Tile(true) : are_in_order(k_starts, keys)),
        "the starts of packed sequences decrease, or lie outside the tokens");
  auto span = [&](bool of_k) {
    const Tile begin = start_of(index, of_k), length = max(start_of(index + 1, of_k) - begin, 0);
    if (of_k && is_cache) return Tiles{zeros({neighbours}, i32), begin};
    return Tiles{begin, of_k == of_keys ? length : where(is_sequence, length, 0)};
  };
  const Tiles spans[] = {span(false), span(true)};
  const Tile length = spans[of_keys][1], cost = spans[!of_keys][1];
  const Tile blocks = where(is_sequence && length <= few, 0, cdiv(length * fold, size)).to(i32);
  const Tile is_ahead = cost.unsqueeze(1) > cost || (cost.unsqueeze(1) == cost && own.unsqueeze(1) < own);
  const Tile position = where(is_ahead, blocks.unsqueeze(1), 0).sum(0).squeeze(0);

  auto line_of = [&](const Tile& s) { return start_of(s - int{margins}, of_keys) * fold / size + s; };
  const Tile begin = where(first == 0, 0, line_of(first)),
             end = where(first + neighbours < sequences, line_of(first + neighbours), list.extent(0));
  for (Tile line : range(program_id(1) * neighbours, end - begin, num_programs(1) * neighbours)) {
    const Tile place = line.to(i32) + own, block = place - position.unsqueeze(1);
    const Tile owner = where(block >= 0 && block < blocks.unsqueeze(1), own.unsqueeze(1), -1).max(0).squeeze(0);
    const Tiles columns = {
        where(is_sequence, index.to(i32), -1), position, spans[of_keys][0], length, spans[!of_keys][0], cost};
    for (size_t field = 0; field < columns.size(); ++field) {
      const Tile value = columns[field].gather(0, owner);
      list.slice(0, begin, end)
          .select(1, field)
          .store({line}, field == cheapness_field ? where(owner < 0, 0, place - value) : value);
    }
  }
});

/// Jobs count through the units, and then through the list. Whatever that holds, lengths stay within the tensors'.
Job packed_job(const Context& context, const View& list, const Tile& number) {
  const auto [line, unit] = context.divide(number, Number::units);
  auto field = [&](int which) { return list.at({line, which}).to(u32).to(i64); };
  auto length = [&](int span, Number tokens) { return min(field(span + 1), context.count(tokens).to(i64)); };
  const Form& form = context.form;
  const int of_queries = form.holds_keys ? passed_fields : held_fields,
            of_keys = held_fields + passed_fields - of_queries;
  const Sequence sequence = {field(sequence_field), length(of_queries, Number::queries), length(of_keys, Number::keys),
                             field(of_queries), field(of_keys)};
  // Under a causal mask, early keys and late queries cost the most.
  const Tile cheapness = field(cheapness_field).to(u32), queries = sequence.queries.to(u32);
  const Tile blocks = cdiv(form.folds_heads ? queries * context.count(Number::group) : queries, form.rows);
  return {context, sequence, unit, form.holds_keys ? cheapness : max(blocks, 1) - 1 - cheapness, line};
}

Sequence whole_sequence(const Context& context, const Tile& batch) {
  const Tile queries = context.count(Number::queries).to(i64), keys = context.count(Number::keys).to(i64);
  Sequence sequence = {batch, queries, keys, batch * queries, batch * keys};
  if (context.lengths) sequence.keys = clamp(context.lengths->at({batch}).to(i64), 0, keys);
  if (!context.q_starts) return sequence;
  auto start = [&](const Tile& index) { return clamp(context.q_starts->at({index}).to(i64), 0, queries); };
  const Tile length = max(start(batch + 1) - start(batch), 0);
  sequence.first_query = start(batch);
  sequence.queries = where(length <= context[Number::few_queries], length, 0);
  return sequence;
}

/// `unit` counts the heads, the splits and the sequences. `cheapness` counts a head's blocks, the costliest first.
Job whole_job(const Context& context, const Tile& unit, const Tile& cheapness) {
  const Tile blocks = context.count(Number::blocks);
  const auto [batch, own] = context.divide(unit, Number::units);
  const Tile rank = context.form.holds_keys ? cheapness : blocks - 1 - cheapness;
  return {context, whole_sequence(context, batch.to(i64)), own, rank, batch * blocks + rank};
}

/// The blocks of a head are neighbours, so that they share what they read in the cache.
///
/// Under a causal mask their costs differ. Where there are enough of them, jobs come in pairs of a costly block and a
/// cheap one, which all cost the same, and which spread the cheap blocks, bound by memory, over the whole time. Every
/// other head goes backwards, so that two middle blocks make a pair.
///
/// Otherwise jobs come in *chunks* of a few heads, each sorted by cost. The last falls, the one before it rises, and so
/// on. Dealt back and forth, such jobs give all programs the same work.
Job whole_job(const Context& context, const Tile& number) {
  const Tile blocks = context.count(Number::blocks);
  if (!context.form.causal || context.form.in_pairs) {
    const auto [unit, own] = context.divide(number, Number::blocks);
    if (!context.form.in_pairs) return whole_job(context, unit, own);
    const Tile place = where(unit % 2 == 0, own, blocks - 1 - own);
    return whole_job(context, unit, where(place % 2 == 0, place / 2, blocks - 1 - place / 2));
  }
  const auto [chunk, own] = context.divide(number, Number::chunk_jobs);
  const Tile size = context.count(Number::chunk_jobs), first = context.divide(chunk * size, Number::blocks).first;
  const Tile width = context.divide(min(size, context.count(Number::all_jobs) - chunk * size), Number::blocks).first;
  const Tile falls = (context.count(Number::chunks) - chunk) % 2 == 1;
  return whole_job(context, first + own % width, where(falls, own / width, blocks - 1 - own / width));
}

/// Deals the numbers below `all_jobs` to the programs, back and forth, singly or in pairs.
void for_each_number(const Context& context, const std::function<void(const Tile&)>& work) {
  const int run = context.form.in_pairs ? 2 : 1;
  const Tile programs = context.count(Number::programs), jobs = context.count(Number::all_jobs);
  const Tile own = program_id(0).to(u32);
  auto first_in = [&](const Tile& wave) {
    return (wave * programs + where(wave % 2 == 0, own, programs - 1 - own)) * run;
  };
  const Tile waves = context.divide(jobs / run, Number::programs).first;
  for (Tile step : range(waves * run + min(jobs - min(first_in(waves), jobs), run)))
    work(first_in(step.to(u32) / run) + step.to(u32) % run);
}

/// Gives the number of lines, for sequences of so many `rows` in all.
int64_t list_lines(Call& call, int64_t rows, int64_t fold) {
  const Sizes& sizes = call.sizes;
  const int64_t sequences = sizes.batch + (call.has_margins ? 2 : 0);
  if (sequences == 0) return 0;
  const int size = block_size(call.form);
  const int64_t lines = rows / size + sequences, groups = cdiv(sequences, neighbours);
  const std::tuple purpose(size, fold, call.form.holds_keys && call.options.k_starts);
  std::optional<Tensor>& list = call[Extra::jobs];
  if (std::exchange(call.listed, purpose).value_or(purpose) == purpose && list) return lines;
  list = call.scratch({lines, int{fields}}, i32);
  const Tensor& q_starts = call.options.q_starts.value();
  list_blocks({.grid = {groups, std::min<int64_t>(cdiv(lines / groups, neighbours), call.device.cores())},
               .stream = call.options.stream},
              q_starts, call.lengths.value_or(call.options.k_starts.value_or(q_starts)), sizes.queries, sizes.keys,
              fold, call.few_queries, *list, size, call.form.holds_keys, call.has_margins, call.lengths.has_value());
  return lines;
}

}  // namespace

int64_t padded_rows(const Call& call, int64_t length, int64_t size) {
  return (length * (call.options.q_starts ? 1 : call.sizes.batch) / size + call.sizes.batch) * size;
}

Block Block::with_queries(const Tile& first, int count) const {
  return {transposed, first, first_key, positions(first, count, !transposed), key};
}
Block Block::with_keys(const Tile& first, int count) const {
  return {transposed, first_query, first, query, positions(first, count, transposed)};
}

Job::Job(const Context& context, const Sequence& sequence, const Tile& unit, const Tile& rank, const Tile& line)
    : form(context.form),
      sequence(sequence),
      head(form.is_split ? context.divide(unit, Number::heads).second : unit),
      key_head(form.holds_keys || form.folds_heads ? head : context.divide(head, Number::group).first),
      first(rank.to(i64) * block_size(form)),
      last(first + (block_size(form) - 1)),
      block(form.holds_keys ? Block{.transposed = true}.with_keys(first, form.keys)
                            : Block().with_queries(first, form.rows)),
      split(form.is_split ? context.divide(unit, Number::heads).first : full({}, 0, u32)),
      line(line) {
  if (!form.folds_heads) return;
  const Tile group = context.count(Number::group), row = block.query.to(u32);
  head = key_head * group + row % group;
  first = context.divide(first.to(u32), Number::group).first.to(i64);
  last = context.divide(last.to(u32), Number::group).first.to(i64);
  block = {.first_query = first, .query = (row / group).to(i64)};
}

Tile Job::load(const View& tensor, int size, int column) const {
  if (form.holds_keys) return sequence.of_keys(tensor, head).load({first, column}, {form.keys, size});
  if (!form.folds_heads) return sequence.of_queries(tensor, head).load({first, column}, {form.rows, size});
  return sequence.of(tensor, sequence.first_query, sequence.queries, 3)
      .gather({block.query, head, column + arange(size)});
}

void Job::store(const View& tensor, const Tile& tile) const {
  if (form.holds_keys) return sequence.of_keys(tensor, head).store({first, 0}, tile);
  if (!form.folds_heads) return sequence.of_queries(tensor, head).store({first, 0}, tile);
  sequence.of(tensor, sequence.first_query, sequence.queries, 3)
      .scatter({block.query, head, arange(tile.shape()[1])}, tile);
}

Tile Job::load_column(const View& tensor, const Tile& fill) const {
  if (form.folds_heads) return sequence.of_rows(tensor).gather({head, block.query}, fill);
  return sequence.of_rows(tensor).select(0, head).load({first}, {form.rows}, fill).unsqueeze(1);
}

void Job::store_column(const View& tensor, const Tile& column) const {
  if (form.folds_heads) return sequence.of_rows(tensor).scatter({head, block.query}, column);
  sequence.of_rows(tensor).select(0, head).store({first}, column.squeeze(1));
}

void for_each_job(const Context& context, const std::function<void(const Job&)>& work,
                  const std::function<Tile(const Job&)>& needed) {
  const std::optional<View>& list = context[Extra::jobs];
  const bool may_be_absent = list || context.q_starts;
  auto job_at = [&](const Tile& number) {
    return list ? packed_job(context, *list, number.to(u32)) : whole_job(context, number.to(u32));
  };
  if (!context.form.persistent) {
    const Job job = job_at(program_id(0));
    if (may_be_absent) exit_if(!job.exists());
    if (needed) exit_if(!needed(job));
    return work(job);
  }
  for_each_number(context, [&](const Tile& number) {
    const Job job = job_at(number);
    if (!may_be_absent && !needed) return work(job);
    const Tile is_due = needed ? job.exists() && needed(job) : job.exists();
    for ([[maybe_unused]] Tile once : range(is_due.to(i64))) work(job);
  });
}

void deal_jobs(Call& call, std::optional<int64_t> heads) {
  const Sizes& sizes = call.sizes;
  Form& form = call.form;
  const bool may_persist = call.schedule.may_persist;
  const int64_t splits = call.schedule.splits, fold = form.folds_heads ? sizes.group() : 1;
  const int64_t rows = fold * (form.holds_keys ? sizes.keys : call.takes_the_few ? call.few_queries : sizes.queries);
  const int64_t blocks = cdiv(rows, block_size(form)), cores = call.device.cores();
  call.lines = call.options.q_starts && !call.takes_the_few ? list_lines(call, rows, fold) : sizes.batch * blocks;
  if (!heads) heads = form.holds_keys || form.folds_heads ? sizes.key_heads : sizes.heads;
  const int64_t jobs = call.lines * *heads * splits, units = std::max<int64_t>(sizes.batch * *heads * splits, 1);
  const int64_t width = cdiv(units, std::clamp<int64_t>((2 * jobs / (chunk_waves * cores) + 1) / 2, 1, units));
  const bool fills_waves = 100 * jobs >= least_paired_percent * cdiv(jobs, 2 * cores) * 2 * cores;
  form.in_pairs = may_persist && form.causal && !call.options.q_starts && fills_waves && blocks <= most_paired_blocks;
  form.persistent = may_persist;
  form.is_split = splits > 1;
  call[Number::few_queries] = call.few_queries;
  call[Number::blocks] = Divisor::pack(blocks);
  call[Number::heads] = Divisor::pack(*heads);
  call[Number::units] = Divisor::pack(*heads * splits);
  call[Number::splits] = Divisor::pack(splits);
  call[Number::all_jobs] = jobs;
  call[Number::chunk_jobs] = Divisor::pack(width * blocks);
  call[Number::chunks] = cdiv(units, width);
  set_programs(call, may_persist ? std::min(jobs, cores) : jobs);
}

void deal_like_others(Call& call, std::optional<Tensor>& list) {
  call.has_margins = false;
  call[Extra::jobs] = list;
  deal_jobs(call);
  list = call[Extra::jobs];
}

void set_programs(Call& call, int64_t count) { call[Number::programs] = Divisor::pack(call.programs = count); }

}  // namespace inlay::ops::attending
