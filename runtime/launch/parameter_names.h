// C++ does not tell the names of a lambda's parameters, so messages take them from its source, where that is at hand.
#pragma once

#include <inlay/location.h>

#include <string>
#include <vector>

namespace inlay::runtime {

/// Of the lambda that follows the string `kernel` in the declaration `at`. There are always `count` names, and one that
/// cannot be found is empty.
std::vector<std::string> parameter_names(const std::string& kernel, Location at, size_t count);

}  // namespace inlay::runtime
