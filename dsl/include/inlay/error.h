// The exception for a user's mistake.
#pragma once

#include <stdexcept>

namespace inlay {

/// Thrown for a mistake in using inlay, before any memory is changed. The library stays usable. The message names the
/// kernel or op, the rule and the offending values:
///
///     fused.cpp:31: in kernel 'linear': dot: inner extents differ: bf16[128, 64] and bf16[32, 256]
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace inlay
