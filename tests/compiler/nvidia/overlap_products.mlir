// RUN: inlay-opt %s --overlap-products --sink-awaits | FileCheck %s

#acc = #simt.layout<registers [32 on 1 by 1] lanes [32 on 0 by 1] warps [8]>
!sums = tensor<32x32xf32, #acc>
!buffer = !simt.buffer<32, 32, f16>

// CHECK-LABEL: @independent
// CHECK: simt.take_turn
// CHECK-NEXT: %[[S:.*]] = simt.mma
// CHECK-NEXT: simt.take
// CHECK-NEXT: %[[O:.*]] = simt.mma
// CHECK-NEXT: simt.pass_turn
// CHECK-NEXT: simt.await %[[S]] pending 1
// CHECK-NEXT: simt.release
// CHECK-NEXT: math.exp2
// CHECK-NEXT: simt.await %[[O]] pending 0
// CHECK-NEXT: simt.release
func.func @independent(%n: i64, %c: !sums) attributes {inlay.warps = 8} {
  %ring = simt.ring 2 of 2048
  simt.split producer {
  ^bb0:
  } consumers {
    scf.for %i = %n to %n step %n iter_args(%acc = %c) -> !sums : i64 {
      %k = simt.take %ring : !buffer
      %0 = simt.mma %k, %k, %c {acc_layout = #acc} : !buffer, !buffer -> !sums
      %s = simt.await %0 pending 0 : !sums
      simt.release %ring
      %v = simt.take %ring : !buffer
      %1 = simt.mma %v, %v, %acc {acc_layout = #acc} : !buffer, !buffer -> !sums
      %o = simt.await %1 pending 0 : !sums
      simt.release %ring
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
  %ring = simt.ring 1 of 2048
  simt.split producer {
  ^bb0:
  } consumers {
    scf.for %i = %n to %n step %n : i64 {
      %k = simt.take %ring : !buffer
      %0 = simt.mma %k, %k, %c {acc_layout = #acc} : !buffer, !buffer -> !sums
      %s = simt.await %0 pending 0 : !sums
      %1 = simt.mma %k, %k, %s {acc_layout = #acc} : !buffer, !buffer -> !sums
      %t = simt.await %1 pending 0 : !sums
      simt.release %ring
      %v = simt.take %ring : !buffer
      %2 = simt.mma %v, %v, %c {acc_layout = #acc} : !buffer, !buffer -> !sums
      %u = simt.await %2 pending 0 : !sums
      simt.release %ring
    }
  }
  return
}
