// Facts about the host's processor.
#pragma once

#include <string>

namespace inlay::runtime {

std::string processor_model();

/// Differs between processors that may not run each other's code.
std::string processor_features();

/// `INLAY_CPU_THREADS` if that is set, else the number of processors that this process may keep busy.
int usable_threads();

}  // namespace inlay::runtime
