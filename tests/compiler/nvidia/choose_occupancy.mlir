// RUN: inlay-opt %s --use-wgmma --pipeline-loads --assign-layouts --choose-occupancy | FileCheck %s

!view = !tile.view<2, f16>
!half = tensor<64x64xf16>
!sums = tensor<64x64xf32>

// CHECK: @small_ctas_share_an_sm{{.*}} simt.ctas = {{[2-9]}}
// CHECK: simt.warp_specialize attributes {{.*}}registers = {{[1-9]}}
func.func @small_ctas_share_an_sm(%p: i64 {tile.multiple = 16}) attributes {inlay.target = "sm_90a"} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %none = arith.constant dense<0.0> : !sums
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  scf.for %k = %p to %p step %one iter_args(%acc = %none) -> !sums : i64 {
    %a = tile.load %v[%k, %p], %zero : !view -> !half
    %0 = tile.dot %a, %a, %acc : !half, !half -> !sums
    scf.yield %0 : !sums
  }
  return
}

// CHECK: @a_loop_over_tiles_has_it_alone{{.*}} simt.ctas = 1
func.func @a_loop_over_tiles_has_it_alone(%p: i64 {tile.multiple = 16}) attributes {inlay.target = "sm_90a"} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %none = arith.constant dense<0.0> : !sums
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  scf.for %tile = %p to %p step %one : i64 {
    scf.for %k = %p to %p step %one iter_args(%acc = %none) -> !sums : i64 {
      %a = tile.load %v[%k, %p], %zero : !view -> !half
      %0 = tile.dot %a, %a, %acc : !half, !half -> !sums
      scf.yield %0 : !sums
    }
  }
  return
}

!large = tensor<256x128xf32>

// CHECK: @so_does_an_accumulator_of_half_its_registers{{.*}} simt.ctas = 1
func.func @so_does_an_accumulator_of_half_its_registers(%p: i64 {tile.multiple = 16})
    attributes {inlay.target = "sm_90a", inlay.shared_bytes = 232448} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %none = arith.constant dense<0.0> : !large
  %v = tile.view %p, [%p, %p], [%p, %one] {mappable, origin = 0} : !view
  scf.for %k = %p to %p step %one iter_args(%acc = %none) -> !large : i64 {
    %a = tile.load %v[%k, %p], %zero : !view -> tensor<256x64xf16>
    %b = tile.load %v[%k, %p], %zero : !view -> tensor<64x128xf16>
    %0 = tile.dot %a, %b, %acc : tensor<256x64xf16>, tensor<64x128xf16> -> !large
    scf.yield %0 : !large
  }
  return
}
