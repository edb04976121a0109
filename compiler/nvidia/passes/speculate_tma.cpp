// Lets TMA make a producer's copies whenever they turn out to suit it, though that is not known beforehand.
//
//   async_gather p if mask      ==>      if (all of mask, and p steps as its tensor does) async_copy by TMA
//                                        else async_gather p if mask
//
// That is how Triton's users write operands, and it holds everywhere but at the edges. Likewise for a box whose offset
// is not known to be aligned, as when K is divided by the size of the grid. The ring stays one for `cp.async`.
#include "analysis/masks.h"
#include "analysis/parameters.h"
#include "analysis/strides.h"
#include "nvidia/passes/passes.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

/// What a tensor map needs of the parameter that pointers come from.
struct Tensor {
  Value address, width;
  SmallVector<Value> strides;  ///< But that of the contiguous axis.
};

std::optional<Tensor> tensor_of(tile::ViewOp pointers) {
  auto axis = pointers->getAttrOfType<IntegerAttr>(mappable_axis_attribute);
  const std::optional<TensorParameter> parameter = parameter_of(pointers);
  if (!axis || !parameter || parameter->rank < 2) return std::nullopt;
  auto slots = pointers->getParentOfType<func::FuncOp>().getArguments().drop_front(parameter->slot);
  Tensor tensor{slots[0], slots[1 + axis.getInt()],
                SmallVector<Value>(slots.slice(1 + parameter->rank, parameter->rank))};
  tensor.strides.erase(tensor.strides.begin() + axis.getInt());
  return tensor;
}

/// The stride that a step is computed from, or else the last.
Value likely_stride(const Tensor& tensor, Value step) {
  for (Operation* op; !llvm::is_contained(tensor.strides, step); step = op->getOperand(0)) {
    op = step.getDefiningOp();
    if (!op || op->getNumOperands() == 0) return tensor.strides.back();
  }
  return step;
}

Value is_aligned(const Scalars& scalars, Value index, int64_t unit_bytes) {
  return scalars.equal(scalars.both(index, scalars.constant(vector_bytes / unit_bytes - 1)), scalars.constant(0));
}

/// Leaves `copy` for when `suits` is false, and gives a builder for the other way.
OpBuilder branch_around(Operation* copy, Value suits) {
  OpBuilder builder(copy);
  auto branch = scf::IfOp::create(builder, copy->getLoc(), suits, /*withElseRegion=*/true);
  for (Operation* op : {copy, *copy->user_begin()}) op->moveBefore(branch.elseYield());
  return OpBuilder(branch.thenYield());
}

/// A matrix like `tile` that starts `distance` bytes into a tensor: a slice of a view whose third axis counts chunks.
Value view_at(const Scalars& scalars, const Tensor& tensor, Value distance, Value stride, AsyncGatherOp gather) {
  OpBuilder& builder = scalars.builder;
  tile::ViewOp pointers = root_of(gather.getView());
  Type element = pointers.getType().getElementType();
  const unsigned inner = gather.getInner(), outer = 1 - inner;
  Value rows = scalars.constant(tile::shape_of(gather.getMask())[outer]);
  SmallVector<Value> extents{rows, rows, scalars.constant(INT64_MAX)};
  SmallVector<Value> strides{stride, stride, scalars.constant(vector_bytes / tile::element_bytes(element))};
  extents[inner] = tensor.width;
  strides[inner] = scalars.constant(1);
  Value chunks = tile::ViewOp::create(builder, scalars.at, builder.getType<tile::ViewType>(3, element), tensor.address,
                                      extents, strides, pointers.getOriginAttr());
  Value chunk = arith::ShRUIOp::create(builder, scalars.at, distance, scalars.constant(llvm::Log2_64(vector_bytes)));
  auto matrix = builder.getType<tile::ViewType>(2, element);
  return tile::NarrowOp::create(builder, scalars.at, matrix,
                                tile::SelectOp::create(builder, scalars.at, matrix, chunks, 2, chunk), outer,
                                scalars.constant(0), rows);
}

void speculate(AsyncGatherOp gather, IndexAnalysis& indices) {
  const std::optional<Tensor> tensor = tensor_of(root_of(gather.getView()));
  const auto tile = RankedTensorType::get(tile::shape_of(gather.getMask()), gather.getFill().getType());
  const unsigned inner = gather.getInner(), outer = 1 - inner;
  if (!tensor || tile.getRank() != 2 || obstacle_in_shape(tile, inner, gather.getBuffer().getType())) return;

  OpBuilder builder(gather);
  const Scalars scalars{builder, gather.getLoc()};
  const std::optional<Strided> strided = as_strided(scalars, gather.getIndices()[0], indices);
  Value suits = Masks().everywhere(scalars, gather.getMask(), true), zero = scalars.constant(0);
  if (!strided || !suits) return;
  Value stride = likely_stride(*tensor, strided->steps[outer]);
  Value first = scalars.multiply(strided->base, scalars.constant(tile::element_bytes(tile)));
  Value distance = scalars.subtract(first, tensor->address);
  for (Value condition :
       {strided->guard, is_aligned(scalars, distance, 1), scalars.equal(strided->steps[outer], stride),
        scalars.equal(strided->steps[inner], scalars.constant(1)),
        scalars.at_most(scalars.constant(tile.getDimSize(inner)), tensor->width)})
    suits = scalars.both(suits, condition);

  remark(gather, "TMA after all, whenever it turns out to be a whole box");
  builder = branch_around(gather, suits);
  Value token =
      AsyncCopyOp::create(builder, scalars.at, gather.getType(), view_at(scalars, *tensor, distance, stride, gather),
                          ValueRange{zero, zero}, gather.getFill(), gather.getBuffer(), tile, inner, /*tma=*/true);
  CommitOp::create(builder, scalars.at, token);
}

void speculate(AsyncCopyOp copy, IndexAnalysis& indices) {
  if (copy.getTma()) return;
  Box box(copy, indices);
  if (!suits_tma_if_aligned(box, copy.getFill(), copy.tile_type(), copy.getBuffer().getType())) return;
  OpBuilder builder(copy);
  const Scalars scalars{builder, copy.getLoc()};
  const Window::Axis& inner = box.window.kept(*box.contiguous);
  remark(copy, "TMA after all, whenever its offset turns out to be aligned");
  builder = branch_around(
      copy, is_aligned(scalars, scalars.either(inner.origin, inner.lower), tile::element_bytes(copy.tile_type())));
  auto twin = cast<AsyncCopyOp>(builder.clone(*copy));
  twin.setTma(true);
  CommitOp::create(builder, scalars.at, twin);
}

}  // namespace

LogicalResult speculate_tma(func::FuncOp kernel) {
  if (failed(require_no_layouts(kernel))) return failure();
  WarpSpecializeOp split = warp_specialize_of(kernel);
  if (!split) return success();
  IndexAnalysis indices;
  SmallVector<CommitOp> commits;
  split.getProducer().walk([&](CommitOp commit) { commits.push_back(commit); });
  for (CommitOp commit : commits) {
    TypeSwitch<Operation*>(commit.getToken().getDefiningOp()).Case<AsyncGatherOp, AsyncCopyOp>([&](auto copy) {
      speculate(copy, indices);
    });
  }
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia
