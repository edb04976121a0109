// How a compiled kernel is launched. The compiler's inlay/plan.h says what the fields mean.
#pragma once

#include <inlay/plan.h>

#include <string_view>

namespace inlay::runtime {

using compiler::CheckSite;
using compiler::Plan;
using compiler::TensorMap;

/// How much of checked mode a kernel is compiled with.
enum class Checks { none, faults, faults_and_nan };

/// Throws if the text is no plan, or names a slot that the kernel does not have.
Plan parse_plan(std::string_view json);

}  // namespace inlay::runtime
