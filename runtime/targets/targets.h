// How targets are related.
#pragma once

#include <inlay/target.h>

namespace inlay::runtime {

/// Whether a GPU of the target `device` has the instructions of code for `code`. Its limits are not compared.
bool runs_code_of(const Target& device, const Target& code);

/// The cores of a well-known device of this target.
int typical_cores(const Target& target);

}  // namespace inlay::runtime
