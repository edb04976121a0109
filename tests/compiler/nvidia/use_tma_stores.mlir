// RUN: inlay-opt %s --use-tma-stores | FileCheck %s

!view = !tile.view<2, f16>
#acc = #simt.layout<registers [2 on 1 by 1, 2 on 0 by 8, 8 on 1 by 8] lanes [4 on 1 by 2, 8 on 0 by 1] warps []>
!sums = tensor<16x64xf32, #acc>
!product = tensor<16x64xf16, #acc>
!buffer = !simt.buffer<64, 64, f16>
!rows = tensor<16x64xf16, #simt.layout<registers [8 on 1 by 1, 4 on 0 by 4] lanes [8 on 1 by 8, 4 on 0 by 1] warps []>>

// CHECK-LABEL: @a_product_skips_its_conversion
// CHECK: %[[T:.*]] = arith.truncf
// CHECK-NOT: simt.convert
// CHECK: simt.tma_store {{.*}}, %[[T]] {simt.bytes = 2048
func.func @a_product_skips_its_conversion(%p: i64 {tile.multiple = 16}, %b: !buffer, %c: !sums)
    attributes {inlay.target = "sm_90a"} {
  %started = simt.mma %b, %b, %c {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
  %sums = simt.mma_wait %started pending 0 : !sums
  %t = arith.truncf %sums : !sums to !product
  %one = arith.constant 1 : i64
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  %0 = simt.convert %t : !product -> !rows
  tile.store %v[%p, %p], %0 : !view, !rows
  return
}

// CHECK-LABEL: @boxes_that_may_overlap_between_iterations
// CHECK: simt.tma_store_wait
// CHECK-NEXT: simt.barrier
// CHECK-NEXT: simt.tma_store
func.func @boxes_that_may_overlap_between_iterations(%p: i64 {tile.multiple = 64}, %b: !buffer, %c: !sums)
    attributes {inlay.target = "sm_90a"} {
  %started = simt.mma %b, %b, %c {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
  %sums = simt.mma_wait %started pending 0 : !sums
  %t = arith.truncf %sums : !sums to !product
  %one = arith.constant 1 : i64
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  %0 = simt.convert %t : !product -> !rows
  scf.for %i = %one to %p step %one : i64 {
    tile.store %v[%i, %p], %0 : !view, !rows
  }
  return
}

// CHECK-LABEL: @sums_of_f32_leave_as_they_are
// CHECK: %[[SUMS:.*]] = simt.mma_wait
// CHECK: simt.tma_store {{.*}}, %[[SUMS]]
func.func @sums_of_f32_leave_as_they_are(%p: i64 {tile.multiple = 16}, %b: !buffer, %c: !sums)
    attributes {inlay.target = "sm_90a"} {
  %started = simt.mma %b, %b, %c {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
  %sums = simt.mma_wait %started pending 0 : !sums
  %one = arith.constant 1 : i64
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !tile.view<2, f32>
  tile.store %v[%p, %p], %sums : !tile.view<2, f32>, !sums
  return
}

// In order: no tensor map, column-major, and read back.
// CHECK-LABEL: @stores_that_stay
// CHECK-NOT: simt.tma_store
func.func @stores_that_stay(%p: i64 {tile.multiple = 64}, %b: !buffer, %c: !sums, %x: f16) -> !rows
    attributes {inlay.target = "sm_90a"} {
  %started = simt.mma %b, %b, %c {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
  %sums = simt.mma_wait %started pending 0 : !sums
  %t = arith.truncf %sums : !sums to !product
  %one = arith.constant 1 : i64
  %plain = tile.view %p, [%p, %p], [%p, %one] {origin = 0} : !view
  %columns = tile.view %p, [%p, %p], [%one, %p] {mappable, origin = 1} : !view
  %read = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 2} : !view
  %0 = simt.convert %t : !product -> !rows
  tile.store %plain[%p, %p], %0 : !view, !rows
  tile.store %columns[%p, %p], %0 : !view, !rows
  tile.store %read[%p, %p], %0 : !view, !rows
  %back = tile.load %read[%p, %p], %x : !view -> !rows
  return %back : !rows
}
