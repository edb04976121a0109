// A short list of integers, one for each axis: extents, strides or an order of axes.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

namespace inlay {

/// A list of up to 8 integers, one for each axis. Copying one never allocates. Any C++ integers may be mixed:
///
///     Shape shape = {values.size(), 768};
class Shape {
 public:
  static constexpr int max_rank = 8;

  struct Entry {
    template <std::integral T>
    constexpr Entry(T value) : value(static_cast<int64_t>(value)) {}
    int64_t value;
  };

  constexpr Shape() = default;
  constexpr Shape(std::initializer_list<Entry> entries) {
    for (Entry entry : entries) push_back(entry.value);
  }
  template <std::integral T>
  Shape(const std::vector<T>& entries) {
    for (T entry : entries) push_back(static_cast<int64_t>(entry));
  }

  constexpr int rank() const { return rank_; }
  constexpr size_t size() const { return static_cast<size_t>(rank_); }
  constexpr bool empty() const { return rank_ == 0; }

  /// The product of the entries. Throws if that overflows.
  int64_t elements() const;

  /// A negative axis counts from the end. Throws if there is no such axis.
  constexpr int64_t operator[](int64_t axis) const { return entries_[position(axis)]; }
  constexpr int64_t& operator[](int64_t axis) { return entries_[position(axis)]; }

  constexpr const int64_t* begin() const { return entries_; }
  constexpr const int64_t* end() const { return entries_ + rank_; }

  constexpr void push_back(int64_t entry) {
    if (rank_ == max_rank) refuse_rank();
    entries_[rank_++] = entry;
  }

  /// A copy without `axis`.
  Shape without(int axis) const;

  constexpr bool operator==(const Shape&) const = default;

 private:
  constexpr int64_t position(int64_t axis) const {
    if (axis < -rank_ || axis >= rank_) refuse_axis(axis);
    return axis < 0 ? axis + rank_ : axis;
  }
  [[noreturn]] void refuse_axis(int64_t axis) const;
  [[noreturn]] static void refuse_rank();

  int64_t entries_[max_rank] = {};  // Zero past the rank.
  int rank_ = 0;
};

/// "[128, 64]"
std::string to_string(const Shape& shape);

}  // namespace inlay
