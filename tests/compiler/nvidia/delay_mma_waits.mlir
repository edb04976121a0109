// RUN: inlay-opt %s --delay-mma-waits | FileCheck %s

#acc = #simt.layout<registers [32 on 1 by 1] lanes [32 on 0 by 1] warps []>
!sums = tensor<32x32xf32, #acc>
!buffer = !simt.buffer<32, 32, f16>

// CHECK-LABEL: @a_slot_is_released_an_iteration_later
// CHECK: %[[SUMS:.*]] = scf.for %[[I:[^ ]*]] = %arg0 to %arg1
// CHECK: simt.mma_wait {{.*}} pending 1
// CHECK-NEXT: %[[LATER:.*]] = arith.cmpi slt, %arg0, %[[I]]
// CHECK-NEXT: scf.if %[[LATER]]
// CHECK-NEXT: simt.consumer_release
// CHECK-NOT: simt.consumer_release
// CHECK: simt.mma_wait %[[SUMS]] pending 0
// CHECK-NEXT: %[[RAN:.*]] = arith.cmpi slt, %arg0, %arg1
// CHECK-NEXT: scf.if %[[RAN]]
// CHECK-NEXT: simt.consumer_release
func.func @a_slot_is_released_an_iteration_later(%begin: i64, %end: i64, %c: !sums) {
  %ring = simt.ring 2 of 2048 {mbarriers}
  simt.warp_specialize producer {
  ^bb0:
  } consumers {
    scf.for %i = %begin to %end step %end iter_args(%acc = %c) -> !sums : i64 {
      %b = simt.consumer_wait %ring : !buffer
      %0 = simt.mma %b, %b, %acc {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %1 = simt.mma_wait %0 pending 0 : !sums
      simt.consumer_release %ring
      scf.yield %1 : !sums
    }
  }
  return
}

// CHECK-LABEL: @one_slot_would_deadlock
// CHECK-NOT: pending 1
func.func @one_slot_would_deadlock(%n: i64, %c: !sums) {
  %ring = simt.ring 1 of 2048 {mbarriers}
  simt.warp_specialize producer {
  ^bb0:
  } consumers {
    scf.for %i = %n to %n step %n iter_args(%acc = %c) -> !sums : i64 {
      %b = simt.consumer_wait %ring : !buffer
      %0 = simt.mma %b, %b, %acc {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %1 = simt.mma_wait %0 pending 0 : !sums
      simt.consumer_release %ring
      scf.yield %1 : !sums
    }
  }
  return
}

// The first loop would overwrite its operand under the product. The second must not let what follows do that.
// CHECK-LABEL: @staged_buffers
// CHECK: simt.mma_wait {{.*}} pending 0
// CHECK: simt.mma_wait {{.*}} pending 1
// CHECK: simt.mma_wait {{.*}} pending 0
// CHECK: simt.barrier
func.func @staged_buffers(%n: i64, %t: tensor<32x32xf16>, %c: !sums) {
  scf.for %i = %n to %n step %n iter_args(%acc = %c) -> !sums : i64 {
    %inside = simt.local_alloc %t : tensor<32x32xf16> -> !buffer
    %0 = simt.mma %inside, %inside, %acc {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
    %1 = simt.mma_wait %0 pending 0 : !sums
    scf.yield %1 : !sums
  }
  %outside = simt.local_alloc %t : tensor<32x32xf16> -> !buffer
  scf.for %i = %n to %n step %n iter_args(%acc = %c) -> !sums : i64 {
    %0 = simt.mma %outside, %outside, %acc {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
    %1 = simt.mma_wait %0 pending 0 : !sums
    scf.yield %1 : !sums
  }
  return
}

// CHECK-LABEL: @the_first_wait_serves_the_last_product
// CHECK: scf.for {{.*}} iter_args(%[[ACC:[^ ]*]] =
// CHECK: simt.mma
// CHECK-NEXT: simt.mma_wait {{.*}} pending 0
// CHECK-NEXT: %[[DONE:.*]] = simt.mma_wait %[[ACC]] pending 0
// CHECK-NEXT: arith.cmpi
// CHECK-NEXT: scf.if
// CHECK-NEXT: simt.consumer_release
// CHECK: arith.mulf %[[DONE]]
// CHECK: %[[LAST:.*]] = simt.mma
// CHECK-NEXT: scf.yield %[[LAST]]
func.func @the_first_wait_serves_the_last_product(%n: i64, %c: !sums) {
  %ring = simt.ring 2 of 2048 {mbarriers}
  simt.warp_specialize producer {
  ^bb0:
  } consumers {
    scf.for %i = %n to %n step %n iter_args(%acc = %c) -> !sums : i64 {
      %k = simt.consumer_wait %ring : !buffer
      %0 = simt.mma %k, %k, %c {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %s = simt.mma_wait %0 pending 0 : !sums
      simt.consumer_release %ring
      %scaled = arith.mulf %acc, %s : !sums
      %v = simt.consumer_wait %ring : !buffer
      %1 = simt.mma %v, %v, %scaled {acc_layout = #acc, warpgroup} : !buffer, !buffer -> !sums
      %2 = simt.mma_wait %1 pending 0 : !sums
      simt.consumer_release %ring
      scf.yield %2 : !sums
    }
  }
  return
}
