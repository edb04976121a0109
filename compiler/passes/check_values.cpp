// Checked mode: puts a `tile.report` wherever a value can be at fault. Memory is checked by the CPU back end.
//
//   c = a / b   becomes   report "{i} is divided by zero" (a) if b == 0;  c = a / b
//
// Runs on the traced IR. A combiner can hold no report, so a NaN that arises there shows in the reduction's result.
#include "analysis/parameters.h"
#include "analysis/window.h"
#include "passes/passes.h"

namespace inlay {
namespace {

class Reporter {
 public:
  explicit Reporter(Operation* op) : builder_(op->getBlock(), std::next(op->getIterator())), at_(op->getLoc()) {}

  void check_divisor(Operation* op, bool is_signed) {
    Value divisor = op->getOperand(1);
    report(is_signed ? "{i} is divided by zero" : "{u} is divided by zero",
           compare(arith::CmpIPredicate::eq, divisor, 0), widened(op->getOperand(0), is_signed));
  }

  void check_multiple(tile::AssumeOp assume) {
    Value value = widened(assume.getSource());
    Value rest = arith::RemSIOp::create(builder_, at_, value, constant(value.getType(), assume.getMultiple()));
    report("assume_multiple: {i} is not a multiple of " + Twine(assume.getMultiple()),
           compare(arith::CmpIPredicate::ne, rest, 0), value);
  }

  void check_nan(Operation* op, Value result) {
    SmallVector<Value> operands;
    std::string inputs;
    for (Value operand : op->getOperands()) {
      if (!op->hasTrait<OpTrait::Elementwise>() || !isa<FloatType>(getElementTypeOrSelf(operand))) continue;
      inputs += operands.empty() ? ", from {f}" : " and {f}";
      operands.push_back(widened(operand));
    }
    Value wide = widened(result);
    report("the first NaN: " + describe(op) + " gives it" + inputs,
           arith::CmpFOp::create(builder_, at_, arith::CmpFPredicate::UNO, wide, wide), operands);
  }

 private:
  static std::string describe(Operation* op) {
    if (isa<tile::LoadOp, tile::GatherOp, tile::AtomicOp>(op)) {
      tile::ViewOp root = root_of(op->getOperand(0));
      return root ? "a load of " + name_of(root) : "a load";
    }
    return TypeSwitch<Operation*, std::string>(op)
        .Case([](arith::AddFOp) { return "a sum"; })
        .Case([](arith::SubFOp) { return "a difference"; })
        .Case([](arith::MulFOp) { return "a product"; })
        .Case<arith::DivFOp, arith::RemFOp>([](auto) { return "a division"; })
        .Case([](arith::SelectOp) { return "where"; })
        .Default([](Operation* other) { return other->getName().stripDialect().str(); });
  }

  Value widened(Value value, bool is_signed = true) {
    const bool is_float = isa<FloatType>(getElementTypeOrSelf(value));
    Type type = tile::with_element(value.getType(), is_float ? Type(builder_.getF64Type()) : builder_.getI64Type());
    if (type == value.getType()) return value;
    if (is_float) return arith::ExtFOp::create(builder_, at_, type, value);
    if (is_signed) return arith::ExtSIOp::create(builder_, at_, type, value);
    return arith::ExtUIOp::create(builder_, at_, type, value);
  }

  Value constant(Type type, int64_t number) {
    Value scalar = arith::ConstantIntOp::create(builder_, at_, getElementTypeOrSelf(type), number);
    return type == scalar.getType() ? scalar : tile::SplatOp::create(builder_, at_, type, scalar);
  }

  Value compare(arith::CmpIPredicate predicate, Value value, int64_t number) {
    return arith::CmpIOp::create(builder_, at_, predicate, value, constant(value.getType(), number));
  }

  void report(const Twine& message, Value fails, ValueRange values) {
    tile::ReportOp::create(builder_, at_, builder_.getStringAttr(message), fails, values);
  }

  OpBuilder builder_;
  Location at_;
};

SmallVector<Operation*> outside_combiners(func::FuncOp kernel) {
  SmallVector<Operation*> ops;
  kernel.walk([&](Operation* op) {
    if (!isa<tile::ReduceOp, tile::ScanOp>(op->getParentOp())) ops.push_back(op);
  });
  return ops;
}

bool can_make_nan(Operation* op) {
  return (op->hasTrait<OpTrait::Elementwise>() && !isa<arith::ExtFOp, arith::TruncFOp>(op)) ||
         isa<tile::LoadOp, tile::GatherOp, tile::AtomicOp, tile::DotOp, tile::ReduceOp, tile::ScanOp,
             tile::DerivativeOp>(op);
}

}  // namespace

LogicalResult check_integers(func::FuncOp kernel) {
  for (Operation* op : outside_combiners(kernel)) {
    if (auto assume = dyn_cast<tile::AssumeOp>(op)) Reporter(op).check_multiple(assume);
    if (isa<arith::DivSIOp, arith::RemSIOp, arith::CeilDivSIOp, arith::FloorDivSIOp>(op))
      Reporter(op).check_divisor(op, true);
    if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op)) Reporter(op).check_divisor(op, false);
  }
  return success();
}

LogicalResult check_nan(func::FuncOp kernel) {
  for (Operation* op : outside_combiners(kernel)) {
    for (Value result : op->getResults()) {
      if (can_make_nan(op) && isa<FloatType>(getElementTypeOrSelf(result))) Reporter(op).check_nan(op, result);
    }
  }
  return success();
}

}  // namespace inlay
