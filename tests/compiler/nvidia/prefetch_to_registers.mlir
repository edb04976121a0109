// RUN: inlay-opt %s --assign-layouts --prefetch-to-registers | FileCheck %s

!view = !tile.view<1, i64>

// CHECK-LABEL: @an_address_comes_two_iterations_early
// CHECK-COUNT-3: tile.gather
// CHECK: scf.for {{.*}} iter_args(%[[SUM:[^ ]*]] = {{[^ ]*}}, %[[VALUE:[^ ]*]] = {{.*}} -> (i64, i64, i64)
// CHECK-COUNT-2: tile.gather
// CHECK-NOT: tile.gather
// CHECK: arith.addi %[[SUM]], %[[VALUE]]
func.func @an_address_comes_two_iterations_early(%p: i64, %m: i1) -> i64
    attributes {inlay.target = "sm_80", inlay.warps = 4} {
  %one = arith.constant 1 : i64
  %v = tile.view %p, [%p], [%one] {origin = 0} : !view
  %total = scf.for %i = %one to %p step %one iter_args(%sum = %one) -> i64 : i64 {
    %index = tile.gather %v[%i], %one if %m : !view[i64] -> i64
    %value = tile.gather %v[%index], %one if %m : !view[i64] -> i64
    %next = arith.addi %sum, %value : i64
    scf.yield %next : i64
  }
  return %total : i64
}

!long = tensor<65536xi64>

// CHECK-LABEL: @not_beyond_the_registers
// CHECK-NOT: tile.load
// CHECK: scf.for
// CHECK-NEXT: tile.load
func.func @not_beyond_the_registers(%p: i64, %w: i64) attributes {inlay.target = "sm_80", inlay.warps = 4} {
  %one = arith.constant 1 : i64
  %from = tile.view %p, [%p], [%one] {origin = 0} : !view
  %to = tile.view %w, [%p], [%one] {origin = 1} : !view
  scf.for %i = %one to %p step %one : i64 {
    %x = tile.load %from[%i], %one : !view -> !long
    tile.store %to[%i], %x : !view, !long
  }
  return
}

// CHECK-LABEL: @not_with_one_stage
// CHECK-NOT: tile.gather
// CHECK: scf.for
// CHECK-NEXT: tile.gather
func.func @not_with_one_stage(%p: i64, %m: i1) -> i64
    attributes {inlay.target = "sm_80", inlay.warps = 4, inlay.stages = 1} {
  %one = arith.constant 1 : i64
  %v = tile.view %p, [%p], [%one] {origin = 0} : !view
  %total = scf.for %i = %one to %p step %one iter_args(%sum = %one) -> i64 : i64 {
    %value = tile.gather %v[%i], %one if %m : !view[i64] -> i64
    %next = arith.addi %sum, %value : i64
    scf.yield %next : i64
  }
  return %total : i64
}
