// The compiling half of inlay/compiler.h: from text and JSON to a `Compilation`, and back.
#include <inlay/compiler.h>
#include <mlir/Parser/Parser.h>

#include "driver/pipeline.h"

struct InlayOutputs {
  std::vector<std::pair<std::string, std::string>> named;
};

namespace inlay {
namespace {

llvm::Expected<Options> parse_options(StringRef text) {
  llvm::Expected<llvm::json::Value> json = llvm::json::parse(text);
  if (!json) return json.takeError();
  Options options;
  llvm::json::Path::Root path("options");
  llvm::json::ObjectMapper fields(*json, path);
  const bool read = fields && fields.map("target", options.target) && fields.mapOptional("lanes", options.lanes) &&
                    fields.mapOptional("shared_bytes", options.shared_bytes) &&
                    fields.mapOptional("max_threads", options.max_threads) &&
                    fields.mapOptional("warps", options.warps) && fields.mapOptional("stages", options.stages) &&
                    fields.mapOptional("libdevice", options.libdevice) &&
                    fields.mapOptional("keep_stages", options.keep_stages);
  if (!read) return path.getError();
  return options;
}

std::string print_plan(const Plan& plan) {
  llvm::json::Array maps;
  for (const TensorMap& map : plan.tensor_maps) {
    maps.push_back(llvm::json::Object{{"address", map.address},
                                      {"extents", map.extents},
                                      {"strides", map.strides},
                                      {"box", map.box},
                                      {"element_bytes", map.element_bytes},
                                      {"swizzle_bytes", map.swizzle_bytes},
                                      {"adds_floats", map.adds_floats}});
  }
  return llvm::formatv("{0}", llvm::json::Value(llvm::json::Object{{"entry", plan.entry},
                                                                   {"slots", plan.slots},
                                                                   {"threads", plan.threads},
                                                                   {"shared_bytes", plan.shared_bytes},
                                                                   {"scratch_bytes", plan.scratch_bytes},
                                                                   {"starts_early", plan.starts_early},
                                                                   {"tensor_maps", std::move(maps)}}));
}

std::string describe(const Diagnostic& diagnostic) {
  auto at = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  if (!at) return diagnostic.str();
  return llvm::formatv("{0}:{1}: {2}", at.getFilename().getValue(), at.getLine(), diagnostic.str());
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
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic& diagnostic) {
    if (error.empty() && diagnostic.getSeverity() == DiagnosticSeverity::Error) error = describe(diagnostic);
  });

  // The parser wants a null after the text.
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(ir.str(), &context, "<ir>");
  func::FuncOp kernel = module ? kernel_of(*module) : nullptr;
  if (!kernel) return {{{"error", error}}};

  Compilation compilation(kernel, std::move(options));
  const bool compiled = succeeded(compile(compilation));
  InlayOutputs outputs{std::move(compilation.stages)};
  if (compiled) {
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
