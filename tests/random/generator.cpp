#include "random/generator.h"

#include <algorithm>

#include "random/draft.h"
#include "random/elements.h"

namespace inlay::fuzz {
namespace {

bool writes_something(const Program& program, const Evaluation& evaluation) {
  return !std::ranges::equal(
      program.parameters, evaluation.memories,
      [&](const Parameter& before, const Numbers& after) { return std::ranges::equal(before.memory, after, is_same); });
}

}  // namespace

Case generate(uint64_t seed, int steps) {
  for (uint64_t attempt = 0;; ++attempt) {
    const Draft draft(seed + (attempt << 40), steps);
    try {
      Evaluation expected = evaluate(draft.program);
      if (writes_something(draft.program, expected)) return {draft.program, std::move(expected)};
    } catch (const Unspecified&) {
      continue;
    }
  }
}

}  // namespace inlay::fuzz
