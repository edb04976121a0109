#include "spirv/binary.h"

#include <cstring>
#include <mutex>
#include <spirv-tools/libspirv.hpp>

namespace inlay::spirv {
namespace {

// The oldest drivers stop at version 1.2, so shuffles are Intel's extension and not those of 1.3. A module declares
// only the extensions that it uses.
constexpr const char* triple = "spirv64v1.2-unknown-unknown";
constexpr const char* extensions = "+SPV_INTEL_subgroups,+SPV_EXT_shader_atomic_float_add";

std::vector<uint32_t> words_of(StringRef binary) {
  std::vector<uint32_t> words(binary.size() / sizeof(uint32_t));
  std::memcpy(words.data(), binary.data(), words.size() * sizeof(uint32_t));
  return words;
}

std::unique_ptr<spvtools::SpirvTools> tools_reporting_to(std::string& text) {
  auto tools = std::make_unique<spvtools::SpirvTools>(SPV_ENV_UNIVERSAL_1_2);
  tools->SetMessageConsumer(
      [&](spv_message_level_t, const char*, const spv_position_t&, const char* message) { text += message; });
  return tools;
}

}  // namespace

std::unique_ptr<MachineModule> create_module(Location at) {
  static std::once_flag once;
  std::call_once(once, [] { set_llvm_option("spirv-ext", extensions); });

  // With any effort, the back end runs passes of its own that undo legalization.
  return MachineModule::create(at, {.triple = triple, .effort = llvm::CodeGenOptLevel::None});
}

FailureOr<std::string> translate(MachineModule& unit, Location at) {
  static std::mutex mutex;  // The back end keeps its analysis in a global.
  const std::scoped_lock lock(mutex);
  FailureOr<std::string> binary = unit.object();
  std::string problem;
  if (failed(binary) || tools_reporting_to(problem)->Validate(words_of(*binary))) return binary;
  return emitError(at, "LLVM made invalid SPIR-V: ") << problem;
}

std::string disassemble(StringRef binary) {
  std::string text;
  tools_reporting_to(text)->Disassemble(words_of(binary), &text,
                                        SPV_BINARY_TO_TEXT_OPTION_FRIENDLY_NAMES | SPV_BINARY_TO_TEXT_OPTION_INDENT);
  return text;
}

}  // namespace inlay::spirv
