// Checked mode: the calls of the runtime's checker, which inlay/compiler.h describes. The checker does the judging.
#include "analysis/aliasing.h"
#include "analysis/parameters.h"
#include "cpu/program.h"

namespace inlay::cpu {
namespace {

/// An element's coordinates, and the operands of an elementwise operation.
constexpr int64_t most_words = 16;

}  // namespace

void Program::check_into(std::vector<CheckSite>& sites, llvm::Value* slots) {
  auto after_grid = [&](unsigned index) {
    llvm::Type* pointer = builder_.getPtrTy();
    return builder_.CreateLoad(pointer,
                               builder_.CreateConstGEP1_64(pointer, slots, kernel_.getNumArguments() + 3 + index));
  };
  checker_ = {&sites, after_grid(0), after_grid(1),
              scratch_.allocate(RankedTensorType::get({most_words}, IntegerType::get(kernel_.getContext(), 64)))};
}

void Program::tell_checker(Operation* op, CheckSite site, const Strip& element, ArrayRef<llvm::Value*> values) {
  if (auto at = op->getLoc()->findInstanceOf<FileLineColLoc>()) {
    site.file = at.getFilename().str();
    site.line = at.getLine();
  }
  Values words = element.position;
  words.append(values.begin(), values.end());
  if (words.size() > most_words) return refuse(op);
  for (auto [index, word] : llvm::enumerate(words))
    builder_.CreateStore(word, address_of(checker_.words, {.position = {builder_.getInt64(index)}}));

  auto* type = llvm::FunctionType::get(builder_.getVoidTy(),
                                       {builder_.getPtrTy(), builder_.getInt64Ty(), builder_.getPtrTy()}, false);
  builder_.CreateCall(type, checker_.function,
                      {checker_.state, builder_.getInt64(checker_.sites->size()), address_of(checker_.words, {})});
  checker_.sites->push_back(std::move(site));
}

void Program::emit(tile::ReportOp op) {
  if (!checker_.sites) return refuse(op);
  ArrayRef<int64_t> shape = tile::shape_of(op.getFails());
  builder_.sweep(shape, 1, [&](Strip& element) {
    builder_.when(evaluate(op.getFails(), element), [&] {
      const auto values = llvm::map_to_vector(op.getValues(), [&](Value value) { return evaluate(value, element); });
      tell_checker(op, {.kind = "fault", .text = op.getMessage().str(), .shape = shape}, element, values);
    });
  });
}

void Program::check_access(Operation* access, const Strip& element, Place place) {
  if (!checker_.sites) return;
  tile::ViewOp root = windows_[access].root;
  Value tile = access->getNumResults() > 0 ? access->getResult(0) : access->getOperands().back();
  CheckSite site{.kind = isa<tile::AtomicOp>(access) ? "atomic"
                         : writes_memory(access)     ? "store"
                                                     : "load",
                 .shape = tile::shape_of(tile),
                 .bytes = tile::element_bytes(root.getType().getElementType())};
  if (const std::optional<TensorParameter> parameter = parameter_of(root)) {
    site.text = parameter->name;
    site.slot = parameter->slot;
    site.rank = parameter->rank;
  }
  builder_.when(place.exists, [&] { tell_checker(access, site, element, place.pointer); });
}

}  // namespace inlay::cpu
