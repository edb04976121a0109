// Records what a kernel's lambda does, as tile IR. `Kernel` uses this; a program seldom needs to.
#pragma once

#include <inlay/dtype.h>
#include <inlay/location.h>
#include <inlay/shape.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace inlay {

class Tile;
class View;

namespace detail {
class Recorder;
}

/// What a specialization knows about a tensor argument. "Aligned" means a multiple of 16 bytes.
struct ViewKind {
  DType dtype = f32;
  int rank = 0;
  int unit_axis = -1;  ///< The axis whose stride is 1, or -1.
  bool address_aligned = false;
  bool strides_aligned = false;  ///< Every stride but that of the unit axis.
  bool extent_aligned = false;   ///< The extent of the unit axis.
  bool mappable = false;         ///< The tensor fits a tensor map, as `tile.view` defines it.

  bool operator==(const ViewKind&) const = default;
};

/// The words of `i64` in a device's memory where `print` and `check` leave what they have to say. All start as 0.
namespace journal {
inline constexpr int64_t failure = 0;         ///< The number of the first check that failed,
inline constexpr int64_t failed_program = 1;  ///< and its program's three ids.
inline constexpr int64_t used = 4;            ///< How many words the lines asked for, which may be more than fit.
inline constexpr int64_t first_line = 8;      ///< A line is its report's number, and then a word for each element.
inline constexpr int64_t words = 1 << 21;
}  // namespace journal

/// What the host needs to word a `print` or a failed `check`.
struct Report {
  struct Type {
    DType dtype;  ///< Floats are in the journal as `f64`.
    Shape shape;
    bool is_pointer;
  };

  std::vector<std::string> pieces;  ///< The text before, between and after the tiles.
  std::vector<Type> tiles = {};
};

/// While it lives, operations on tiles in this thread are recorded in it. Traces may nest.
///
///     Trace trace("twice");
///     View x = trace.view_parameter({.dtype = f32, .rank = 1});
///     x.store({0}, 2 * x.load({0}, {64}));
///     std::string ir = trace.finish();
///
/// The traced function's arguments are scalars, in the order in which parameters were made.
class Trace {
 public:
  /// `at` is the line that errors name until the kernel's body has given a nearer one.
  explicit Trace(std::string_view name, Location at = Location::current());
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// Takes 1 + 2 * rank arguments: the address, the extents, and the strides in elements, the unit stride too.
  View view_parameter(const ViewKind& kind);

  /// Takes one argument: `boolean`, `i64`, `f32` or `f64`. A C++ `double` `stays_a_number`: it promotes like one.
  Tile scalar_parameter(DType dtype, bool stays_a_number = false);

  /// Ends the recording and gives the IR without locations, which is what identifies the kernel.
  std::string finish();

  /// After `finish`: the same IR, with the user's line on each operation, and what messages call the views.
  std::string with_locations(const std::vector<std::string>& tensor_names = {}) const;

  /// Whether the kernel may write the view of this number.
  bool may_write(size_t tensor) const;

  /// Makes it an error for a loop to depend on C++ state that it changes. The IR is then good for nothing.
  void go_round_loops_twice();

  /// If there are any, the function takes two more arguments: the journal's address, and the first report's number.
  const std::vector<Report>& reports() const;

 private:
  std::unique_ptr<detail::Recorder> recorder_;
};

}  // namespace inlay
