// Runs a program on the host, a statement at a time. It shares no code with the library.
#pragma once

#include <map>

#include "random/tiles.h"

namespace inlay::fuzz {

struct Evaluation {
  std::vector<Numbers> memories;  ///< Of the parameters, at the end.
  std::map<int, Elements> tiles;  ///< The last value of each statement that ran.
};

/// Throws `Unspecified` if the language allows the program more than one result.
Evaluation evaluate(const Program& program);

}  // namespace inlay::fuzz
