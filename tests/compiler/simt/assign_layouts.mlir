// RUN: inlay-opt %s --assign-layouts --split-input-file | FileCheck %s

// CHECK: #layout = #simt.layout<registers [8 on 0 by 1, 3 on 0 by 256] lanes [32 on 0 by 8] warps []>
// CHECK-LABEL: @an_aligned_load_takes_16_bytes_a_lane
// CHECK-NOT: simt.convert
func.func @an_aligned_load_takes_16_bytes_a_lane(%p: i64 {tile.multiple = 16}, %i: i64 {tile.multiple = 8}, %x: f16) {
  %one = arith.constant 1 : i64
  %v = tile.view %p, [%i], [%one] : !tile.view<1, f16>
  %t = tile.load %v[%i], %x : !tile.view<1, f16> -> tensor<768xf16>
  tile.store %v[%i], %t : !tile.view<1, f16>, tensor<768xf16>
  return
}

// -----

// CHECK: #layout = #simt.layout<registers [24 on 0 by 32] lanes [32 on 0 by 1] warps []>
// CHECK-LABEL: @an_unknown_offset_takes_one_element
func.func @an_unknown_offset_takes_one_element(%p: i64 {tile.multiple = 16}, %i: i64, %x: f16) {
  %one = arith.constant 1 : i64
  %v = tile.view %p, [%i], [%one] : !tile.view<1, f16>
  %t = tile.load %v[%i], %x : !tile.view<1, f16> -> tensor<768xf16>
  tile.store %v[%i], %t : !tile.view<1, f16>, tensor<768xf16>
  return
}

// -----

// CHECK-LABEL: @a_transposed_copy_converts_once_outside_the_loop
// CHECK: simt.convert
// CHECK: scf.for
// CHECK-NOT: simt.convert
func.func @a_transposed_copy_converts_once_outside_the_loop(%p: i64, %i: i64, %x: f32) attributes {inlay.warps = 4} {
  %one = arith.constant 1 : i64
  %v = tile.view %p, [%i, %i], [%i, %one] : !tile.view<2, f32>
  %t = tile.load %v[%i, %i], %x : !tile.view<2, f32> -> tensor<32x32xf32>
  %transposed = tile.permute %t, [1, 0] : tensor<32x32xf32> -> tensor<32x32xf32>
  scf.for %j = %one to %i step %one : i64 {
    tile.store %v[%j, %i], %transposed : !tile.view<2, f32>, tensor<32x32xf32>
  }
  return
}

// -----

// CHECK-LABEL: @a_cheap_tile_is_made_again_for_each_layout
// CHECK-NOT: simt.convert
// CHECK: tile.ramp {{.*}} #layout>
// CHECK-NOT: simt.convert
// CHECK: tile.ramp {{.*}} #layout1>
// CHECK-NOT: simt.convert
func.func @a_cheap_tile_is_made_again_for_each_layout(%p: i64, %i: i64) attributes {inlay.warps = 4} {
  %one = arith.constant 1 : i64
  %rows = tile.view %p, [%i, %i], [%i, %one] : !tile.view<2, i64>
  %columns = tile.view %p, [%i, %i], [%one, %i] : !tile.view<2, i64>
  %t = tile.ramp %i, [32, 1] : tensor<32x32xi64>
  tile.store %rows[%i, %i], %t : !tile.view<2, i64>, tensor<32x32xi64>
  tile.store %columns[%i, %i], %t : !tile.view<2, i64>, tensor<32x32xi64>
  return
}

// -----

// CHECK: #[[L:.*]] = #simt.layout<registers [2 on 1 by 512, 16 on 0 by 1] lanes [32 on 1 by 1] warps [16 on 1 by 32]>
// CHECK-LABEL: @wide_column_sums_stay_in_their_threads
// CHECK: tile.reduce {{.*}} : tensor<16x1024xf32, #[[L]]>
func.func @wide_column_sums_stay_in_their_threads(%p: i64, %i: i64, %x: f32) attributes {inlay.warps = 16} {
  %one = arith.constant 1 : i64
  %v = tile.view %p, [%i, %i], [%i, %one] : !tile.view<2, f32>
  %t = tile.load %v[%i, %i], %x : !tile.view<2, f32> -> tensor<16x1024xf32>
  %sums = tile.reduce %t axis 0 : tensor<16x1024xf32> -> tensor<1x1024xf32> {
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %a, %b : f32
    tile.yield %c : f32
  }
  tile.store %v[%i, %i], %sums : !tile.view<2, f32>, tensor<1x1024xf32>
  return
}
