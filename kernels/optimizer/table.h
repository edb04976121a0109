// The table by which one launch reaches many tensors, as the host writes it and as a kernel reads it.
//
// Each tensor is cut into *pieces* of a fixed size, and a program takes one piece. Pieces are numbered through all of
// an optimizer's tensors.
#pragma once

#include <inlay/inlay.h>

#include <compare>
#include <map>
#include <vector>

namespace inlay::ops {

constexpr int64_t piece_elements = 2048;

/// What a thread moves at once, of the narrowest dtype.
constexpr int vector_bytes = 16, vector_elements = vector_bytes / size_of(f16);

/// Each tensor's moments start at a multiple of this many elements: a line of a GPU's cache.
constexpr int64_t moment_alignment = 32;

/// An empty tensor has a piece too, which counts its steps.
inline int64_t pieces_of(int64_t elements) { return elements == 0 ? 1 : cdiv(elements, piece_elements); }

/// A parameter, and where its state is.
struct ParameterEntry {
  Tensor parameter;
  int64_t number, first_piece;  ///< Among all of the optimizer's.
  size_t group;
  int64_t first_moment;  ///< Among its group's.
};

/// What the tensors of one launch have in common.
struct BatchKind {
  DType parameter, gradient;
  int strided_axes;  ///< 0 for contiguous tensors of whole, aligned vectors.

  auto operator<=>(const BatchKind&) const = default;
};

struct Batch {
  std::vector<int64_t> rows;
  int64_t programs = 0;
  Tensor table;  ///< The rows, once they are on the device.
};

using Batches = std::map<BatchKind, Batch>;

void add_to_batches(Batches& batches, const ParameterEntry& entry, const Tensor& gradient);

/// A piece of one array, in the row-major order of its indices.
struct PieceView {
  Tile load() const;
  void store(const Tile& tile) const;

  View view;
  Tile start;
  Indices indices = {};  ///< None if the view is a contiguous vector.
};

/// In a kernel: the piece that this program takes.
class ProgramPiece {
 public:
  ProgramPiece(const View& table, const BatchKind& kind);

  Tile tensor_number() const;
  Tile piece_number() const;

  /// False for the slots of a last piece that lie beyond its tensor.
  Tile is_inside() const;

  PieceView parameter() const { return at_address(false); }
  PieceView gradient() const { return at_address(true); }

  /// `moments` is a vector with one moment of all the group's parameters.
  PieceView moment(const View& moments) const;

 private:
  PieceView at_address(bool is_gradient) const;
  Tile length() const;

  BatchKind kind_;
  View row_;
  Tile index_;  ///< Of the piece in its tensor.
};

}  // namespace inlay::ops
