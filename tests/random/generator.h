// Makes a program from a seed.
#pragma once

#include "random/evaluator.h"

namespace inlay::fuzz {

struct Case {
  Program program;
  Evaluation expected;
};

inline constexpr int usual_steps = 6;

/// A program of up to about `steps` operations, not counting those that prepare their operands. It has one right
/// result, to the bit, on every device. With fewer steps than usual, its tiles are smaller too.
Case generate(uint64_t seed, int steps = usual_steps);

}  // namespace inlay::fuzz
