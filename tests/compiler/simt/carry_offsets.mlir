// RUN: inlay-opt %s --carry-offsets | FileCheck %s

!indices = tensor<64xi64>

// CHECK-LABEL: @one_step_for_all
// CHECK: %[[ZERO:.*]] = arith.constant 0 : i64
// CHECK: %[[LAST:.*]] = scf.for {{.*}} iter_args(%[[OFFSET:[^ ]*]] = %[[ZERO]]) -> (i64)
// CHECK-NEXT: %[[NEXT:.*]] = arith.addi %[[OFFSET]], %arg0 : i64
// CHECK-NEXT: scf.yield %[[NEXT]]
// CHECK: %[[ALL:.*]] = tile.splat %[[LAST]]
// CHECK-NEXT: %[[MOVED:.*]] = arith.addi %arg1, %[[ALL]]
// CHECK-NEXT: return %[[MOVED]]
func.func @one_step_for_all(%n: i64, %first: !indices) -> !indices {
  %step = tile.splat %n : !indices
  %last = scf.for %i = %n to %n step %n iter_args(%p = %first) -> !indices : i64 {
    %next = arith.addi %p, %step : !indices
    scf.yield %next : !indices
  }
  return %last : !indices
}

// CHECK-LABEL: @not_with_a_step_for_each
// CHECK-NEXT: scf.for {{.*}} -> (tensor<64xi64>)
func.func @not_with_a_step_for_each(%n: i64, %first: !indices, %steps: !indices) -> !indices {
  %last = scf.for %i = %n to %n step %n iter_args(%p = %first) -> !indices : i64 {
    %next = arith.addi %p, %steps : !indices
    scf.yield %next : !indices
  }
  return %last : !indices
}
