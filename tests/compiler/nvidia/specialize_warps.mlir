// RUN: inlay-opt %s --use-wgmma --specialize-warps | FileCheck %s

!view = !tile.view<2, f16>
!half = tensor<64x32xf16>
!box = tensor<32x32xf16>
!sums = tensor<64x32xf32>

// CHECK-LABEL: @the_producer_carries_only_the_offset
// CHECK-NEXT: %[[RING:.*]] = simt.ring 1 of 2048
// CHECK-NEXT: simt.warp_specialize producer
// CHECK: scf.for {{.*}} -> (i64)
// CHECK-NEXT: simt.tma_load %[[RING]]
// CHECK: } consumers {
// CHECK: scf.for
// CHECK-NEXT: simt.consumer_wait %[[RING]]
// CHECK-NEXT: simt.mma
// CHECK-NEXT: simt.mma_wait
// CHECK-NEXT: simt.consumer_release %[[RING]]
func.func @the_producer_carries_only_the_offset(%p: i64 {tile.multiple = 16}, %a: !half, %c: !sums) {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  scf.for %i = %p to %p step %one iter_args(%k = %p, %acc = %c) -> (i64, !sums) : i64 {
    %b = tile.load %v[%i, %k], %zero : !view -> !box
    %sum = tile.dot %a, %b, %acc : !half, !box -> !sums
    %next = arith.addi %k, %p : i64
    scf.yield %next, %sum : i64, !sums
  }
  return
}

// CHECK-LABEL: @buffers_share_a_ring_unless_held_together
// CHECK-NEXT: %[[FIRST:.*]] = simt.ring
// CHECK-NEXT: %[[SECOND:.*]] = simt.ring
// CHECK-NEXT: simt.warp_specialize
// CHECK: simt.tma_load %[[FIRST]]
// CHECK-NEXT: simt.tma_load %[[FIRST]]
// CHECK-NEXT: simt.tma_load %[[SECOND]]
func.func @buffers_share_a_ring_unless_held_together(%p: i64 {tile.multiple = 16}, %a: !half, %c: !sums) {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  %x = tile.load %v[%p, %p], %zero : !view -> !box
  %0 = tile.dot %a, %x, %c : !half, !box -> !sums
  %y = tile.load %v[%p, %p], %zero : !view -> !box
  %z = tile.load %v[%p, %p], %zero : !view -> !box
  %1 = tile.dot %a, %y, %0 : !half, !box -> !sums
  %2 = tile.dot %a, %z, %1 : !half, !box -> !sums
  return
}

// In order: a fill that is not zero, an unaligned column, a slice of the columns, an offset from a tile, and a view
// that is written.
// CHECK-LABEL: @loads_that_stay
// CHECK-NOT: simt.warp_specialize
// CHECK-COUNT-5: simt.local_alloc
func.func @loads_that_stay(%p: i64 {tile.multiple = 16}, %a: !half, %c: !sums, %t: tensor<1xi64>, %fill: f16) {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  %written = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 1} : !view
  %slice = tile.narrow %v axis 1 from %one to %p : !view
  %row = tile.item %t : tensor<1xi64>
  %b0 = tile.load %v[%p, %p], %fill : !view -> !box
  %0 = tile.dot %a, %b0, %c : !half, !box -> !sums
  %b1 = tile.load %v[%p, %one], %zero : !view -> !box
  %1 = tile.dot %a, %b1, %0 : !half, !box -> !sums
  %b2 = tile.load %slice[%p, %p], %zero : !view -> !box
  %2 = tile.dot %a, %b2, %1 : !half, !box -> !sums
  %b3 = tile.load %v[%row, %p], %zero : !view -> !box
  %3 = tile.dot %a, %b3, %2 : !half, !box -> !sums
  tile.store %written[%p, %p], %a : !view, !half
  %b4 = tile.load %written[%p, %p], %zero : !view -> !box
  %4 = tile.dot %a, %b4, %3 : !half, !box -> !sums
  return
}
