// Makes a failing program smaller, for as long as it goes on failing.
#pragma once

#include "random/evaluator.h"

namespace inlay::fuzz {

/// `fails` is asked only about programs that have one right result.
Program shrink(Program program, const std::function<bool(const Program&, const Evaluation&)>& fails);

}  // namespace inlay::fuzz
