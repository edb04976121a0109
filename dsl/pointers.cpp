// Pointers: in the IR they are plain addresses, and only the tracer knows what they point to.
#include <inlay/elementwise.h>
#include <inlay/view.h>

#include <bit>

#include "elementwise.h"

namespace inlay {
namespace detail {
namespace {

Value as_pointer(Value address, DType pointee, int source) {
  address.kind = Kind::pointer;
  address.pointee = pointee;
  address.source = source;
  return address;
}

bool are_alike(const Value& a, const Value& b) { return a.kind == b.kind && a.pointee == b.pointee; }

/// All memory as one array of what `pointers` point to, and their indices in it.
std::pair<View, Tile> in_all_memory(const Value& pointers) {
  check_usable(pointers);
  if (pointers.kind != Kind::pointer) fail("needs pointers, from pointer() or data(), not ", Shown{pointers});
  const Value zero = convert(literal(0), i64), one = convert(literal(1), i64);
  return {View(emit_view(pointers.pointee, zero, {zero}, {one}, pointers.source, "unbounded")),
          Tile(address_of(pointers)) >> std::countr_zero<unsigned>(size_of(pointers.pointee))};
}

}  // namespace

Value address_of(const Value& pointer) {
  check_usable(pointer);
  Value address = type(i64, pointer.shape);
  address.id = pointer.id;
  address.trace = pointer.trace;
  return address;
}

Value pointer_binary(Binary op, const Value& a, const Value& b) {
  check_usable(a);
  check_usable(b);
  if (op == Binary::add && a.kind != Kind::pointer) return pointer_binary(op, b, a);
  if (are_alike(a, b) && is_comparison(op)) return binary(op, Tile(address_of(a)), Tile(address_of(b))).value();
  if (are_alike(a, b) && op == Binary::subtract)
    return ((Tile(address_of(a)) - Tile(address_of(b))) / size_of(a.pointee)).value();
  if (b.kind == Kind::pointer || (op != Binary::add && op != Binary::subtract))
    fail("not defined for pointers: ", Shown{a}, " and ", Shown{b});
  const Tile bytes = Tile(index(b, "a pointer's offset")) * size_of(a.pointee);
  return as_pointer(binary(op, Tile(address_of(a)), bytes).value(), a.pointee, a.source);
}

Value pointer_where(const Value& condition, const Value& a, const Value& b) {
  if (!are_alike(a, b)) fail("pointers must point to one dtype: ", Shown{a}, " and ", Shown{b});
  const Tile address = inlay::where(Tile(condition), Tile(address_of(a)), Tile(address_of(b)));
  return as_pointer(address.value(), a.pointee, recorder().sources.add({a.source, b.source}));
}

}  // namespace detail

using namespace detail;

Tile pointer(DType dtype, const Tile& address, Location at) {
  const Operation operation("pointer", at);
  const Value source = address.value();
  const bool is_cast = source.kind == Kind::pointer;
  const int node = recorder().sources.add_origin(recorder().new_origin(), {is_cast ? source.source : Sources::unknown});
  return Tile(as_pointer(is_cast ? address_of(source) : index(source, "an address"), dtype, node));
}

Tile View::data(Location at) const {
  const Operation operation("data", at);
  const Value view = value();
  check_usable(view);
  return Tile(as_pointer(emit(type(i64), "tile.address ", view, " : ", TypeOf{view}), view.dtype, view.source));
}

Tile load(const Tile& pointers, const Tile& mask, const Tile& fill, Location at) {
  const Operation operation("load", at);
  const auto [memory, indices] = in_all_memory(pointers.value());
  return memory.gather({indices}, fill, mask);
}

void store(const Tile& pointers, const Tile& tile, const Tile& mask, Location at) {
  const Operation operation("store", at);
  const auto [memory, indices] = in_all_memory(pointers.value());
  memory.scatter({indices}, tile, mask);
}

Tile assume_multiple(const Tile& tile, int64_t multiple, Location at) {
  const Operation operation("assume_multiple", at);
  const Value source = materialize(tile.value());
  if (!is_integer(source.dtype)) fail("needs integers or pointers, not ", Shown{source});
  if (multiple < 1) fail("the multiple must be positive, not ", multiple);
  return Tile(emit(source, "tile.assume ", source, " multiple ", multiple, " : ", TypeOf{source}));
}

}  // namespace inlay
