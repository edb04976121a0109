// Runs a program on a device, and compares every element of its tensors and their surroundings with the evaluator's.
#pragma once

#include <inlay/stream.h>

#include <optional>
#include <string>

#include "random/evaluator.h"

namespace inlay::fuzz {

struct Disagreement {
  bool is_error;  ///< The library threw, as opposed to giving wrong values.
  std::string what;
};

/// The program's warps are fitted to the device, and stages that do not fit are left to the compiler.
std::optional<Disagreement> run(const Program& program, const Evaluation& expected, const Stream& stream);

}  // namespace inlay::fuzz
