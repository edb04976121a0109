// The loads of kernels with wgmma, which a producer runs ahead.
// RUN: inlay-opt %s --use-wgmma --pipeline-loads | FileCheck %s

!view = !tile.view<2, f16>
!half = tensor<64x32xf16>
!box = tensor<32x32xf16>
!indices = tensor<32x32xi64>
!sums = tensor<64x32xf32>

// CHECK-LABEL: @the_producer_carries_only_the_offset
// CHECK-NEXT: %[[RING:.*]] = simt.ring 1 of 2048 {mbarriers}
// CHECK-NEXT: simt.warp_specialize producer
// CHECK: scf.for {{.*}} -> (i64)
// CHECK-NEXT: %[[SLOT:.*]] = simt.acquire %[[RING]]
// CHECK-NEXT: %[[TOKEN:.*]] = simt.async_copy {{.*}} to %[[SLOT]] inner 1 {tma}
// CHECK-NEXT: simt.commit %[[TOKEN]]
// CHECK: } consumers {
// CHECK: scf.for
// CHECK-NEXT: simt.consumer_wait %[[RING]]
// CHECK-NEXT: simt.mma
// CHECK-NEXT: simt.mma_wait
// CHECK-NEXT: simt.consumer_release %[[RING]]
func.func @the_producer_carries_only_the_offset(%p: i64 {tile.multiple = 16}, %a: !half, %c: !sums)
    attributes {inlay.target = "sm_90a"} {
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
// CHECK: simt.acquire %[[FIRST]]
// CHECK: simt.acquire %[[FIRST]]
// CHECK: simt.acquire %[[SECOND]]
func.func @buffers_share_a_ring_unless_held_together(%p: i64 {tile.multiple = 16}, %a: !half, %c: !sums)
    attributes {inlay.target = "sm_90a"} {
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

// CHECK-LABEL: @a_box_at_8_bytes_takes_cp_async
// CHECK: simt.warp_specialize attributes {producer_threads =
// CHECK: simt.async_copy {{.*}} inner 1 :
// CHECK: } consumers {
// CHECK: %[[SLOT:.*]] = simt.consumer_wait
// CHECK-NEXT: simt.mma %arg1, %[[SLOT]]
func.func @a_box_at_8_bytes_takes_cp_async(%p: i64 {tile.multiple = 32}, %a: !half, %c: !sums)
    attributes {inlay.target = "sm_90a"} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  %four = arith.constant 4 : i64
  scf.for %i = %p to %p step %one iter_args(%acc = %c) -> !sums : i64 {
    %b = tile.load %v[%i, %four], %zero : !view -> !box
    %sum = tile.dot %a, %b, %acc : !half, !box -> !sums
    scf.yield %sum : !sums
  }
  return
}

// CHECK-LABEL: @so_does_another_fill
// CHECK: simt.async_copy {{.*}} inner 1 :
// CHECK: } consumers {
func.func @so_does_another_fill(%p: i64 {tile.multiple = 32}, %a: !half, %c: !sums, %fill: f16)
    attributes {inlay.target = "sm_90a"} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  scf.for %i = %p to %p step %one iter_args(%acc = %c) -> !sums : i64 {
    %b = tile.load %v[%i, %p], %fill : !view -> !box
    %sum = tile.dot %a, %b, %acc : !half, !box -> !sums
    scf.yield %sum : !sums
  }
  return
}

// CHECK-LABEL: @so_does_a_gather
// CHECK: simt.warp_specialize attributes {producer_threads =
// CHECK: simt.async_gather
// CHECK: } consumers {
// CHECK-NOT: tile.gather
// CHECK: %[[SLOT:.*]] = simt.consumer_wait
// CHECK-NEXT: simt.mma %arg1, %[[SLOT]]
func.func @so_does_a_gather(%p: i64 {tile.multiple = 32}, %a: !half, %c: !sums)
    attributes {inlay.target = "sm_90a"} {
  %one = arith.constant 1 : i64
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  %zeros = arith.constant dense<0.0> : !box
  %all = arith.constant dense<true> : tensor<32x32xi1>
  %columns = tile.ramp %p, [0, 1] : !indices
  scf.for %i = %p to %p step %one iter_args(%acc = %c) -> !sums : i64 {
    %rows = tile.ramp %i, [3, 0] : !indices
    %b = tile.gather %v[%rows, %columns], %zeros if %all : !view[!indices, !indices] -> !box
    %sum = tile.dot %a, %b, %acc : !half, !box -> !sums
    scf.yield %sum : !sums
  }
  return
}

// CHECK-LABEL: @a_computed_operand_is_read_from_its_slot
// CHECK: simt.async_copy {{.*}} {tma}
// CHECK: } consumers {
// CHECK: %[[SLOT:.*]] = simt.consumer_wait
// CHECK-NEXT: %[[X:.*]] = simt.local_load %[[SLOT]]
// CHECK-NEXT: %[[B:.*]] = arith.mulf %[[X]]
// CHECK-NEXT: simt.consumer_release
// CHECK-NEXT: simt.local_alloc %[[B]]
func.func @a_computed_operand_is_read_from_its_slot(%p: i64 {tile.multiple = 32}, %a: !half, %c: !sums)
    attributes {inlay.target = "sm_90a"} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  scf.for %i = %p to %p step %one iter_args(%acc = %c) -> !sums : i64 {
    %x = tile.load %v[%i, %p], %zero : !view -> !box
    %b = arith.mulf %x, %x : !box
    %sum = tile.dot %a, %b, %acc : !half, !box -> !sums
    scf.yield %sum : !sums
  }
  return
}

// CHECK-LABEL: @the_producer_reads_a_table
// CHECK: simt.warp_specialize
// CHECK: %[[ROW:.*]] = tile.gather
// CHECK: simt.async_copy {{.*}}[%[[ROW]], {{.*}} {tma}
// CHECK: } consumers {
// CHECK-NOT: tile.gather
func.func @the_producer_reads_a_table(%p: i64 {tile.multiple = 32}, %a: !half, %c: !sums, %m: i1)
    attributes {inlay.target = "sm_90a"} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  %table = tile.view %p, [%p], [%one] {origin = 1} : !tile.view<1, i64>
  scf.for %i = %p to %p step %one iter_args(%acc = %c) -> !sums : i64 {
    %row = tile.gather %table[%i], %one if %m : !tile.view<1, i64>[i64] -> i64
    %b = tile.load %v[%row, %p], %zero : !view -> !box
    %sum = tile.dot %a, %b, %acc : !half, !box -> !sums
    scf.yield %sum : !sums
  }
  return
}

// CHECK-LABEL: @too_many_warps_copy_for_themselves
// CHECK-NOT: simt.warp_specialize
// CHECK: simt.async_wait
// CHECK: simt.async_copy {{.*}} inner 1 :
// CHECK: simt.mma {{.*}} warpgroup}
func.func @too_many_warps_copy_for_themselves(%p: i64 {tile.multiple = 32}, %a: !half, %c: !sums)
    attributes {inlay.target = "sm_90a", inlay.warps = 20} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  scf.for %i = %p to %p step %one iter_args(%acc = %c) -> !sums : i64 {
    %b = tile.load %v[%i, %p], %zero : !view -> !box
    %sum = tile.dot %a, %b, %acc : !half, !box -> !sums
    scf.yield %sum : !sums
  }
  return
}

// In order: a fill that is not zero, an unaligned column, a slice that begins within 16 bytes, an offset from a
// product, and a view that is written. Outside a loop, only TMA is worth a producer.
// CHECK-LABEL: @loads_that_stay
// CHECK-NOT: simt.warp_specialize
// CHECK-COUNT-5: simt.local_alloc
func.func @loads_that_stay(%p: i64 {tile.multiple = 16}, %a: !half, %c: !sums, %fill: f16,
                           %line: tensor<1x8xf32>, %column: tensor<8x1xf32>, %start: tensor<1x1xf32>)
    attributes {inlay.target = "sm_90a"} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  %written = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 1} : !view
  %slice = tile.narrow %v axis 1 from %one to %p : !view
  %b0 = tile.load %v[%p, %p], %fill : !view -> !box
  %0 = tile.dot %a, %b0, %c : !half, !box -> !sums
  %b1 = tile.load %v[%p, %one], %zero : !view -> !box
  %1 = tile.dot %a, %b1, %0 : !half, !box -> !sums
  %b2 = tile.load %slice[%p, %p], %zero : !view -> !box
  %2 = tile.dot %a, %b2, %1 : !half, !box -> !sums
  %corner = tile.dot %line, %column, %start : tensor<1x8xf32>, tensor<8x1xf32> -> tensor<1x1xf32>
  %number = tile.item %corner : tensor<1x1xf32>
  %row = arith.fptosi %number : f32 to i64
  %b3 = tile.load %v[%row, %p], %zero : !view -> !box
  %3 = tile.dot %a, %b3, %2 : !half, !box -> !sums
  tile.store %written[%p, %p], %a : !view, !half
  %b4 = tile.load %written[%p, %p], %zero : !view -> !box
  %4 = tile.dot %a, %b4, %3 : !half, !box -> !sums
  return
}
