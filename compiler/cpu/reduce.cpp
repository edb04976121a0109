// Reductions, scans and histograms.
//
// A reduction combines strips lane by lane; along the inner axis, it then combines the lanes in halves.
// No chain of combinations is longer than `chain_length`: runs of that many are combined, then runs of runs. So the
// rounding error of a sum grows with the logarithm of its length.
#include <llvm/Analysis/VectorUtils.h>

#include "cpu/program.h"

namespace inlay::cpu {
namespace {

constexpr int64_t chain_length = 32;

template <typename Function>
Values map(ArrayRef<llvm::Value*> values, Function function) {
  return Values(llvm::map_range(values, function));
}

}  // namespace

Values Program::combine(Operation* op, Values left, ArrayRef<llvm::Value*> right) {
  llvm::append_range(left, right);
  return Values(arithmetic_.emit(op->getRegion(0).front(), left));
}

/// The sources at `strip`, moved to `index` along `axis`.
Values Program::evaluate_sources(Operation* op, unsigned axis, Strip strip, llvm::Value* index) {
  strip.position[axis] = index;
  Values elements;
  for (Value source : op->getOperands()) elements.push_back(evaluate(source, strip));
  return elements;
}

/// Combines the strips at 0, `step`, and so on below `extent`.
Values Program::fold(tile::ReduceOp op, const Strip& strip, int64_t extent, int64_t step) {
  Values nothing;
  for (Type type : op.getResultTypes())
    nothing.push_back(llvm::Constant::getNullValue(LoopBuilder::vector_of(arithmetic_.type_of(type), strip.lanes)));

  std::function<Values(llvm::Value*, llvm::Value*, int64_t)> run = [&](llvm::Value* begin, llvm::Value* end,
                                                                       int64_t span) {
    return builder_.count(begin, end, span, nothing, [&](llvm::Value* index, Values sofar) {
      Values next;
      if (span == step)
        next = evaluate_sources(op, op.getAxis(), strip, index);
      else
        next = run(index, builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, builder_.plus(index, span), end),
                   span / chain_length);

      // A combiner has no identity, so a run starts from its first element.
      llvm::Value* is_first = builder_.CreateICmpEQ(index, begin);
      for (auto [value, combined] : llvm::zip_equal(next, combine(op, sofar, next)))
        value = builder_.CreateSelect(is_first, value, combined);
      return next;
    });
  };
  int64_t span = step;
  while (span * chain_length < extent) span *= chain_length;
  return run(builder_.getInt64(0), builder_.getInt64(extent), span);
}

/// Combines a row along the inner axis into scalars.
Values Program::fold_lanes(tile::ReduceOp op, Strip strip, int64_t extent) {
  // A long row goes in several strips at once, whose chains do not wait for one another. More than four chains in all
  // would not stay in AVX2's registers.
  const unsigned strips = extent >= chain_length * strip_lanes ? std::max(4 / op->getNumResults(), 1U) : 1;
  unsigned lanes = llvm::bit_floor(std::min<uint64_t>(extent, uint64_t{strips} * strip_lanes));
  unsigned rest = extent % lanes;
  strip.axis = op.getAxis();
  strip.lanes = lanes;
  Values sofar = fold(op, strip, extent - rest, lanes);

  if (rest > 0) {
    SmallVector<int> repeated, merged;
    for (unsigned lane = 0; lane < lanes; ++lane) {
      repeated.push_back(lane % rest);
      merged.push_back(lane < rest ? lanes + lane : lane);
    }
    strip.lanes = rest;
    Values tail =
        map(evaluate_sources(op, op.getAxis(), strip, builder_.getInt64(extent - rest)), [&](llvm::Value* elements) {
          return rest == 1 ? builder_.spread(elements, lanes) : builder_.CreateShuffleVector(elements, repeated);
        });
    for (auto [value, combined] : llvm::zip_equal(sofar, combine(op, sofar, tail)))
      value = builder_.CreateShuffleVector(value, combined, merged);
  }

  while ((lanes /= 2) > 0) {
    auto half = [&](unsigned begin) {
      return map(sofar, [&](llvm::Value* elements) {
        if (lanes == 1) return builder_.CreateExtractElement(elements, begin);
        return builder_.CreateShuffleVector(elements, llvm::createSequentialMask(begin, lanes, 0));
      });
    };
    Values low = half(0);
    sofar = combine(op, low, half(lanes));
  }
  return sofar;
}

void Program::emit(tile::ReduceOp op) {
  ArrayRef<int64_t> shape = tile::shape_of(op.getSources().front());
  int64_t extent = shape[op.getAxis()];
  bool along_lanes = op.getAxis() == inner_axis(shape);
  builder_.sweep(tile::shape_of(op.getResult(0)), along_lanes ? 1 : strip_lanes, [&](Strip& strip) {
    Values results = along_lanes ? fold_lanes(op, strip, extent) : fold(op, strip, extent, 1);
    for (auto [result, elements] : llvm::zip_equal(op.getResults(), results)) define(result, strip, elements);
  });
}

void Program::emit(tile::ScanOp op) {
  const unsigned axis = op.getAxis();
  SmallVector<int64_t> lines(tile::shape_of(op.getResult(0)));
  const unsigned lanes = axis == inner_axis(lines) ? 1 : strip_lanes;
  const int64_t extent = std::exchange(lines[axis], 1);
  builder_.sweep(lines, lanes, [&](Strip& strip) {
    auto keep = [&](llvm::Value* index, const Values& running) {
      strip.position[axis] = index;
      for (auto [result, elements] : llvm::zip_equal(op.getResults(), running)) define(result, strip, elements);
      return running;
    };
    const Values first = keep(builder_.getInt64(0), evaluate_sources(op, axis, strip, builder_.getInt64(0)));
    if (extent == 1) return;
    builder_.count(builder_.getInt64(1), builder_.getInt64(extent), 1, first, [&](llvm::Value* index, Values sofar) {
      return keep(index, combine(op, std::move(sofar), evaluate_sources(op, axis, strip, index)));
    });
  });
}

void Program::emit(tile::HistogramOp op) {
  const Buffer counts = buffers_.at(op);
  builder_.CreateMemSet(address_of(counts, {}), builder_.getInt8(0), counts.bytes(), llvm::Align(Scratch::alignment));
  builder_.sweep(tile::shape_of(op.getSource()), 1, [&](Strip& strip) {
    const Strip bin{.position = {evaluate(op.getSource(), strip)}};
    builder_.when(builder_.CreateICmpULT(bin.position[0], builder_.getInt64(op.getType().getNumElements())),
                  [&] { write(counts, bin, builder_.CreateAdd(read(counts, bin), builder_.getInt32(1))); });
  });
}

}  // namespace inlay::cpu
