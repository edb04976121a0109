// Loops and branches on run-time values.
//
// A loop's body and both branches are C++ code that runs while the kernel is traced. If it assigns to a Tile or a View
// that existed before, the new value is carried to the next iteration and out of the loop or branch, and must have the
// same shape and dtype. A loop that changes other C++ state, which the kernel depends on, is an error.
#pragma once

#include <inlay/tile.h>

#include <functional>
#include <memory>

namespace inlay {

/// A loop over the `i64` values from `begin` up to but not including `end`. The step may be negative, and a zero step
/// gives no iterations.
///
///     for (Tile k : range(0, x.extent(1), 64)) acc += x.load({i, k}, {1, 64});
class Range {
  struct Loop;

 public:
  struct End {};

  /// Records the body. Leaving it by `break` or `return` is an error.
  class Iterator {
   public:
    explicit Iterator(const Range& range);
    ~Iterator();

    Tile operator*() const;
    Iterator& operator++();
    bool operator==(End) const { return loop_ == nullptr; }

   private:
    std::unique_ptr<Loop> loop_;
  };

  Range(const Tile& begin, const Tile& end, const Tile& step, Location at)
      : begin_(begin), end_(end), step_(step), at_(at) {}

  Iterator begin() const { return Iterator(*this); }
  End end() const { return {}; }

 private:
  Tile begin_, end_, step_;
  Location at_;
};

inline Range range(const Tile& begin, const Tile& end, const Tile& step = 1, Location at = Location::current()) {
  return {begin, end, step, at};
}
inline Range range(const Tile& end, Location at = Location::current()) { return {0, end, 1, at}; }

/// Runs `then` if a scalar is true, and else `otherwise`. If both assign to an unset tile, it is set afterwards.
///
///     when(program_id(0) == 0, [&] { total = first; }, [&] { total += first; });
void when(const Tile& condition, const std::function<void()>& then, const std::function<void()>& otherwise = nullptr,
          Location at = Location::current());

/// Runs `body` for as long as `condition` gives a true scalar.
///
///     repeat_while([&] { return n > 1; }, [&] { n /= 2; });
void repeat_while(const std::function<Tile()>& condition, const std::function<void()>& body,
                  Location at = Location::current());

/// Ends this program if a scalar is true. It is an error inside a loop or a branch.
void exit_if(const Tile& condition, Location at = Location::current());

}  // namespace inlay
