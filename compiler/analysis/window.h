// What a view is, in scalars.
//
// A view is a `tile.view` seen through selects and narrows. In the coordinates of that root, each axis has an origin
// and bounds; a selected axis is one along which every box has extent 1:
//
//   root: extents [4, 100];  narrow axis 1 from 90 to 120;  select axis 0 at 2
//   axis 0: origin 2, bounds [0, 4), selected        axis 1: origin 90, bounds [90, 100)
//
// Index i of a kept axis is root coordinate `origin + i`. An element exists if every root coordinate is in bounds.
#pragma once

#include "dialect/tile.h"

namespace inlay {

struct Window {
  struct Axis {
    Value origin, lower, upper, stride;
    std::optional<unsigned> kept;  ///< Which axis of the view this is, unless it was selected.
    bool narrowed = false;         ///< Whether the bounds may differ from the root's.
  };

  tile::ViewOp root;
  SmallVector<Axis> axes;

  Axis& kept(unsigned view_axis);
};

/// The `tile.view` behind a view; null for one that is carried by control flow, which `simplify` leaves none of.
tile::ViewOp root_of(Value view);

/// Builds the scalars that describe `view`.
Window window_of(OpBuilder& builder, Location at, Value view);

}  // namespace inlay
