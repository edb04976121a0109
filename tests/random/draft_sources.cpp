// The ways in which a loop reads a new tile in each iteration. A source sets up what it needs where it is made, before
// the loop, and moves along `axis` wherever it is called.
#include "random/draft.h"

namespace inlay::fuzz {

auto Draft::any_source(const Shape& shape, DType dtype, bool is_wild, int axis) -> Source {
  if (one_in(2)) return [=, this] { return load(shape, dtype, is_wild, axis); };
  if (shape.rank() == 2 && one_in(8)) {
    // A box of one more axis, as of several heads. Its rows are then joined.
    const int64_t heads = shape[0] % 2 == 0 ? one_of({1, 2}) : 1;
    return [=, this] { return reshaped(load({heads, shape[0] / heads, shape[1]}, dtype, is_wild, axis + 1), shape); };
  }
  const Value view = view_around(shape, dtype, is_wild, false, axis);
  switch (below(6)) {
    case 0: return sliced_boxes(view, shape, axis);
    case 1: return paged_boxes(view, shape, axis);
    case 2:
    case 3: return gathered_rows(view, shape, axis);
    default: return advancing_pointers(view, shape, axis);
  }
}

/// Each program has its own part of the axis.
auto Draft::sliced_boxes(const Value& view, const Shape& shape, int axis) -> Source {
  const Value begin = apply(Op::multiply, scope_.indices[0].value, one_of<int64_t>({shape[axis], shape[axis], 8, 3}));
  const Value end = apply(Op::add, begin, one_of({2, 3}) * shape[axis] - one_of({0, 0, 1, 8}));
  const Value part = add({Op::narrow, view, {begin.id, end.id}, axis, {}, view.id}, view.bound);
  return [=, this] { return load_box(box_in(part, shape, axis), shape, true); };
}

/// A table says where each box starts.
auto Draft::paged_boxes(const Value& view, const Shape& shape, int axis) -> Source {
  const Value table = tensor(one_of({i32, i64}), {6}, false, false);
  return [=, this] {
    const std::vector<int> operands = {number(0).id, number(1).id};
    const Value entry = add({Op::gather, {Type::tile, table.dtype}, operands, 0, {}, table.id, {any_offset(1).id}});
    Box box = box_in(view, shape, -1);
    box.offsets[axis] = apply(Op::multiply, apply(Op::bit_and, entry, 3), shape[axis]).id;
    return load_box(box, shape, true);
  };
}

/// A table names the rows, of which a few are outside the view. It is read once, or in each iteration.
auto Draft::gathered_rows(const Value& view, const Shape& shape, int axis) -> Source {
  const int row_axis = std::max(shape.rank() - 2, 0);
  const auto look_up = [=, this] {
    const Value entries = to(load({shape[row_axis]}, u8, true, 0), one_of({i32, i64}));
    const Value rows = apply(Op::subtract, apply(Op::remainder, entries, view.shape[row_axis] + 2), 1);
    return shape.rank() == 1 ? rows : reshaped(rows, {shape[row_axis], 1});
  };
  const std::optional<Value> rows = axis != row_axis && !one_in(3) ? std::optional(look_up()) : std::nullopt;
  return [=, this] {
    std::vector<int> indices;
    for (int each = 0; each < shape.rank(); ++each) {
      const Value index = each != row_axis ? coordinate(shape, each) : rows ? *rows : look_up();
      indices.push_back(each == axis && each != row_axis ? apply(Op::add, index, any_offset(shape[axis])).id
                                                         : index.id);
    }
    const std::vector<int> operands = {number(one_in(rarity_)).id, (one_in(4) ? any_mask(shape) : number(1)).id};
    const Op op = one_of({Op::gather, Op::gather, Op::load_pointers});
    return add({op, {Type::tile, view.dtype, shape}, operands, 0, {}, view.id, indices}, view.bound);
  };
}

/// As products are written in Triton: a mask ends the moving axis, and the others wrap around or have masks too.
auto Draft::advancing_pointers(const Value& view, const Shape& shape, int axis) -> Source {
  std::vector<int> indices;
  Values masks;
  for (int each = 0; each < shape.rank(); ++each) {
    Value index = coordinate(shape, each);
    if (each != axis) {
      if (one_in(2)) index = apply(Op::add, index, any_offset(one_of({8, 16, 16, -16})));
      if (one_in(2))
        index = apply(Op::remainder, index, extent_of(view, each));
      else
        masks.push_back(
            apply(Op::bit_and, apply(Op::greater_equal, index, 0), apply(Op::less, index, extent_of(view, each))));
    }
    indices.push_back(index.id);
  }
  const Type type = {Type::pointers, i64, shape};
  const Value pointers = add({.op = Op::pointers, .type = type, .view = view.id, .indices = indices});
  const Value left = extent_of(view, axis);
  const bool counts_down = one_in(2);
  return [=, this] {
    const Value limit = counts_down ? left : apply(Op::subtract, left, any_offset(shape[axis]));
    Value mask = apply(Op::less, coordinate(shape, axis), limit);
    for (const Value& other : masks) mask = apply(Op::bit_and, mask, other);
    const std::vector<int> operands = {number(one_in(rarity_)).id, mask.id, pointers.id};
    const Value tile = add({Op::load_at, {Type::tile, view.dtype, shape}, operands, 0, {}, view.id}, view.bound);
    assign(pointers, add({Op::advance, type, {pointers.id, number(shape[axis]).id}, axis, {}, view.id}));
    if (counts_down) assign(left, apply(Op::subtract, left, shape[axis]));
    return tile;
  };
}

/// A loop with no product. It sums what a few sources give, and may store it too.
auto Draft::accumulated_loads(const Shape& shape) -> Value {
  const Value sums = add(Op::full, f32, shape, {number(0)}, accumulated);
  std::vector<Source> sources;
  for (int count = one_of({1, 1, 2, 3}); count > 0; --count)
    sources.push_back(any_source(shape, any_dtype(), false, below(shape.rank())));
  --steps_;
  control([&] {
    for (const Source& source : sources) {
      scope_.tiles.push_back(source());
      assign(sums, apply(Op::add, sums, to(scope_.tiles.back(), f32)));
    }
    if (one_in(4)) output(scope_.tiles.back());
    if (steps_ > 0 && one_in(4)) step();
  });
  return sums;
}

}  // namespace inlay::fuzz
