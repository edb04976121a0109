// Two parameters may be one tensor, so a store waits for the other warps' copies of what was loaded before it.
// RUN: inlay-opt %s --pipeline-loads --assign-layouts --allocate-shared --insert-barriers | FileCheck %s

// CHECK: simt.async_wait pending 1
// CHECK: simt.barrier
// CHECK: tile.store
!row = tensor<1024xf32>
!view = !tile.view<1, f32>
func.func @f(%p: i64 {tile.multiple = 16}, %q: i64 {tile.multiple = 16})
    attributes {inlay.target = "sm_80", inlay.warps = 4, inlay.stages = 3} {
  %start = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %half = arith.constant 512 : i64
  %step = arith.constant 1024 : i64
  %zero = arith.constant 0.0 : f32
  %v = tile.view %p, [%q], [%one] {origin = 0} : !view
  %w = tile.view %q, [%q], [%one] {origin = 1} : !view
  %sum = scf.for %i = %start to %q step %step iter_args(%acc = %zero) -> f32 : i64 {
    %x = tile.load %v[%i], %zero : !view -> !row
    %j = arith.addi %i, %half : i64
    %y = tile.splat %acc : tensor<512xf32>
    tile.store %w[%j], %y : !view, tensor<512xf32>
    %r = tile.reduce %x axis 0 : !row -> tensor<1xf32> {
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      tile.yield %c : f32
    }
    %s = tile.item %r : tensor<1xf32>
    scf.yield %s : f32
  }
  return
}
