#include "codegen/source_lines.h"

#include <llvm/IR/DIBuilder.h>

namespace inlay {

void keep_lines(llvm::Function& function, Location kernel) {
  llvm::Module& module = *function.getParent();
  module.addModuleFlag(llvm::Module::Warning, "Debug Info Version", llvm::DEBUG_METADATA_VERSION);
  auto at = kernel->findInstanceOf<FileLineColLoc>();
  const unsigned line = at ? at.getLine() : 0;

  llvm::DIBuilder builder(module);
  llvm::DIFile* file = builder.createFile(at ? at.getFilename().getValue() : "", "");
  builder.createCompileUnit(llvm::dwarf::DW_LANG_C_plus_plus, file, "inlay", /*isOptimized=*/true, "", 0, "",
                            llvm::DICompileUnit::DebugDirectivesOnly);
  function.setSubprogram(builder.createFunction(file, function.getName(), function.getName(), file, line,
                                                builder.createSubroutineType(builder.getOrCreateTypeArray({})), line,
                                                llvm::DINode::FlagZero, llvm::DISubprogram::SPFlagDefinition));
  builder.finalize();
}

AtLine::AtLine(llvm::IRBuilderBase& builder, Location at)
    : builder_(builder), outer_(builder.getCurrentDebugLocation()) {
  llvm::DISubprogram* function = builder.GetInsertBlock()->getParent()->getSubprogram();
  auto place = function ? at->findInstanceOf<FileLineColLoc>() : nullptr;
  if (!place) return;
  llvm::LLVMContext& context = builder.getContext();
  auto* file = llvm::DIFile::get(context, place.getFilename().getValue(), "");
  auto* scope = llvm::DILexicalBlockFile::get(context, function, file, 0);
  builder.SetCurrentDebugLocation(llvm::DILocation::get(context, place.getLine(), 0, scope));
}

}  // namespace inlay
