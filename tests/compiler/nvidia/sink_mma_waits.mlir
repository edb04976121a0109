// RUN: inlay-opt %s --sink-mma-waits | FileCheck %s

#acc = #simt.layout<registers [32 on 1 by 1] lanes [32 on 0 by 1] warps [8]>
!sums = tensor<32x32xf32, #acc>
!buffer = !simt.buffer<32, 32, f16>

// The first product stays in flight over a barrier and the second. That one reads a `local_alloc`, and so does not.
// CHECK: %[[FIRST:.*]] = simt.mma
// CHECK-NEXT: simt.barrier
// CHECK-NEXT: simt.local_alloc
// CHECK-NEXT: %[[SECOND:.*]] = simt.mma
// CHECK-NEXT: math.exp2
// CHECK-NEXT: simt.mma_wait %[[FIRST]] pending 1
// CHECK-NEXT: simt.consumer_release
// CHECK-NEXT: simt.mma_wait %[[SECOND]] pending 0
// CHECK-NEXT: simt.barrier
func.func @f(%n: i64, %c: !sums, %x: tensor<32x32xf16, #acc>) attributes {inlay.warps = 8} {
  %ring = simt.ring 2 of 2048 {mbarriers}
  simt.warp_specialize producer {
  ^bb0:
  } consumers {
    scf.for %i = %n to %n step %n iter_args(%a = %c, %b = %c, %d = %c) -> (!sums, !sums, !sums) : i64 {
      %k = simt.consumer_wait %ring : !buffer
      %0 = simt.mma %k, %k, %a {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %first = simt.mma_wait %0 pending 0 : !sums
      simt.consumer_release %ring
      simt.barrier
      %s = simt.local_alloc %x : tensor<32x32xf16, #acc> -> !buffer
      %1 = simt.mma %s, %s, %b {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %second = simt.mma_wait %1 pending 0 : !sums
      %other = math.exp2 %d : !sums
      simt.barrier
      scf.yield %first, %second, %other : !sums, !sums, !sums
    }
  }
  return
}
