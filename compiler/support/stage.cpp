#include "support/stage.h"

#include <llvm/IR/AssemblyAnnotationWriter.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/Support/FormattedStream.h>
#include <mlir/IR/AsmState.h>

namespace inlay {
namespace {

void add_origin(Stage& stage, int64_t first, StringRef file, int64_t line) {
  const bool continues =
      stage.origins.empty() ? line == 0 : stage.origins.back().line == line && stage.origins.back().file == file;
  if (!continues) stage.origins.push_back({first, file.str(), line});
}

struct OriginCollector : llvm::AssemblyAnnotationWriter {
  explicit OriginCollector(Stage& stage) : stage(stage) {}

  void emitInstructionAnnot(const llvm::Instruction* instruction, llvm::formatted_raw_ostream& stream) override {
    const llvm::DILocation* at = instruction->getDebugLoc();
    add_origin(stage, stream.getLine(), at ? at->getFilename() : "", at ? at->getLine() : 0);
  }
  void emitBasicBlockEndAnnot(const llvm::BasicBlock*, llvm::formatted_raw_ostream& stream) override {
    add_origin(stage, stream.getLine(), "", 0);
  }

  Stage& stage;
};

/// The strings of a `.file`: a path, or a folder and a name. A backslash quotes a byte, or three octal digits.
std::string path_in(StringRef directive) {
  std::string path;
  bool is_inside = false;
  for (size_t i = 0; i < directive.size(); ++i) {
    uint8_t byte = directive[i];
    if (byte == '"') {
      is_inside = !is_inside;
      if (is_inside && !path.empty()) path += '/';
      continue;
    }
    if (byte == '\\' && i + 1 < directive.size()) {
      const bool is_octal = !directive.substr(i + 1, 3).getAsInteger(8, byte);
      i += is_octal ? 3 : 1;
      if (!is_octal) byte = directive[i];
    }
    if (is_inside) path += static_cast<char>(byte);
  }
  return path;
}

/// Takes a number off the start of `words`; 0 if there is none.
int64_t take_number(StringRef& words) {
  int64_t number = 0;
  words = words.ltrim();
  return words.consumeInteger(10, number) ? 0 : number;
}

}  // namespace

Stage Stage::of(func::FuncOp kernel) {
  Stage stage;
  AsmState::LocationMap places;
  AsmState state(kernel, OpPrintingFlags(), &places);
  llvm::raw_string_ostream stream(stage.text);
  kernel->print(stream, state);
  stream << "\n";
  kernel.walk<WalkOrder::PreOrder>([&](Operation* op) {
    auto at = op->getLoc()->findInstanceOf<FileLineColLoc>();
    if (const auto place = places.find(op); place != places.end())
      add_origin(stage, place->second.first - 1, at ? at.getFilename().getValue() : "", at ? at.getLine() : 0);
  });
  return stage;
}

Stage Stage::of(const llvm::Module& module) {
  Stage stage;
  OriginCollector collector(stage);
  llvm::raw_string_ostream stream(stage.text);
  module.print(stream, &collector);
  return stage;
}

Stage Stage::of_assembly(StringRef text) {
  Stage stage{text.str()};
  std::map<int64_t, std::string> files;
  for (StringRef line : llvm::split(text, '\n')) {
    if (line = line.ltrim(); line.consume_front(".file")) files[take_number(line)] = path_in(line);
  }
  int64_t index = 0;
  for (StringRef line : llvm::split(text, '\n')) {
    if (line == "}") add_origin(stage, index, "", 0);
    if (line = line.ltrim(); line.consume_front(".loc\t")) {
      const std::string& file = files[take_number(line)];
      add_origin(stage, index, file, take_number(line));
    }
    ++index;
  }
  return stage;
}

}  // namespace inlay
