// What a Tile or a View is made of. Nothing here is for programs to use.
#pragma once

#include <inlay/dtype.h>
#include <inlay/scalar.h>
#include <inlay/shape.h>

#include <cstdint>

namespace inlay::detail {

/// What a variable holds at one point of a trace: a C++ number, or the type and name of a value of the IR.
struct Value {
  enum class Kind : uint8_t {
    literal,
    tile,
    pointer,
    view,
    // These can be copied, and any other use is an error.
    unset,
    escaped,   ///< Read from a variable that was made in a region which has ended.
    captured,  ///< Read, in a reduction's combiner, from a variable outside it.
  };

  Kind kind = Kind::unset;
  DType dtype = f32;       ///< A pointer's is `i64`.
  DType pointee = f32;     ///< Of a pointer.
  bool is_number = false;  ///< Promotes like a C++ number: a literal, a `double` parameter, or arithmetic on those.
  int view_rank = 0;
  int source = -1;  ///< Of a view or a pointer: its node among the recorder's `Sources`, or -1 if it is unknown.
  int id = -1;
  uint64_t trace = 0;
  Scalar literal = 0;
  Shape shape = {};
};

/// A place that holds a value, and tells the trace when a region reads it, assigns to it or destroys it.
class Variable {
 public:
  Variable() : Variable(Value{}) {}
  explicit Variable(const Value& value);
  Variable(const Variable& other) : Variable(other.read()) {}
  Variable& operator=(const Variable& other);
  ~Variable();

  Value read() const;
  void assign(const Value& value);

  /// The value, for its type alone. Throws if it is unset.
  const Value& type() const;

 private:
  friend class Region;

  // A read in a loop swaps the value for the loop's own name of it, until the loop ends.
  mutable Value value_;
  uint64_t trace_ = 0;
  mutable int region_ = 0;    // The innermost region that made or captured this variable.
  mutable int capture_ = -1;  // Its place among that region's captures; -1 if it was made there.
};

}  // namespace inlay::detail
