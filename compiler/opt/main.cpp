// inlay-opt: runs any of the compiler's passes on any MLIR stage.
//
//     inlay-opt --simplify --guard-masks 01-traced.mlir
#include <mlir/Pass/PassRegistry.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>

#include "driver/pipeline.h"

namespace inlay {
namespace {

/// A `KernelPass`, as MLIR's pass manager wants it. MLIR tells passes apart by their `TypeID`.
class ManagedPass : public OperationPass<func::FuncOp> {
 public:
  ManagedPass(KernelPass pass, TypeID id) : OperationPass(id), pass_(pass) {}

  StringRef getName() const override { return pass_.name; }
  StringRef getArgument() const override { return pass_.name; }
  std::unique_ptr<Pass> clonePass() const override { return std::make_unique<ManagedPass>(pass_, getTypeID()); }
  void getDependentDialects(DialectRegistry& registry) const override { stage_dialects().appendTo(registry); }

  void runOnOperation() override {
    if (failed(pass_.run(getOperation()))) signalPassFailure();
  }

 private:
  KernelPass pass_;
};

}  // namespace
}  // namespace inlay

int main(int argc, char** argv) {
  mlir::TypeIDAllocator ids;
  for (inlay::KernelPass pass : inlay::all_passes()) {
    mlir::registerPass([pass, id = ids.allocate()] { return std::make_unique<inlay::ManagedPass>(pass, id); });
  }
  mlir::DialectRegistry registry = inlay::stage_dialects();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "inlay's pass driver", registry));
}
