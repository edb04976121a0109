// How a program is written in the language: for the tracer, and for a reader.
#pragma once

#include <inlay/language.h>

#include <string>

#include "random/program.h"

namespace inlay::fuzz {

/// The body of a kernel. Throws if the language gives a value another type than the program says.
void trace(const Program& program, const std::vector<View>& parameters, const Tile& argument);

/// The tensors and the launch as comments, and the body as C++.
std::string listing(const Program& program);

}  // namespace inlay::fuzz
