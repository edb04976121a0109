#include "optimizer/table.h"

#include "axes.h"

namespace inlay::ops {
namespace {

/// A row of the table has these, and then the extents, the parameter's strides and the gradient's strides.
enum Column {
  first_program,
  skipped_pieces,
  elements,
  number,
  first_piece,
  first_moment,
  parameter_address,
  gradient_address,
  axes
};

Tile read(const View& row, int column) { return row.at({column}); }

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

int64_t address_of(const Tensor& tensor) { return reinterpret_cast<intptr_t>(tensor.data()); }
bool is_dense(const Tensor& tensor) { return tensor.is_contiguous() && address_of(tensor) % vector_bytes == 0; }

}  // namespace

void add_to_batches(Batches& batches, const ParameterEntry& entry, const Tensor& gradient) {
  const Tensor& parameter = entry.parameter;
  auto add_row = [&](int strided_axes, int64_t begin, int64_t end) -> std::vector<int64_t>& {
    Batch& batch = batches[{parameter.dtype(), gradient.dtype(), strided_axes}];
    batch.rows.insert(batch.rows.end(), {batch.programs, begin / piece_elements, end, entry.number, entry.first_piece,
                                         entry.first_moment, address_of(parameter), address_of(gradient)});
    batch.programs += pieces_of(end - begin);
    return batch.rows;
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
  std::vector<int64_t>& rows = add_row(shape.rank(), whole, size);
  for (const Shape& part : {shape, parameter.reshape(shape).strides(), gradient.reshape(shape).strides()})
    rows.insert(rows.end(), part.begin(), part.end());
}

Tile PieceView::load() const {
  return (indices.empty() ? view.load({start}, {piece_elements}) : view.gather(indices)).to(f32);
}

void PieceView::store(const Tile& tile) const {
  indices.empty() ? view.store({start}, tile) : view.scatter(indices, tile);
}

ProgramPiece::ProgramPiece(const View& table, const BatchKind& kind)
    : kind_(kind),
      row_(find_row(table, axes + 3 * kind.strided_axes)),
      index_(program_id(0) - read(row_, first_program) + read(row_, skipped_pieces)) {}

Tile ProgramPiece::tensor_number() const { return read(row_, number); }
Tile ProgramPiece::piece_number() const { return read(row_, first_piece) + index_; }
Tile ProgramPiece::is_inside() const { return index_ * piece_elements + arange(piece_elements) < length(); }

Tile ProgramPiece::length() const {
  return assume_multiple(read(row_, elements), kind_.strided_axes == 0 ? vector_elements : 1);
}

PieceView ProgramPiece::moment(const View& moments) const {
  const Tile begin = assume_multiple(read(row_, first_moment), moment_alignment);
  return {moments.slice(0, begin, begin + length()), index_ * piece_elements};
}

PieceView ProgramPiece::at_address(bool is_gradient) const {
  const Tile data = is_gradient ? pointer(kind_.gradient, read(row_, gradient_address))
                                : pointer(kind_.parameter, read(row_, parameter_address));
  const Tile start = index_ * piece_elements;
  const int rank = kind_.strided_axes;
  if (rank == 0) return {View::from(assume_multiple(data, vector_bytes), {length()}, {1}), start};

  Indices extents, strides;
  for (int axis = 0; axis < rank; ++axis) {
    extents.push_back(read(row_, axes + axis));
    strides.push_back(read(row_, axes + (is_gradient ? 2 : 1) * rank + axis));
  }
  // Past the last element, the first index is out of bounds.
  Indices indices(rank, start + arange(piece_elements));
  for (int axis = rank - 1; axis > 0; --axis) {
    indices[axis - 1] = indices[axis] / extents[axis];
    indices[axis] -= indices[axis - 1] * extents[axis];
  }
  return {View::from(data, extents, strides), start, indices};
}

}  // namespace inlay::ops
