// Finds out which variables a loop or a branch carries.
//
// A body is traced once, so when it reads `acc` nobody knows yet whether it will also assign to it. The first time a
// region meets an outer variable it *captures* it, and a loop gives it a new name for the length of the body:
//
//     Tile acc = zeros({8}), x = ...;     // %0, %1
//     for (Tile j : range(n))
//       acc = acc + x;                    // %4 = arith.addf %2, %3
//
// At the end `acc` was assigned, so %2 becomes an argument of the loop; `x` was not, so %3 becomes an alias of %1.
#pragma once

#include <inlay/variable.h>

#include <vector>

#include "recorder.h"

namespace inlay::detail {

struct Capture {
  Variable* variable;
  Value before;  ///< Its value outside the region,
  Value inside;  ///< at the start of the region,
  Value after;   ///< and at its end.
  bool assigned = false;
  int outer_region = 0;
  int outer_capture = -1;
};

/// Open from its construction until `close`. If it is destroyed while open, the trace has failed.
class Region {
 public:
  enum class Kind : uint8_t { branch, loop, combiner };

  explicit Region(Kind kind);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  /// Gives each captured variable the value that it had before.
  void close();

  /// Lets `emit` add lines to the end of a closed region.
  void extend(const auto& emit) {
    block_.swap(recorder().block);
    emit();
    block_.swap(recorder().block);
  }

  /// Moves the lines of a closed region to the end of the one around it.
  void splice() { recorder().append(std::move(block_)); }

  const Block& lines() const { return block_; }  ///< Once it is closed.
  const std::vector<Capture>& captures() const { return captures_; }

  /// Makes each open region between a variable and the current line capture it. Null if there is none.
  static Capture* capture(const Variable& variable, Recorder& recorder);

  static int innermost_id(const Recorder& recorder);

  const Kind kind;

 private:
  void leave(Recorder& recorder);

  const uint64_t trace_;
  const char* const operation_;
  const Location at_;
  const int id_;
  bool open_ = true;
  Block block_;  // While this region is open, the lines of the one around it.
  std::vector<Capture> captures_;
};

bool in_combiner();

/// Throws if no further region may be opened here.
void check_may_nest();

/// `value` with the type that a variable of type `kept` must keep: a number is converted, and any other difference
/// is an error.
Value conform(const Value& value, const Value& kept);

}  // namespace inlay::detail
