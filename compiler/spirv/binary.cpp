#include "spirv/binary.h"

#include <llvm/Support/CommandLine.h>

#include <cstring>
#include <mutex>
#include <spirv-tools/libspirv.hpp>

namespace inlay::spirv {
namespace {

// The oldest drivers stop at version 1.2, so shuffles are Intel's extension and not those of 1.3. A module declares
// only the extensions that it uses.
constexpr const char* triple = "spirv64v1.2-unknown-unknown";
constexpr const char* extensions = "+SPV_INTEL_subgroups,+SPV_EXT_shader_atomic_float_add";

}  // namespace

std::unique_ptr<MachineModule> create_module(Location at) {
  // The back end takes its extensions from the command line alone. This copy of LLVM is ours, and so is that.
  static std::once_flag once;
  std::call_once(once,
                 [] { llvm::cl::getRegisteredOptions()["spirv-ext"]->addOccurrence(0, "spirv-ext", extensions); });

  // With any effort, the back end runs passes of its own that undo legalization.
  return MachineModule::create(at, {.triple = triple, .effort = llvm::CodeGenOptLevel::None});
}

FailureOr<std::string> translate(MachineModule& unit) {
  // The back end keeps its analysis of the module in a global.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  return unit.object();
}

std::string disassemble(StringRef binary) {
  std::vector<uint32_t> words(binary.size() / sizeof(uint32_t));
  std::memcpy(words.data(), binary.data(), words.size() * sizeof(uint32_t));
  std::string text;
  spvtools::SpirvTools tools(SPV_ENV_UNIVERSAL_1_2);
  tools.SetMessageConsumer(
      [&](spv_message_level_t, const char*, const spv_position_t&, const char* message) { text += message; });
  tools.Disassemble(words, &text, SPV_BINARY_TO_TEXT_OPTION_FRIENDLY_NAMES | SPV_BINARY_TO_TEXT_OPTION_INDENT);
  return text;
}

}  // namespace inlay::spirv
