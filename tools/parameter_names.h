// C++ does not tell the names of a lambda's parameters, so the command takes them from its source, where that is at
// hand.
#pragma once

#include <inlay/inspect.h>

#include <string>
#include <vector>

namespace inlay::tool {

/// Of the lambda that follows the string `kernel` in a declaration. There is a name for each parameter, and one that
/// cannot be found is empty.
std::vector<std::string> parameter_names(const std::string& kernel, const TracedKernel::Declaration& declaration);

/// Makes the compiler's messages and remarks say "w" in place of "argument 2".
void name_parameters(TracedKernel& kernel);

}  // namespace inlay::tool
