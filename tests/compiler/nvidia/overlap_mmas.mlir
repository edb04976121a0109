// RUN: inlay-opt %s --overlap-mmas --sink-mma-waits | FileCheck %s

#acc = #simt.layout<registers [32 on 1 by 1] lanes [32 on 0 by 1] warps [8]>
!sums = tensor<32x32xf32, #acc>
!buffer = !simt.buffer<32, 32, f16>

// CHECK-LABEL: @independent
// CHECK: simt.ping_pong_wait
// CHECK-NEXT: %[[S:.*]] = simt.mma
// CHECK-NEXT: simt.consumer_wait
// CHECK-NEXT: %[[O:.*]] = simt.mma
// CHECK-NEXT: simt.ping_pong_arrive
// CHECK-NEXT: simt.mma_wait %[[S]] pending 1
// CHECK-NEXT: simt.consumer_release
// CHECK-NEXT: math.exp2
// CHECK-NEXT: simt.mma_wait %[[O]] pending 0
// CHECK-NEXT: simt.consumer_release
func.func @independent(%n: i64, %c: !sums) attributes {inlay.warps = 8} {
  %ring = simt.ring 2 of 2048 {mbarriers}
  simt.warp_specialize producer {
  ^bb0:
  } consumers {
    scf.for %i = %n to %n step %n iter_args(%acc = %c) -> !sums : i64 {
      %k = simt.consumer_wait %ring : !buffer
      %0 = simt.mma %k, %k, %c {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %s = simt.mma_wait %0 pending 0 : !sums
      simt.consumer_release %ring
      %v = simt.consumer_wait %ring : !buffer
      %1 = simt.mma %v, %v, %acc {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %o = simt.mma_wait %1 pending 0 : !sums
      simt.consumer_release %ring
      %p = math.exp2 %s : !sums
      %next = arith.mulf %o, %p : !sums
      scf.yield %next : !sums
    }
  }
  return
}

// The second product needs the first, and the third a slot that the second holds.
// CHECK-LABEL: @dependent
// CHECK-NOT: pending 1
func.func @dependent(%n: i64, %c: !sums) attributes {inlay.warps = 8} {
  %ring = simt.ring 1 of 2048 {mbarriers}
  simt.warp_specialize producer {
  ^bb0:
  } consumers {
    scf.for %i = %n to %n step %n : i64 {
      %k = simt.consumer_wait %ring : !buffer
      %0 = simt.mma %k, %k, %c {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %s = simt.mma_wait %0 pending 0 : !sums
      %1 = simt.mma %k, %k, %s {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %t = simt.mma_wait %1 pending 0 : !sums
      simt.consumer_release %ring
      %v = simt.consumer_wait %ring : !buffer
      %2 = simt.mma %v, %v, %c {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %u = simt.mma_wait %2 pending 0 : !sums
      simt.consumer_release %ring
    }
  }
  return
}
