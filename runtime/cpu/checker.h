// Runs a launch in checked mode: one program after another, judging each access before it happens.
#pragma once

#include <inlay/compiler.h>

#include "cpu/checked_driver.h"

namespace inlay::runtime {

/// Stops at the first fault, and throws it as a `LocatedError`.
void run_checked(CheckedDriver& driver, InlayCpuEntry entry, const Plan& plan, const uint64_t* slots);

}  // namespace inlay::runtime
