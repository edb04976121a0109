// From an LLVM module to SPIR-V in the flavour that Level Zero takes: Kernel, Physical64.
#pragma once

#include "codegen/machine.h"

namespace inlay::spirv {

/// An empty module. Null after an error.
std::unique_ptr<MachineModule> create_module(Location at);

/// The binary, validated, of a module that has been legalized.
FailureOr<std::string> translate(MachineModule& unit, Location at);

/// What `spirv-dis` prints.
std::string disassemble(StringRef binary);

}  // namespace inlay::spirv
