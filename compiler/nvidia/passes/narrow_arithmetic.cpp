// Does arithmetic on 16-bit floats two at a time, where going through `f32` gives the same bits.
//
//   truncf(extf(a) * sitofp(levels))      becomes      a * sitofp(levels), in `bf16`
//
// `f32` has over twice the bits of either type, so one sum or product that is rounded twice is as if rounded once. The
// operands must be exact in 16 bits: such floats themselves, or small integers, as quantized weights are.
#include "analysis/indices.h"
#include "nvidia/passes/passes.h"

namespace inlay::nvidia {
namespace {

constexpr int max_depth = 8;

class Narrower {
 public:
  Narrower(FloatType type, IndexAnalysis& indices) : type_(type), indices_(indices) {}

  void narrow(arith::TruncFOp truncation) {
    Operation* op = truncation.getIn().getDefiningOp();
    const bool is_one_rounding = isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op) && op->hasOneUse() &&
                                 llvm::all_of(op->getOperands(), [&](Value operand) { return is_exact(operand, 0); });
    if (!is_one_rounding && !integers_of(truncation.getIn(), 0)) return;
    OpBuilder builder(truncation);
    truncation.replaceAllUsesWith(rebuilt(builder, truncation.getIn()));
  }

 private:
  using Range = std::pair<double, double>;

  static bool moves(Operation* op) {
    return isa<tile::SplatOp, tile::BroadcastOp, tile::ReshapeOp, tile::PermuteOp>(op);
  }

  /// The range of floats that are integers, if the type holds all of that exactly.
  std::optional<Range> integers_of(Value value, int depth) {
    Operation* op = value.getDefiningOp();
    if (!op || depth == max_depth) return std::nullopt;
    if (moves(op)) return integers_of(op->getOperand(0), depth + 1);
    std::optional<Range> range;
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op)) {
      const Facts facts = indices_.facts(op->getOperand(0));
      const double count =
          std::ldexp(1.0, static_cast<int>(getElementTypeOrSelf(op->getOperand(0)).getIntOrFloatBitWidth()));
      range = facts.min >= 0 || isa<arith::SIToFPOp>(op) ? Range(facts.min, facts.max) : Range(0, count - 1);
    } else if (APFloat number(0.0); matchPattern(value, m_ConstantFloat(&number)) && number.isInteger()) {
      range = {number.convertToDouble(), number.convertToDouble()};
    } else if (isa<arith::AddFOp, arith::SubFOp>(op)) {
      const std::optional<Range> a = integers_of(op->getOperand(0), depth + 1),
                                 b = a ? integers_of(op->getOperand(1), depth + 1) : a;
      if (b && isa<arith::AddFOp>(op)) range = {a->first + b->first, a->second + b->second};
      if (b && isa<arith::SubFOp>(op)) range = {a->first - b->second, a->second - b->first};
    }
    const double largest = std::ldexp(1.0, static_cast<int>(type_.getFPMantissaWidth()));
    return range && range->first >= -largest && range->second <= largest ? range : std::nullopt;
  }

  bool is_exact(Value value, int depth) {
    Operation* op = value.getDefiningOp();
    if (!op || depth == max_depth) return false;
    if (moves(op)) return is_exact(op->getOperand(0), depth + 1);
    if (auto extension = dyn_cast<arith::ExtFOp>(op)) return getElementTypeOrSelf(extension.getIn()) == type_;
    if (APFloat number(0.0); matchPattern(value, m_ConstantFloat(&number))) return converted(number).has_value();
    return integers_of(value, depth).has_value();
  }

  std::optional<APFloat> converted(APFloat number) {
    bool loses = false;
    number.convert(type_.getFloatSemantics(), APFloat::rmNearestTiesToEven, &loses);
    return loses ? std::nullopt : std::optional(number);
  }

  Value rebuilt(OpBuilder& builder, Value value) {
    Operation* op = value.getDefiningOp();
    if (isa<arith::ExtFOp>(op)) return op->getOperand(0);
    Type type = tile::with_element(value.getType(), type_);
    if (APFloat number(0.0); matchPattern(value, m_ConstantFloat(&number))) {
      Value scalar = arith::ConstantOp::create(builder, op->getLoc(), FloatAttr::get(type_, *converted(number)));
      return tile::is_tile(value) ? builder.createOrFold<tile::SplatOp>(op->getLoc(), type, scalar) : scalar;
    }
    IRMapping operands;
    for (Value operand : op->getOperands()) {
      if (isa<FloatType>(getElementTypeOrSelf(operand))) operands.map(operand, rebuilt(builder, operand));
    }
    Value result = builder.clone(*op, operands)->getResult(0);
    result.setType(type);
    return result;
  }

  FloatType type_;
  IndexAnalysis& indices_;
};

}  // namespace

LogicalResult narrow_arithmetic(func::FuncOp kernel) {
  IndexAnalysis indices;
  kernel.walk([&](arith::TruncFOp truncation) {
    auto type = cast<FloatType>(getElementTypeOrSelf(truncation));
    if (tile::is_tile(truncation) && getElementTypeOrSelf(truncation.getIn()).isF32() &&
        has_packed_arithmetic(instructions_of(kernel), type))
      Narrower(type, indices).narrow(truncation);
  });
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia
