#include "analysis/remarks.h"

#include "analysis/aliasing.h"
#include "analysis/parameters.h"
#include "support/compilation.h"

namespace inlay {
namespace {

bool is_explained(Operation* op) { return op->getParentOfType<func::FuncOp>()->hasAttr(explain_attribute); }

std::string subject_of(Operation* op) {
  const StringRef name = op->getName().stripDialect();
  tile::ViewOp root = accessed_root(op);
  if (!root) return name == "convert" ? "change of layout" : name.str();
  const StringRef access = isa<tile::AtomicOp>(op) ? "atomic on " : writes_memory(op) ? "store to " : "load of ";
  return access.str() + name_of(root);
}

}  // namespace

void remark(Operation* op, const Twine& outcome) {
  if (is_explained(op)) emitRemark(op->getLoc()) << subject_of(op) << ": " << outcome;
}

bool misses(Operation* op, StringRef path, const MaybeObstacle& obstacle) {
  if (obstacle && is_explained(op)) {
    InFlightDiagnostic warning = emitWarning(op->getLoc());
    warning << subject_of(op) << ": " << "no " + path + ", since " + obstacle->cause;
    if (!obstacle->remedy.empty()) warning.attachNote() << obstacle->remedy;
  }
  return obstacle.has_value();
}

std::string element_name(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (isa<Float8E4M3FNType>(element)) return "f8e4m3";
  if (isa<Float8E5M2Type>(element)) return "f8e5m2";
  return llvm::formatv("{0}", element);
}

}  // namespace inlay
