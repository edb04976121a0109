// The table of tensors, as the host writes it and as the kernel reads it.
#include "optimizer/multi_tensor.h"

#include <algorithm>

#include "axes.h"

namespace inlay::ops {
namespace {

constexpr int vector_bytes = 16, vector_elements = vector_bytes / size_of(f16);

/// A row of the table has these, and then the extents, the parameter's strides and the gradient's strides.
enum Column {
  first_program,
  first_piece,
  elements,
  first_moment,
  first_count,
  parameter_address,
  gradient_address,
  axes
};

int64_t columns_of(const BatchKind& kind) { return axes + 3 * kind.strided_axes; }

/// The last row whose first program is not after this one.
View find_row(const View& table, int64_t columns) {
  Tile low = zeros({}, i64), high = table.extent(0) / columns;
  repeat_while([&] { return high - low > 1; },
               [&] {
                 const Tile middle = (low + high) >> 1;
                 const Tile is_after = table.at({middle * columns + int{first_program}}) > program_id(0);
                 low = where(is_after, low, middle);
                 high = where(is_after, middle, high);
               });
  return table.slice(0, low * columns, (low + 1) * columns);
}

/// This program's piece of a parameter or of a gradient, in the row-major order of their indices.
class PieceOf {
 public:
  PieceOf(const View& row, const BatchKind& kind, Column address, const Tile& start) : start_(start) {
    const bool is_gradient = address == gradient_address;
    const Tile data = pointer(is_gradient ? kind.gradient : kind.parameter, row.at({int{address}}));
    const int rank = kind.strided_axes;
    if (rank == 0) {
      view_ = View::from(assume_multiple(data, vector_bytes),
                         {assume_multiple(row.at({int{elements}}), vector_elements)}, {1});
      return;
    }
    Indices extents, strides;
    for (int axis = 0; axis < rank; ++axis) {
      extents.push_back(row.at({axes + axis}));
      strides.push_back(row.at({axes + (is_gradient ? 2 : 1) * rank + axis}));
    }
    view_ = View::from(data, extents, strides);
    // Past the last element, the first index is out of bounds.
    indices_.assign(rank, start + arange(piece_elements));
    for (int axis = rank - 1; axis > 0; --axis) {
      indices_[axis - 1] = indices_[axis] / extents[axis];
      indices_[axis] -= indices_[axis - 1] * extents[axis];
    }
  }

  Tile load() const {
    return (indices_.empty() ? view_.load({start_}, {piece_elements}) : view_.gather(indices_)).to(f32);
  }
  void store(const Tile& tile) const { indices_.empty() ? view_.store({start_}, tile) : view_.scatter(indices_, tile); }

 private:
  Tile start_;
  View view_;
  Indices indices_;
};

struct Specialization {
  BatchKind kind;
  decltype(Rule::update) update;
  int moments;

  bool operator==(const Specialization&) const = default;
};

const Kernel update_pieces("optimizer_step", [](AnyView table, View all_moments, AnyView counts, Tiles numbers,
                                                Specialization job) {
  const View row = find_row(table, columns_of(job.kind));
  auto column = [&](int which) { return row.at({which}); };
  const Tile index = program_id(0) - column(first_program) + column(first_piece), start = index * piece_elements;
  const PieceOf parameter(row, job.kind, parameter_address, start), gradient(row, job.kind, gradient_address, start);

  const Tile begin = assume_multiple(column(first_moment), moment_alignment);
  const Tile length = assume_multiple(column(elements), job.kind.strided_axes == 0 ? vector_elements : 1);
  const View moments = all_moments.slice(1, begin, begin + length);
  const Tile counter = column(first_count) + index, step = counts.at({counter}) + 1;

  Rule::Piece piece = {.parameter = parameter.load(), .gradient = gradient.load(), .step = step.to(f64)};
  for (int i = 0; i < job.moments; ++i) piece.moments.push_back(moments(i, all).load({start}, {piece_elements}));
  job.update(piece, numbers);
  parameter.store(piece.parameter);
  for (int i = 0; i < job.moments; ++i) moments(i, all).store({start}, piece.moments.at(i));
  counts.store({counter}, step);
});

int64_t address_of(const Tensor& tensor) { return reinterpret_cast<intptr_t>(tensor.data()); }
bool is_dense(const Tensor& tensor) { return tensor.is_contiguous() && address_of(tensor) % vector_bytes == 0; }

}  // namespace

void add_to_batches(Batches& batches, const Tracked& tracked, const Tensor& gradient) {
  const Tensor& parameter = tracked.parameter;
  auto add_row = [&](int strided_axes, int64_t begin, int64_t end) -> std::vector<int64_t>& {
    Batch& batch = batches[{parameter.dtype(), gradient.dtype(), strided_axes}];
    batch.table.insert(batch.table.end(), {batch.programs, begin / piece_elements, end, tracked.first_moment,
                                           tracked.first_count, address_of(parameter), address_of(gradient)});
    batch.programs += pieces_of(end - begin);
    return batch.table;
  };

  const int64_t size = parameter.elements();
  const bool are_dense = is_dense(parameter) && is_dense(gradient);
  if (are_dense && size % vector_elements == 0) {
    add_row(0, 0, size);
    return;
  }
  // A dense tensor that ends in part of a vector leaves only its last piece to the general path.
  const int64_t whole = are_dense ? size - size % piece_elements : 0;
  if (whole > 0) add_row(0, 0, whole);
  const Shape shape = merged_axes(parameter.shape(), {&parameter.strides(), &gradient.strides()});
  std::vector<int64_t>& table = add_row(shape.rank(), whole, size);
  for (const Shape& part : {shape, parameter.reshape(shape).strides(), gradient.reshape(shape).strides()})
    table.insert(table.end(), part.begin(), part.end());
}

void launch_batch(const BatchKind& kind, const Batch& batch, const Tensor& table, const Rule& rule,
                  const Tensor& moments, const Tensor& counts, const Stream& stream) {
  const Target& target = table.device().target();
  const int threads = std::min<int>(piece_elements / vector_elements, target.max_threads);
  update_pieces({.grid = {batch.programs}, .stream = stream, .warps = threads / target.lanes}, table, moments, counts,
                rule.numbers, {kind, rule.update, rule.moments});
}

}  // namespace inlay::ops
