// Looking into a running kernel. Output and failures reach the host when it next waits for the launch.
#pragma once

#include <inlay/tile.h>

#include <string_view>

namespace inlay {

/// A format string, together with the caller's line. Any text converts to it.
struct Format {
  template <std::convertible_to<std::string_view> Text>
  Format(const Text& text, Location at = Location::current()) : text(text), at(at) {}

  std::string_view text;
  Location at;
};

/// Writes a line to standard output, with a tile in place of each `{}`; further tiles follow the text.
///
///     print("row {} has the maximum {}", row, x.max());
void print(Format format, const Tiles& tiles);
void print(Format format, const std::convertible_to<Tile> auto&... tiles) { print(format, Tiles{Tile(tiles)...}); }

/// If any element of `condition` is false, the next wait for the launch throws an `Error` with this message and line.
/// The program itself goes on. Other threads' waits for their own streams are not affected.
///
///     check(label < vocabulary, "a label is out of range");
void check(const Tile& condition, std::string_view message, Location at = Location::current());

}  // namespace inlay
