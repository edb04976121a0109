// Cross-entropy of logits that are in memory. The forward pass streams each row, or each piece of a long one, through a
// running logsumexp, and the backward pass is elementwise.
#include <algorithm>
#include <bit>

#include "loss/reduction.h"
#include "loss/wide_measures.h"
#include "normalization/rows.h"

namespace inlay::ops {
namespace {

/// A program takes whole rows of at most so many classes. Wider ones go in boxes of so many columns.
constexpr int narrow_classes = 1024, forward_columns = 4096, backward_columns = 2048;

/// Under a cap of at most this, the exponentials of the logits and their sum are far inside the range of `f32`.
constexpr double greatest_bound = 60;

/// The forward pass cuts a long row into pieces of at least so many columns. With a program for each row, a few rows
/// would leave most SMs idle, and so would the last wave of many.
constexpr int least_piece_columns = 32768, most_pieces = 32;

struct Box : WideBox {
  bool is_wide() const { return columns > narrow_classes; }
  bool operator==(const Box&) const = default;

  int rows = 1, warps = 0;
};

/// `other` is the tensor that is written, if any.
Box box_for(const Tensor& logits, const Tensor& other, int wide_columns) {
  constexpr int per_thread = 32, cpu_lanes = 64, least_columns = 8;
  if (const int64_t classes = logits.shape()[-1]; classes <= narrow_classes) {
    const auto columns = static_cast<int>(std::bit_ceil<uint64_t>(std::max<int64_t>(classes, least_columns)));
    return {{columns}, narrow_classes / columns};
  }
  const Target& target = logits.device().target();
  if (target.is_cpu()) return {{wide_columns, cpu_lanes, 1}};
  const int threads = wide_columns / per_thread, run = WideRow::vector_bytes / size_of(logits.dtype());
  return {{wide_columns, threads, run, WideRow::gains_by_peeling(logits, other)}, 1, threads / target.lanes};
}

/// The labels of a program's rows, as a column.
struct Labels {
  Labels(const RowBlock& block, const View& labels, const Tile& ignore_index, const Tile& classes)
      : values(block.load(labels).to(i64)),
        is_counted(values != ignore_index),
        validity(check_labels(values, is_counted, classes)) {}

  /// Which elements of the box that starts at `column` are the labels'.
  Tile marks(const Tile& column, int64_t columns) const {
    return clamp(values - column, -1, columns).to(i32) == arange(columns);
  }

  Tile values, is_counted, validity;
};

/// What the loss needs of a program's rows, as columns.
struct Measures {
  RowStatistics statistics;
  Tile chosen, sum;
};

Measures measure_narrow(const LossFormula& formula, const Tile& logits, const Tile& classes, const Labels& labels) {
  const Tile is_class = arange(logits.shape()[1]) < classes, z = where(is_class, formula.capped(logits), -inf);
  const Tile top = max(z.max(1), -FLT_MAX);
  return {{top, log(fast::exp(z - top).sum(1))},
          where(labels.marks(0, logits.shape()[1]), z, 0).sum(1),
          where(is_class, z, 0).sum(1)};
}

/// `pieces` is indexed by the member of `WideMeasures`, the row and the piece. A piece has so many `boxes`.
const Kernel measure_pieces("cross_entropy_pieces", [](View logits, AnyView labels, Tile ignore_index, AnyView pieces,
                                                       Tile boxes, Tiles numbers, LossForm form, Box box) {
  exit_if((RowBlock(logits, program_id(1), 1).load(labels).to(i64) == ignore_index).any());
  const WideRow row(logits, logits, program_id(1), box.peels);
  auto start_of = [&](const Tile& piece) { return (piece * boxes).to(u32).to(i64) * box.columns; };
  const Tile begin = start_of(program_id(0)), end = min(start_of(program_id(0) + 1), row.body.extent(0));
  const auto [top, total, sum] = measure_wide(LossFormula(form, numbers), row, begin, end, box);
  int member = 0;
  for (const Tile& measure : {top, total, form.is_smoothed ? sum : zeros({})})
    pieces.select(0, member++).store({program_id(1), program_id(0)}, measure);
});

Measures measure_row(const LossFormula& formula, const WideRow& row, const std::optional<AnyView>& pieces,
                     const Labels& labels, const Box& box) {
  auto read = [&](int member, const Tile& fill) {
    return pieces.value()(member, program_id(0), all).load({0}, {most_pieces}, fill);
  };
  const auto [top, total, sum] =
      pieces ? WideMeasures{read(0, -inf), read(1, 0), read(2, 0)}.merged()
             : measure_wide(formula, row, 0, where(labels.is_counted.any(), row.body.extent(0), 0), box);
  return {{top, log(total)}, formula.capped(row.whole.at({labels.values.reshape({})})), sum};
}

void forward(View logits, AnyView all_labels, Tile ignore_index, std::optional<AnyView> pieces, AnyView losses,
             AnyView statistics, Tiles numbers, LossForm form, Box box) {
  const LossFormula formula(form, numbers);
  const RowBlock block(logits, program_id(0), box.rows);
  const Labels labels(block, all_labels, ignore_index, logits.extent(-1));
  const auto [row, chosen, sum] =
      box.is_wide() ? measure_row(formula, WideRow(logits, logits, program_id(0), box.peels), pieces, labels, box)
                    : measure_narrow(formula, block.load(logits, 0, box.columns), logits.extent(-1), labels);
  block.store(losses, 0, where(labels.is_counted, formula.loss(row, chosen, sum) * labels.validity, 0));
  block.store(statistics, 0, where(labels.is_counted, row.top, 0));
  block.store(statistics, 1, where(labels.is_counted, row.log_total, 0));
}

void backward(View logits, AnyView all_labels, Tile ignore_index, AnyView statistics, Tile factor,
              std::optional<AnyView> grad_rows, View dlogits, Tiles numbers, LossForm form, Box box) {
  const LossFormula formula(form, numbers);
  const RowBlock block(logits, program_id(1), box.rows);
  const Tile j = program_id(0) * box.columns;
  auto wide_row = [&](const View& view) { return WideRow(view, logits, program_id(1), box.peels); };
  // Read first, to be on its way while the labels and the statistics are.
  const Tile values =
      box.is_wide() ? wide_row(logits).body.load({j}, {box.columns}) : block.load(logits, j, box.columns);
  const RowStatistics row = {block.load(statistics, 0), block.load(statistics, 1)};
  const Tile upstream = grad_rows ? block.load(*grad_rows) * factor : factor;
  const Labels labels(block, all_labels, ignore_index, logits.extent(-1));
  const Tile scale = upstream * labels.validity;
  auto gradient_of = [&](const Tile& part, const Tile& first) {
    const Tile marks = labels.marks(first, part.shape()[-1]);
    return where(labels.is_counted, formula.gradient(formula.capped(part), marks, row, scale), 0);
  };
  if (!box.is_wide()) return block.store(dlogits, j, gradient_of(values, j));

  // Most boxes of a wide row count and have no label, which spares each element two choices.
  const WideRow out = wide_row(dlogits);
  const Tile first = out.head_size + j;
  auto store = [&](const Tile& gradient) { out.body.store({j}, gradient.squeeze(0)); };
  when(
      labels.is_counted && (labels.values < first || labels.values >= first + box.columns),
      [&] { store(formula.gradient(formula.capped(values), false, row, scale)); },
      [&] { store(gradient_of(values, first)); });
  if (!box.peels) return;
  exit_if(j > 0);
  out.head.store({0}, gradient_of(wide_row(logits).head.load({0}, {WideRow::longest_head}), 0).squeeze(0));
}

const Kernel row_losses("cross_entropy", forward);
const Kernel logit_gradients("cross_entropy_backward", backward);

/// Gives the shape of the statistics.
Shape check_inputs(Arguments& arguments, const Tensor& logits, const Tensor& labels,
                   const CrossEntropyOptions& options) {
  arguments.floats("logits", logits);
  if (logits.rank() == 0 || logits.shape()[-1] == 0)
    arguments.refuse("logits, " + to_string(logits) + ", must have a class");
  check_loss(arguments, labels, logits.shape().without(-1), options);
  Shape shape = labels.shape();
  shape.push_back(2);
  return shape;
}

}  // namespace

CrossEntropyResult cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options) {
  Arguments arguments("cross_entropy");
  const Shape statistics_shape = check_inputs(arguments, logits, labels, options);
  const Tensor loss = loss_result(arguments, labels.shape(), options);
  const Tensor statistics = arguments.result("statistics", options.statistics, statistics_shape, f32, options.stream);
  write_losses(loss, labels, options, [&](const Tensor& losses) {
    if (labels.elements() == 0) return;
    const int64_t classes = logits.shape()[-1];
    const Rows rows(labels.shape(), {logits, labels, losses, statistics});
    const LossForm form(options, logits.dtype());
    Box box = box_for(logits, logits, forward_columns);
    box.is_bounded =
        form.is_capped && options.softcap <= greatest_bound && !form.is_wide && !logits.device().target().is_cpu();
    // A row that is peeled or bounded is read sooner without a pipeline.
    Launch launch = {.stream = options.stream, .warps = box.warps, .stages = box.peels || box.is_bounded ? 1 : 0};
    std::optional<Tensor> pieces;
    if (const int64_t count = std::min<int64_t>(classes / least_piece_columns, most_pieces); count > 1) {
      launch.grid = {count, rows.count()};
      pieces = Tensor::empty({3, rows.count(), count}, f32, logits.device(), options.stream);
      measure_pieces(launch, rows.of(logits), rows.of(labels), options.ignore_index, *pieces,
                     cdiv(classes, count * box.columns), numbers_of(options, classes), form, box);
      launch.warps = 1;
    }
    launch.grid = {rows.blocks(box.rows)};
    row_losses(launch, rows.of(logits), rows.of(labels), options.ignore_index, pieces, rows.of(losses),
               rows.of(statistics), numbers_of(options, classes), form, box);
  });
  return {loss, statistics};
}

Tensor cross_entropy_backward(const NumberOrTensor& grad_loss, const Tensor& logits, const Tensor& labels,
                              const CrossEntropyResult& result, const CrossEntropyOptions& options) {
  Arguments arguments("cross_entropy_backward");
  arguments.exactly("statistics", result.statistics, check_inputs(arguments, logits, labels, options), f32);
  check_grad_loss(arguments, grad_loss, labels.shape(), options);
  Tensor dlogits =
      arguments.result("dlogits", options.dlogits, logits.shape(), logits.dtype(), options.stream, {"logits"});
  if (labels.elements() == 0) return dlogits;

  const int64_t classes = logits.shape()[-1];
  const RowGradients gradients = row_gradients(grad_loss, labels, options);
  const Rows rows(labels.shape(), {logits, labels, result.statistics, gradients.rows, dlogits});
  const Box box = box_for(logits, dlogits, backward_columns);
  logit_gradients(
      {.grid = {cdiv(classes, box.columns), rows.blocks(box.rows)}, .stream = options.stream, .warps = box.warps},
      rows.of(logits), rows.of(labels), options.ignore_index, rows.of(result.statistics), gradients.factor,
      rows.of(gradients.rows), rows.of(dlogits), numbers_of(options, classes), LossForm(options, logits.dtype()), box);
  return dlogits;
}

}  // namespace inlay::ops
