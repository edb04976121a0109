// RUN: inlay-opt %s --use-wgmma | FileCheck %s

!half = tensor<64x64xf16>
!sums = tensor<64x64xf32>

// CHECK: @a_computed_lhs_stays_in_registers{{.*}} inlay.warps = 4
// CHECK-NEXT: %[[RHS:.*]] = simt.local_alloc %arg1
// CHECK-NEXT: %[[STARTED:.*]] = simt.mma %arg0, %[[RHS]], %arg2 {{.*}} lhs_layout = {{.*}}, rhs_transposed, warpgroup}
// CHECK-NEXT: simt.mma_wait %[[STARTED]] pending 0
func.func @a_computed_lhs_stays_in_registers(%a: !half, %b: !half, %c: !sums) -> !sums
    attributes {inlay.target = "sm_90a"} {
  %transposed = tile.permute %b, [1, 0] : !half -> !half
  %0 = tile.dot %a, %transposed, %c : !half, !half -> !sums
  return %0 : !sums
}

// CHECK-LABEL: @a_column_major_load_is_staged_once_as_it_lies
// CHECK: tile.permute
// CHECK-NEXT: %[[BOTH:.*]] = simt.local_alloc
// CHECK-NEXT: simt.mma %[[BOTH]], %[[BOTH]], {{.*}} lhs_transposed, rhs_transposed, warpgroup}
func.func @a_column_major_load_is_staged_once_as_it_lies(%p: i64 {tile.multiple = 16}, %c: !sums) -> !sums
    attributes {inlay.target = "sm_90a"} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%one, %p] {mappable} : !tile.view<2, f16>
  %a = tile.load %v[%p, %p], %zero : !tile.view<2, f16> -> !half
  %0 = tile.dot %a, %a, %c : !half, !half -> !sums
  return %0 : !sums
}

// CHECK-LABEL: @not_for_f32
// CHECK-NEXT: tile.dot
func.func @not_for_f32(%c: !sums) -> !sums attributes {inlay.target = "sm_90a"} {
  %0 = tile.dot %c, %c, %c : !sums, !sums -> !sums
  return %0 : !sums
}

// CHECK-LABEL: @not_for_part_of_a_step
// CHECK-NEXT: tile.dot
func.func @not_for_part_of_a_step(%a: tensor<64x24xf16>, %b: tensor<24x64xf16>, %c: !sums) -> !sums
    attributes {inlay.target = "sm_90a"} {
  %0 = tile.dot %a, %b, %c : tensor<64x24xf16>, tensor<24x64xf16> -> !sums
  return %0 : !sums
}

// CHECK-LABEL: @not_for_part_of_a_warpgroup
// CHECK-NEXT: tile.dot
func.func @not_for_part_of_a_warpgroup(%a: !half, %c: !sums) -> !sums
    attributes {inlay.target = "sm_90a", inlay.warps = 6} {
  %0 = tile.dot %a, %a, %c : !half, !half -> !sums
  return %0 : !sums
}

// CHECK-LABEL: @not_without_room
// CHECK-NEXT: tile.dot
func.func @not_without_room(%a: !half, %c: !sums) -> !sums
    attributes {inlay.target = "sm_90a", inlay.shared_bytes = 8000} {
  %0 = tile.dot %a, %a, %c : !half, !half -> !sums
  return %0 : !sums
}

// CHECK-LABEL: @not_before_hopper
// CHECK-NEXT: tile.dot
func.func @not_before_hopper(%a: !half, %c: !sums) -> !sums attributes {inlay.target = "sm_80"} {
  %0 = tile.dot %a, %a, %c : !half, !half -> !sums
  return %0 : !sums
}
