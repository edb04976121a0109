// A kernel's way to memory.
#pragma once

#include <inlay/tile.h>

#include <optional>

namespace inlay {

/// One scalar or index tile for each axis of a view.
using Indices = Tiles;

/// As a subscript of a view, keeps the axis.
inline constexpr struct All {
} all;

/// The ordering of an atomic, as in C++. Any but `relaxed` orders the accesses of all the program's threads.
enum class MemoryOrder : uint8_t { relaxed, acquire, release, acq_rel };

/// A tensor, or part of one, with run-time bounds. Reads outside the bounds give the fill value and writes there are
/// dropped, on every side, so a kernel needs no masks at the edges.
///
///     View head = q(batch, all, h, all);
///     Tile block = head.load({first, 0}, {128, 64});
///
/// Like a `Tile`, each object is a variable that loops and branches can carry.
class View {
 public:
  struct Subscript {
    Subscript(All, Location at = Location::current()) : at(at) {}
    Subscript(const Tile& index, Location at = Location::current()) : index(index), at(at) {}
    Subscript(CppNumber auto index, Location at = Location::current()) : index(index), at(at) {}

    std::optional<Tile> index;
    Location at;
  };

  /// An unset view, which must be assigned before it is used.
  View() = default;

  explicit View(const detail::Value& value) : variable_(value) {}
  detail::Value value() const { return variable_.read(); }

  /// A view of the memory at a scalar pointer. Strides count elements. The caller must keep that memory alive.
  ///
  ///     View x = View::from(pointer(f32, table.at({i, 0})), {table.at({i, 1})}, {1});
  static View from(const Tile& pointer, const Indices& extents, const Indices& strides,
                   Location at = Location::current());

  int rank() const { return variable_.type().view_rank; }
  DType dtype() const { return variable_.type().dtype; }

  /// The extent and the stride of an axis, as `i64` scalars.
  Tile extent(int axis, Location at = Location::current()) const;
  Tile stride(int axis, Location at = Location::current()) const;

  /// A pointer to the element at index 0 of every axis.
  Tile data(Location at = Location::current()) const;

  /// Drops an axis. An index outside the bounds gives an empty view.
  View select(int axis, const Tile& index, Location at = Location::current()) const;

  /// Takes an index or `all` for each axis, and drops the indexed ones.
  template <std::convertible_to<Subscript>... Rest>
  View operator()(const Subscript& first, const Rest&... rest) const {
    return subscript({first, Subscript(rest)...});
  }

  /// Narrows an axis to [begin, end), without reaching outside this view. Index 0 of the result is `begin`.
  View slice(int axis, const Tile& begin, const Tile& end, Location at = Location::current()) const;

  /// Reads the box that starts at `offsets`. Elements outside the view's bounds are `fill`.
  ///
  ///     Tile row = x.load({i, 0}, {1, 768});
  Tile load(const Indices& offsets, const Shape& shape, const Tile& fill = 0, Location at = Location::current()) const;

  /// Writes a box, converted to the view's dtype. A tile of lower rank gets leading extents of 1.
  void store(const Indices& offsets, const Tile& tile, Location at = Location::current()) const;

  /// Reads one element, as a scalar.
  Tile at(const Indices& indices, const Tile& fill = 0, Location at = Location::current()) const;

  /// Reads or writes indexed elements; all the tiles broadcast together. If several writes name one element, one of
  /// them wins.
  ///
  ///     Tile rows = table.gather({ids.reshape({32, 1}), arange(768)});
  Tile gather(const Indices& indices, const Tile& fill = 0, const Tile& mask = true,
              Location at = Location::current()) const;
  void scatter(const Indices& indices, const Tile& tile, const Tile& mask = true,
               Location at = Location::current()) const;

  // Atomic accesses to a box. Each gives the old values, and 0 outside the bounds. `max` and `min` propagate NaN, and
  // `compare_swap` compares bits.
  using Order = MemoryOrder;
  Tile atomic_load(const Indices& offsets, const Shape& shape, Order = {}, Location = Location::current()) const;
  Tile atomic_add(const Indices& offsets, const Tile& tile, Order = {}, Location = Location::current()) const;
  Tile atomic_max(const Indices& offsets, const Tile& tile, Order = {}, Location = Location::current()) const;
  Tile atomic_min(const Indices& offsets, const Tile& tile, Order = {}, Location = Location::current()) const;
  Tile atomic_and(const Indices& offsets, const Tile& tile, Order = {}, Location = Location::current()) const;
  Tile atomic_or(const Indices& offsets, const Tile& tile, Order = {}, Location = Location::current()) const;
  Tile atomic_xor(const Indices& offsets, const Tile& tile, Order = {}, Location = Location::current()) const;
  Tile atomic_exchange(const Indices& offsets, const Tile& tile, Order = {}, Location = Location::current()) const;
  Tile atomic_compare_swap(const Indices& offsets, const Tile& expected, const Tile& tile, Order = {},
                           Location = Location::current()) const;

  // The same on indexed elements. Every duplicate takes effect.
  Tile atomic_gather(const Indices&, const Tile& mask = true, Order = {}, Location = Location::current()) const;
  Tile scatter_add(const Indices&, const Tile&, const Tile& mask = true, Order = {},
                   Location = Location::current()) const;
  Tile scatter_max(const Indices&, const Tile&, const Tile& mask = true, Order = {},
                   Location = Location::current()) const;
  Tile scatter_min(const Indices&, const Tile&, const Tile& mask = true, Order = {},
                   Location = Location::current()) const;
  Tile scatter_and(const Indices&, const Tile&, const Tile& mask = true, Order = {},
                   Location = Location::current()) const;
  Tile scatter_or(const Indices&, const Tile&, const Tile& mask = true, Order = {},
                  Location = Location::current()) const;
  Tile scatter_xor(const Indices&, const Tile&, const Tile& mask = true, Order = {},
                   Location = Location::current()) const;
  Tile scatter_exchange(const Indices&, const Tile&, const Tile& mask = true, Order = {},
                        Location = Location::current()) const;
  Tile scatter_compare_swap(const Indices&, const Tile& expected, const Tile&, const Tile& mask = true, Order = {},
                            Location = Location::current()) const;

 private:
  View subscript(std::initializer_list<Subscript> subscripts) const;

  detail::Variable variable_;
};

/// A `View` parameter that specializes on dtype and rank alone. Use it for tensors whose alignment changes from call to
/// call, such as lists of lengths.
class AnyView : public View {
 public:
  AnyView() = default;
  AnyView(const View& view) : View(view) {}
};

/// The integers `address` as pointers to `dtype`. Adding an integer to a pointer counts elements; pointers can also be
/// subtracted, compared, selected and reshaped, and `to(i64)` gives their addresses.
Tile pointer(DType dtype, const Tile& address, Location at = Location::current());

/// Reads or writes where pointers point. Nothing checks them, but those whose mask is false are never followed. All the
/// tiles broadcast together; of duplicate writes, one wins.
///
///     Tile i = program_id(0) * 1024 + arange(1024);
///     store(y.data() + i, load(x.data() + i, i < n), i < n);
Tile load(const Tile& pointers, const Tile& mask = true, const Tile& fill = 0, Location at = Location::current());
void store(const Tile& pointers, const Tile& tile, const Tile& mask = true, Location at = Location::current());

}  // namespace inlay
