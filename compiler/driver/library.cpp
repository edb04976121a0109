// The compiling half of inlay/compiler.h: from text and JSON to a `Compilation`, and back.
#include <inlay/compiler.h>
#include <mlir/Parser/Parser.h>

#include "driver/json.h"
#include "driver/pipeline.h"

struct InlayOutputs {
  std::vector<std::pair<std::string, std::string>> named;
};

namespace inlay {
namespace {

std::string describe(const Diagnostic& diagnostic) {
  auto at = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  if (!at) return diagnostic.str();
  return llvm::formatv("{0}:{1}: {2}", at.getFilename().getValue(), at.getLine(), diagnostic.str());
}

bool is_remark(const Diagnostic& diagnostic) {
  ArrayRef<DiagnosticArgument> parts = diagnostic.getArguments();
  auto is_text = [](const DiagnosticArgument& part) {
    return part.getKind() == DiagnosticArgument::DiagnosticArgumentKind::String;
  };
  return parts.size() > 2 && llvm::all_of(parts, is_text) && parts[1].getAsString() == ": ";
}

/// The one function of a module, if it has the form of a kernel.
func::FuncOp kernel_of(ModuleOp module) {
  auto kernel = llvm::hasSingleElement(*module.getBody()) ? dyn_cast<func::FuncOp>(module.getBody()->front()) : nullptr;
  auto fits_slot = [](Type type) { return type.isIntOrFloat() && type.getIntOrFloatBitWidth() <= 64; };
  if (kernel && kernel.getBody().hasOneBlock() && kernel.getNumResults() == 0 &&
      llvm::all_of(kernel.getArgumentTypes(), fits_slot)) {
    return kernel;
  }
  module.emitError("a kernel is one function of scalars, with one block and no results");
  return nullptr;
}

InlayOutputs run(StringRef ir, Options options) {
  MLIRContext context(stage_dialects(), MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  context.printOpOnDiagnostic(false);
  std::string error;
  InlayOutputs outputs;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic& diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error) {
      if (error.empty()) error = describe(diagnostic);
    } else if (is_remark(diagnostic)) {
      outputs.named.emplace_back("remark", print_remark(diagnostic));
    }
  });

  // The parser wants a null after the text.
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(ir.str(), &context, "<ir>");
  func::FuncOp kernel = module ? kernel_of(*module) : nullptr;
  if (!kernel) return {{{"error", error}}};

  Compilation compilation(kernel, std::move(options));
  const bool compiled = succeeded(compile(compilation));
  for (Stage& stage : compilation.stages) {
    outputs.named.emplace_back(stage.file, std::move(stage.text));
    if (!stage.origins.empty()) outputs.named.emplace_back("origins", print_origins(stage));
  }
  if (compiled) {
    for (auto& [name, source] : compilation.callees) {
      outputs.named.emplace_back("callee", std::move(name));
      outputs.named.emplace_back("source", std::move(source));
    }
    outputs.named.emplace_back("image", std::move(compilation.image));
    outputs.named.emplace_back("plan", print_plan(compilation.plan));
  } else {
    outputs.named.emplace_back("error", error);
  }
  return outputs;
}

}  // namespace
}  // namespace inlay

InlayOutputs* inlay_compile(const char* ir, size_t size, const char* options) {
  llvm::Expected<inlay::Options> parsed = inlay::parse_options(options);
  if (!parsed) return new InlayOutputs{{{"error", llvm::toString(parsed.takeError())}}};
  return new InlayOutputs(inlay::run({ir, size}, std::move(*parsed)));
}

InlayOutput inlay_output(const InlayOutputs* outputs, size_t index) {
  if (index >= outputs->named.size()) return {};
  const auto& [name, data] = outputs->named[index];
  return {name.c_str(), data.data(), data.size()};
}

void inlay_free_outputs(InlayOutputs* outputs) { delete outputs; }
