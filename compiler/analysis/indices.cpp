#include "analysis/indices.h"

#include <mlir/Dialect/Utils/IndexingUtils.h>

#include <llvm/Support/SaveAndRestore.h>

#include "simt/layout/layout.h"

namespace inlay {
namespace {

using Wide = __int128;

// Past these, a value is simply unknown, which keeps the analysis linear and its stack small.
constexpr int max_depth = 200, max_affine_visits = 64;
constexpr int64_t max_step = int64_t{1} << 32, max_multiple = int64_t{1} << 31;
constexpr int64_t max_programs = INT32_MAX;

unsigned width_of(Value value) { return getElementTypeOrSelf(value).getIntOrFloatBitWidth(); }
Facts anything(Value value) { return {llvm::minIntN(width_of(value)), llvm::maxIntN(width_of(value))}; }

/// Of an exact result that `value` holds modulo its width. Wrapping spares only the powers of two that divide it.
Facts wrapped(Value value, Wide min, Wide max, Wide multiple) {
  Facts result = anything(value);
  const bool fits = min >= result.min && max <= result.max;
  if (fits) result = {static_cast<int64_t>(min), static_cast<int64_t>(max)};
  if (multiple < 0) multiple = -multiple;
  if (!fits || multiple > max_multiple) multiple = std::min<Wide>(multiple & -multiple, max_multiple);
  result.multiple = static_cast<int64_t>(multiple);
  return result;
}

Facts either(const Facts& a, const Facts& b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max), std::gcd(a.multiple, b.multiple)};
}

Facts product(Value value, const Facts& a, const Facts& b) {
  const auto [min, max] =
      std::minmax({Wide{a.min} * b.min, Wide{a.min} * b.max, Wide{a.max} * b.min, Wide{a.max} * b.max});
  return wrapped(value, min, max, Wide{a.multiple} * b.multiple);
}

bool is_small(ArrayRef<int64_t> steps) {
  return llvm::all_of(steps, [](int64_t step) { return -max_step < step && step < max_step; });
}

}  // namespace

std::pair<int64_t, int64_t> Affine::spread(ArrayRef<int64_t> shape) const {
  int64_t least = 0, most = 0;
  for (auto [step, extent] : llvm::zip(steps, shape)) (step < 0 ? least : most) += step * (extent - 1);
  return {least, most};
}

Facts IndexAnalysis::facts(Value value) {
  if (auto known = known_.find(value); known != known_.end()) return known->second;
  if (depth_ == max_depth) return anything(value);
  llvm::SaveAndRestore deeper(depth_, depth_ + 1);
  known_[value] = anything(value);  // What a value that depends on itself finds.
  const Facts result = derive(value);
  return known_[value] = result;
}

Facts IndexAnalysis::derive(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) return derive_argument(argument);
  if (APInt number; matchPattern(value, m_ConstantInt(&number))) {
    return wrapped(value, number.getSExtValue(), number.getSExtValue(), number.getSExtValue());
  }
  Operation* op = value.getDefiningOp();
  auto operand = [&](unsigned index) { return facts(op->getOperand(index)); };
  return TypeSwitch<Operation*, Facts>(op)
      .Case([](tile::ProgramIdOp) { return Facts{0, max_programs - 1}; })
      .Case([](tile::NumProgramsOp) { return Facts{1, max_programs}; })
      .Case<tile::SplatOp, tile::BroadcastOp, tile::ReshapeOp, tile::PermuteOp, tile::SliceOp, arith::ExtSIOp>(
          [&](auto) { return operand(0); })
      .Case([&](tile::AssumeOp assume) {
        Facts a = operand(0);
        if (!a.divisible_by(assume.getMultiple())) a.multiple = assume.getMultiple();
        return a;
      })
      .Case([&](tile::RampOp ramp) {
        if (!is_small(ramp.getSteps())) return anything(value);
        const Facts base = operand(0);
        const auto [least, most] = Affine{{}, to_vector(ramp.getSteps())}.spread(tile::shape_of(value));
        return wrapped(value, Wide{base.min} + least, Wide{base.max} + most, 1);
      })
      .Case<arith::AddIOp, arith::SubIOp>([&](auto) {
        const Facts a = operand(0), b = operand(1);
        const int64_t multiple = std::gcd(a.multiple, b.multiple);
        if (isa<arith::AddIOp>(op)) return wrapped(value, Wide{a.min} + b.min, Wide{a.max} + b.max, multiple);
        return wrapped(value, Wide{a.min} - b.max, Wide{a.max} - b.min, multiple);
      })
      .Case([&](arith::MulIOp) { return product(value, operand(0), operand(1)); })
      .Case([&](arith::ShLIOp) {
        const Facts shift = operand(1);
        if (shift.min != shift.max || shift.min < 0 || shift.min > 31) return anything(value);
        const int64_t factor = int64_t{1} << shift.min;
        return product(value, operand(0), {factor, factor, factor});
      })
      .Case<arith::ShRSIOp, arith::ShRUIOp>([&](auto) { return derive_right_shift(op); })
      .Case([&](arith::AndIOp) {
        const Facts a = operand(0), b = operand(1);
        Facts result = anything(value);
        for (const Facts& mask : {a, b}) {
          if (mask.min >= 0) result = {0, std::min(result.max, mask.max)};
        }
        result.multiple = std::max(a.multiple & -a.multiple, b.multiple & -b.multiple);
        return result;
      })
      .Case([&](tile::ConcatOp concat) {
        Facts result = operand(0);
        for (Value part : concat.getSources()) result = either(result, facts(part));
        return result;
      })
      .Case<arith::MinSIOp, arith::MaxSIOp>([&](auto) {
        const Facts a = operand(0), b = operand(1);
        Facts result = either(a, b);
        if (isa<arith::MinSIOp>(op)) result.max = std::min(a.max, b.max);
        if (isa<arith::MaxSIOp>(op)) result.min = std::max(a.min, b.min);
        return result;
      })
      .Case([&](arith::SelectOp) { return either(operand(1), operand(2)); })
      .Case([&](arith::TruncIOp) { return wrapped(value, operand(0).min, operand(0).max, operand(0).multiple); })
      .Case([&](arith::ExtUIOp extend) {
        const Facts a = operand(0);
        return a.min >= 0
                   ? a
                   : Facts{0, static_cast<int64_t>(llvm::maxUIntN(width_of(extend.getIn()))), a.multiple & -a.multiple};
      })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>([&](auto) { return derive_division(op); })
      .Case([&](scf::IfOp branch) {
        const unsigned index = cast<OpResult>(value).getResultNumber();
        return either(facts(branch.thenYield().getOperand(index)), facts(branch.elseYield().getOperand(index)));
      })
      .Case([&](scf::ForOp loop) {
        return facts(loop.getTiedLoopRegionIterArg(loop.getTiedLoopInit(cast<OpResult>(value))));
      })
      .Default([&](Operation*) { return anything(value); });
}

Facts IndexAnalysis::derive_division(Operation* op) {
  const Facts a = facts(op->getOperand(0)), b = facts(op->getOperand(1));
  if (b.min <= 0 || (a.min < 0 && isa<arith::DivUIOp, arith::RemUIOp>(op))) {
    Facts result = anything(op->getResult(0));
    const int64_t common = std::gcd(a.multiple, b.multiple);
    if (isa<arith::RemSIOp, arith::RemUIOp>(op)) result.multiple = common & -common;
    return result;
  }
  if (isa<arith::DivSIOp, arith::DivUIOp>(op)) {
    const bool is_exact = b.min == b.max && a.divisible_by(b.min);
    return {std::min<int64_t>(a.min / b.min, 0), std::max<int64_t>(a.max / b.min, 0),
            is_exact ? a.multiple / b.min : 1};
  }
  return {a.min < 0 ? 1 - b.max : 0, b.max - 1, std::gcd(a.multiple, b.multiple)};
}

Facts IndexAnalysis::derive_right_shift(Operation* op) {
  Value result = op->getResult(0);
  const Facts a = facts(op->getOperand(0)), shift = facts(op->getOperand(1));
  if (shift.min != shift.max || shift.min < 1 || shift.min >= std::min(width_of(result), 63U)) return anything(result);
  const int64_t power = a.multiple & -a.multiple, multiple = power == 0 ? 0 : std::max<int64_t>(power >> shift.min, 1);
  if (a.min >= 0 || isa<arith::ShRSIOp>(op)) return {a.min >> shift.min, a.max >> shift.min, multiple};
  return {0, static_cast<int64_t>(llvm::maxUIntN(width_of(result)) >> shift.min), multiple};
}

Facts IndexAnalysis::derive_argument(BlockArgument argument) {
  Facts result = anything(argument);
  Operation* owner = argument.getOwner()->getParentOp();
  if (auto kernel = dyn_cast<func::FuncOp>(owner)) {
    if (kernel.getArgAttr(argument.getArgNumber(), tile::extent_attribute)) result = {0, tile::max_extent};
    auto multiple = kernel.getArgAttrOfType<IntegerAttr>(argument.getArgNumber(), tile::multiple_attribute);
    if (multiple) result.multiple = multiple.getInt();
    return result;
  }
  auto loop = dyn_cast<scf::ForOp>(owner);
  if (!loop) return result;
  if (argument == loop.getInductionVar()) {
    const Facts first = facts(loop.getLowerBound());
    const int64_t last = std::max(facts(loop.getUpperBound()).max, first.min);
    return {first.min, last, std::gcd(first.multiple, facts(loop.getStep()).multiple)};
  }
  // A carried offset, which grows by steps or is set afresh, keeps what divides its start and all of those.
  Value next = loop.getTiedLoopYieldedValue(argument)->get();
  const Facts first = facts(loop.getTiedLoopInit(argument)->get());
  Operation* update = next.getDefiningOp();
  if (!isa_and_present<arith::AddIOp, arith::SubIOp>(update) || update->getOperand(0) != argument) {
    return either(first, facts(next));
  }
  const int64_t multiple = std::gcd(first.multiple, facts(update->getOperand(1)).multiple);
  result.multiple = multiple & -multiple;
  return result;
}

std::optional<Affine> IndexAnalysis::affine(const Scalars& scalars, Value tile) {
  affine_visits_ = 0;
  return derive_affine(scalars, tile);
}

std::optional<Affine> IndexAnalysis::derive_affine(const Scalars& scalars, Value tile) {
  Operation* op = tile.getDefiningOp();
  if (!op || ++affine_visits_ > max_affine_visits) return std::nullopt;
  ArrayRef<int64_t> shape = tile::shape_of(tile);
  const SmallVector<int64_t> flat(shape.size(), 0);
  auto widened = [&](Value scalar) {
    if (width_of(scalar) == 64) return scalar;
    return scalars.builder.createOrFold<arith::ExtSIOp>(scalars.at, scalars.builder.getI64Type(), scalar);
  };
  if (APInt number; matchPattern(tile, m_ConstantInt(&number)))
    return Affine{scalars.constant(number.getSExtValue()), flat};
  if (auto splat = dyn_cast<tile::SplatOp>(op)) return Affine{widened(splat.getSource()), flat};

  const Facts range = facts(tile), any = anything(tile);
  const bool computes = isa<tile::RampOp, arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::TruncIOp>(op);
  if (computes && width_of(tile) < 64 && range.min == any.min && range.max == any.max) return std::nullopt;
  if (auto ramp = dyn_cast<tile::RampOp>(op)) {
    if (!is_small(ramp.getSteps())) return std::nullopt;
    return Affine{widened(ramp.getBase()), to_vector(ramp.getSteps())};
  }

  if (!computes && !isa<tile::BroadcastOp, tile::ReshapeOp, tile::PermuteOp, arith::ExtSIOp, arith::ExtUIOp>(op)) {
    return std::nullopt;
  }
  Value source = op->getOperand(0);
  std::optional<Affine> a = derive_affine(scalars, source);
  if (!a || (isa<arith::ExtUIOp>(op) && facts(source).min < 0)) return std::nullopt;
  for (auto [step, extent] : llvm::zip(a->steps, tile::shape_of(source))) step *= extent != 1;
  if (auto permute = dyn_cast<tile::PermuteOp>(op)) a->steps = applyPermutation(a->steps, permute.getOrder());
  if (isa<tile::ReshapeOp>(op)) {
    if (!simt::same_but_for_units(tile::shape_of(source), shape)) return std::nullopt;
    SmallVector<int64_t> steps = flat;
    for (size_t from = 0, to = 0; to < shape.size(); ++to) {
      if (shape[to] == 1) continue;
      while (tile::shape_of(source)[from] == 1) ++from;
      steps[to] = a->steps[from++];
    }
    a->steps = steps;
  }
  if (op->getNumOperands() == 1) return a;

  std::optional<Affine> b = derive_affine(scalars, op->getOperand(1));
  if (!b) return std::nullopt;
  if (isa<arith::MulIOp>(op)) {
    const std::optional<int64_t> factor = getConstantIntValue(b->base);
    if (b->steps != flat || !factor || !is_small(*factor) || std::abs(*factor) >= max_multiple) return std::nullopt;
    for (int64_t& step : a->steps) step *= *factor;
    a->base = scalars.multiply(a->base, b->base);
  } else {
    const bool adds = isa<arith::AddIOp>(op);
    for (auto [step, other] : llvm::zip(a->steps, b->steps)) step += adds ? other : -other;
    a->base = adds ? scalars.add(a->base, b->base) : scalars.subtract(a->base, b->base);
  }
  return is_small(a->steps) ? a : std::nullopt;
}

}  // namespace inlay
