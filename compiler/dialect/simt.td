// The simt dialect: what a kernel gains once its tiles are spread over threads.

include "dialect/tile.td"
include "mlir/IR/TensorEncoding.td"

def Simt_Dialect : Dialect {
  let name = "simt";
  let cppNamespace = "::inlay::simt";
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let dependentDialects = ["::inlay::tile::TileDialect"];
  let description = [{
    Scalars are the same in every thread, so control flow is uniform. An operation that needs shared memory is told
    where by `simt.offset` and how much by `simt.bytes`; the kernel's `simt.bytes` is the total.
  }];
}

def Simt_LayoutAttr : AttrDef<Simt_Dialect, "Layout", [DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let mnemonic = "layout";
  let summary = "The encoding of a tile; see simt/layout/layout.h";
  let parameters = (ins AttrParameter<"::inlay::simt::Layout", "", "const ::inlay::simt::Layout&">:$value);
  let hasCustomAssemblyFormat = 1;
}

def Simt_BufferType : TypeDef<Simt_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "a matrix in shared memory, arranged for the target's matrix instructions, with contiguous rows";
  let parameters = (ins "int64_t":$rows, "int64_t":$columns, "::mlir::Type":$elementType);
  let assemblyFormat = "`<` $rows `,` $columns `,` $elementType `>`";
  let extraClassDeclaration = [{
    int64_t bytes() const { return getRows() * getColumns() * ::inlay::tile::element_bytes(getElementType()); }
  }];
}

def Simt_RingType : TypeDef<Simt_Dialect, "Ring"> {
  let mnemonic = "ring";
  let summary = "a queue of buffers from the producer to the consumers";
}

class Simt_Op<string mnemonic, list<Trait> traits = []> : Op<Simt_Dialect, mnemonic, traits>;

//===--- Between threads ---===//

def Simt_ConvertOp : Simt_Op<"convert", [Pure, AllShapesMatch<["source", "result"]>,
                                         SameOperandsAndResultElementType]> {
  let summary = "The same tile in another layout";
  let arguments = (ins Tile_Tensor:$source);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Simt_PartialSumOp : Simt_Op<"partial_sum", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Each thread's sum of its own floats along an axis, in the layout of `Layout::partials`";
  let arguments = (ins Tile_Tensor:$source, I32Attr:$axis);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$source `axis` $axis attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Simt_BarrierOp : Simt_Op<"barrier"> {
  let summary = "Waits for all threads that hold tiles, and orders their accesses to shared and global memory";
  let assemblyFormat = "attr-dict";
}

//===--- Matrix instructions ---===//

def Simt_LocalAllocOp : Simt_Op<"local_alloc"> {
  let summary = "Writes a tile to a buffer, which lasts until its last use";
  let arguments = (ins Tile_Tensor:$source);
  let results = (outs Simt_BufferType:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` qualified(type($result))";
  let hasVerifier = 1;
}

def Simt_Operand : AnyTypeOf<[Tile_Tensor, Simt_BufferType]>;

def Simt_MmaOp : Simt_Op<"mma", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "A `tile.dot` by the target's matrix instructions";
  let description = [{
    The right operand is a buffer, which may hold it transposed. So is the left, or else it is a tile in `lhs_layout`.
    The MMA is only started: until an `mma_wait`, its buffers are in use and its result is good for nothing
    but the accumulator of the next one.
  }];
  let arguments = (ins Simt_Operand:$lhs, Simt_BufferType:$rhs, Tile_Tensor:$acc, Simt_LayoutAttr:$acc_layout,
                       OptionalAttr<Simt_LayoutAttr>:$lhs_layout, UnitAttr:$lhs_transposed,
                       UnitAttr:$rhs_transposed, UnitAttr:$is_unsigned);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$lhs `,` $rhs `,` $acc attr-dict `:` type($lhs) `,` qualified(type($rhs)) `->` type($result)";
  let extraClassDeclaration = [{
    /// The extent of K.
    int64_t k_extent();
  }];
  let hasVerifier = 1;
}

def Simt_MmaWaitOp : Simt_Op<"mma_wait", [AllTypesMatch<["source", "result"]>]> {
  let summary = "Waits until at most `pending` products are unfinished, and passes on an accumulator";
  let arguments = (ins Tile_Tensor:$source, I32Attr:$pending);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$source `pending` $pending attr-dict `:` type($result)";
}

def Simt_PingPongWaitOp : Simt_Op<"ping_pong_wait"> {
  let summary = "Waits until the warpgroup before this one has arrived; the first one starts";
  let assemblyFormat = "attr-dict";
}

def Simt_PingPongArriveOp : Simt_Op<"ping_pong_arrive"> {
  let summary = "Lets the next warpgroup go on, and after the last one the first";
  let assemblyFormat = "attr-dict";
}

def Simt_TmaStoreOp : Simt_Op<"tma_store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Stores a product, or `adds` it atomically: each warp hands its part to TMA and goes on";
  let arguments = (ins Tile_ViewType:$view, Variadic<I64>:$offsets, Tile_Tensor:$value, UnitAttr:$adds);
  let assemblyFormat = "$view `[` $offsets `]` `,` $value attr-dict `:` qualified(type($view)) `,` type($value)";
  let hasVerifier = 1;
}

//===--- Copies that the threads start and do not wait for ---===//

def Simt_AllocSlotsOp : Simt_Op<"alloc_slots"> {
  let summary = "Room for `slots` buffers, which lasts until its last use; the result is the first";
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$slots);
  let results = (outs Simt_BufferType:$result);
  let assemblyFormat = "$slots attr-dict `:` qualified(type($result))";
}

def Simt_SlotOp : Simt_Op<"slot", [Pure, AllTypesMatch<["slots", "result"]>]> {
  let summary = "One of the buffers of a `alloc_slots`";
  let arguments = (ins Simt_BufferType:$slots, I64:$index);
  let results = (outs Simt_BufferType:$result);
  let assemblyFormat = "$slots `[` $index `]` attr-dict `:` qualified(type($result))";
}

def Simt_AsyncCopyOp : Simt_Op<"async_copy"> {
  let summary = "Starts to copy a box of `shape` into a buffer; the view's contiguous axis becomes the rows";
  let description = [{
    Elements outside the bounds are 0. The buffer is full once every thread has awaited its copies and met a barrier.
  }];
  let arguments = (ins Tile_ViewType:$view, Variadic<I64>:$offsets, Simt_BufferType:$buffer, DenseI64ArrayAttr:$shape);
  let assemblyFormat = [{
    $view `[` $offsets `]` `,` $shape `to` $buffer attr-dict `:` qualified(type($view)) `,` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Simt_ThreadAsyncCopyOp : Simt_Op<"thread_async_copy"> {
  let summary = "Starts to copy each thread's own elements of a box, which is a `tile`, to rows of its own in a buffer";
  let description = [{
    A row is one vector, and row r belongs to thread r modulo their number. Elements outside the bounds are 0.
  }];
  let arguments = (ins Tile_ViewType:$view, Variadic<I64>:$offsets, Simt_BufferType:$buffer,
                       TypeAttrOf<Tile_Tensor>:$tile);
  let assemblyFormat = [{
    $view `[` $offsets `]` `as` $tile `to` $buffer attr-dict `:` qualified(type($view)) `,` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Simt_ThreadLocalLoadOp : Simt_Op<"thread_local_load"> {
  let summary = "Reads what this thread has copied for itself and waited for; towards writes, it counts as the load of that box";
  let arguments = (ins Tile_ViewType:$view, Variadic<I64>:$offsets, Simt_BufferType:$buffer);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = [{
    $view `[` $offsets `]` `from` $buffer attr-dict `:` qualified(type($view)) `,` qualified(type($buffer)) `->`
    type($result)
  }];
  let hasVerifier = 1;
}

def Simt_AsyncWaitOp : Simt_Op<"async_wait"> {
  let summary = "Makes a group of this thread's latest copies, and waits until at most `pending` groups are unfinished";
  let arguments = (ins I32Attr:$pending);
  let assemblyFormat = "`pending` $pending attr-dict";
}

//===--- The producer and its rings ---===//

def Simt_WarpSpecializeOp : Simt_Op<"warp_specialize", [NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "Runs `producer` on a thread of its own, beside `consumers` on the threads that hold tiles";
  let description = [{
    It is the last thing that a kernel does. Each ring's fills, takes and releases come in the same order.
  }];
  let regions = (region SizedRegion<1>:$producer, SizedRegion<1>:$consumers);
  let assemblyFormat = "attr-dict-with-keyword `producer` $producer `consumers` $consumers";
  let hasVerifier = 1;
}

def Simt_RingOp : Simt_Op<"ring"> {
  let summary = "An empty ring of `slots` buffers";
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$slots, I64Attr:$slot_bytes);
  let results = (outs Simt_RingType:$result);
  let assemblyFormat = "$slots `of` $slot_bytes attr-dict";
}

def Simt_TmaLoadOp : Simt_Op<"tma_load"> {
  let summary = "Waits for a free slot, and starts to copy a box into it; the view's contiguous axis becomes the rows";
  let arguments = (ins Tile_ViewType:$view, Variadic<I64>:$offsets, Simt_RingType:$ring,
                       TypeAttrOf<Simt_BufferType>:$buffer);
  let assemblyFormat = "$ring `,` $view `[` $offsets `]` `as` $buffer attr-dict `:` qualified(type($view))";
  let hasVerifier = 1;
}

def Simt_ConsumerWaitOp : Simt_Op<"consumer_wait"> {
  let summary = "Waits until the next slot is full";
  let arguments = (ins Simt_RingType:$ring);
  let results = (outs Simt_BufferType:$result);
  let assemblyFormat = "$ring attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Simt_LocalLoadOp : Simt_Op<"local_load"> {
  let summary = "Reads a buffer of one row into a tile of rank 1";
  let arguments = (ins Simt_BufferType:$buffer);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer)) `->` type($result)";
  let hasVerifier = 1;
}

def Simt_ConsumerReleaseOp : Simt_Op<"consumer_release"> {
  let summary = "Gives back the oldest slot that is held";
  let arguments = (ins Simt_RingType:$ring);
  let assemblyFormat = "$ring attr-dict";
  let hasVerifier = 1;
}
