// The loads of a loop without products. Each warp reads only what it has copied itself, and so meets no barrier.
// RUN: inlay-opt %s --pipeline-loads --assign-layouts --allocate-shared --insert-barriers | FileCheck %s

!row = tensor<1024xf16>
!view = !tile.view<1, f16>

// CHECK-LABEL: @two_loads_of_a_box_share_a_copy
// CHECK: %[[STEADY:.*]] = simt.local_alloc
// CHECK: %[[RING:.*]] = simt.ring 3 of 2048
// CHECK-NOT: simt.ring
// CHECK: scf.for
// CHECK: simt.async_copy
// CHECK: scf.for
// CHECK-NEXT: simt.async_wait pending 1
// CHECK-NOT: simt.barrier
// CHECK: simt.async_copy
// CHECK-NOT: {{simt.async_copy|simt.barrier}}
// CHECK: %[[SLOT:.*]] = simt.consumer_wait %[[RING]]
// CHECK-NOT: simt.barrier
// CHECK: tile.store
// CHECK-NOT: simt.barrier
// CHECK-DAG: simt.local_load %[[STEADY]]
// CHECK-DAG: simt.local_load %[[SLOT]]
// CHECK-NOT: simt.barrier
// CHECK: scf.yield
func.func @two_loads_of_a_box_share_a_copy(%p: i64 {tile.multiple = 16}, %q: i64 {tile.multiple = 16})
    attributes {inlay.target = "sm_80", inlay.warps = 4, inlay.stages = 3} {
  %start = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %step = arith.constant 1024 : i64
  %zero = arith.constant 0.0 : f16
  %none = arith.constant dense<0.0> : !row
  %v = tile.view %p, [%q], [%one] {origin = 0} : !view
  %w = tile.view %q, [%q], [%one] {origin = 1} : !view
  %sum = scf.for %i = %start to %q step %step iter_args(%acc = %none) -> !row : i64 {
    %first = tile.load %v[%i], %zero : !view -> !row
    %steady = tile.load %v[%start], %zero : !view -> !row
    tile.store %w[%i], %acc : !view, !row
    %again = tile.load %v[%i], %zero : !view -> !row
    %0 = math.fma %first, %steady, %again : !row
    %1 = arith.addf %acc, %0 : !row
    scf.yield %1 : !row
  }
  tile.store %w[%start], %sum : !view, !row
  return
}
