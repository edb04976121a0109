// RUN: inlay-opt %s --simplify | FileCheck %s

// CHECK-LABEL: @shapes_of_a_splat
// CHECK-NEXT: %[[SPLAT:.*]] = tile.splat %arg0 : tensor<8x3xf32>
// CHECK-NEXT: return %[[SPLAT]]
func.func @shapes_of_a_splat(%x: f32) -> tensor<8x3xf32> {
  %0 = tile.splat %x : tensor<8xf32>
  %1 = tile.reshape %0 : tensor<8xf32> -> tensor<1x8xf32>
  %2 = tile.broadcast %1 : tensor<1x8xf32> -> tensor<3x8xf32>
  %3 = tile.permute %2, [1, 0] : tensor<3x8xf32> -> tensor<8x3xf32>
  return %3 : tensor<8x3xf32>
}

// CHECK-LABEL: @permutations_compose
// CHECK-NEXT: tile.permute %arg0, [2, 1, 0]
// CHECK-NEXT: return
func.func @permutations_compose(%t: tensor<2x2x2xf32>) -> tensor<2x2x2xf32> {
  %0 = tile.permute %t, [1, 2, 0] : tensor<2x2x2xf32> -> tensor<2x2x2xf32>
  %1 = tile.permute %0, [1, 0, 2] : tensor<2x2x2xf32> -> tensor<2x2x2xf32>
  return %1 : tensor<2x2x2xf32>
}

// CHECK-LABEL: @a_flip_is_no_identity
// CHECK-NEXT: tile.slice %arg0 axis 0 from 7 step -1
// CHECK-NEXT: return
func.func @a_flip_is_no_identity(%t: tensor<8xf32>) -> tensor<8xf32> {
  %0 = tile.slice %t axis 0 from 0 step 1 : tensor<8xf32> -> tensor<8xf32>
  %1 = tile.slice %0 axis 0 from 7 step -1 : tensor<8xf32> -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// CHECK-LABEL: @transposition_goes_last
// CHECK-NEXT: arith.truncf %arg0
// CHECK-NEXT: tile.permute
func.func @transposition_goes_last(%t: tensor<4x8xf32>) -> tensor<8x4xf16> {
  %0 = tile.permute %t, [1, 0] : tensor<4x8xf32> -> tensor<8x4xf32>
  %1 = arith.truncf %0 : tensor<8x4xf32> to tensor<8x4xf16>
  return %1 : tensor<8x4xf16>
}

!m = tensor<4x4xf32>

// CHECK-LABEL: @a_sum_joins_its_product
// CHECK-NEXT: %[[SUM:.*]] = tile.dot %arg0, %arg0, %arg1
// CHECK-NEXT: return %[[SUM]]
func.func @a_sum_joins_its_product(%a: !m, %acc: !m) -> !m {
  %zero = arith.constant dense<0.0> : !m
  %0 = tile.dot %a, %a, %zero : !m, !m -> !m
  %1 = arith.addf %acc, %0 : !m
  return %1 : !m
}

// CHECK-LABEL: @but_not_one_that_is_used_again
// CHECK: arith.addf
func.func @but_not_one_that_is_used_again(%a: !m, %acc: !m) -> (!m, !m) {
  %zero = arith.constant dense<0.0> : !m
  %0 = tile.dot %a, %a, %zero : !m, !m -> !m
  %1 = arith.addf %acc, %0 : !m
  return %0, %1 : !m, !m
}

// CHECK-LABEL: @scalars_leave_loops_and_tiles_and_reads_stay
// CHECK: arith.muli
// CHECK: tile.view
// CHECK: scf.for
// CHECK-NEXT: tile.gather
// CHECK-NEXT: tile.ramp
func.func @scalars_leave_loops_and_tiles_and_reads_stay(%p: i64, %n: i64, %m: i1) {
  scf.for %i = %p to %n step %n : i64 {
    %square = arith.muli %n, %n : i64
    %v = tile.view %p, [%square], [%n] : !tile.view<1, i64>
    %at = tile.gather %v[%n], %n if %m : !tile.view<1, i64>[i64] -> i64
    %t = tile.ramp %n, [1] : tensor<8xi64>
    tile.store %v[%at], %t : !tile.view<1, i64>, tensor<8xi64>
  }
  return
}

// CHECK-LABEL: @halves_of_one_product
// CHECK-NOT: arith.muli
// CHECK: %[[LOW:.*]], %[[HIGH:.*]] = arith.mului_extended
// CHECK-NEXT: return %[[LOW]], %[[HIGH]]
func.func @halves_of_one_product(%a: i32, %b: i32) -> (i32, i32) {
  %product = arith.muli %a, %b : i32
  %low, %high = arith.mului_extended %a, %b : i32
  return %product, %high : i32, i32
}
