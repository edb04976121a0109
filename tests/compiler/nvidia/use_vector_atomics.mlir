// RUN: sed 's/TARGET/sm_90a/' %s | inlay-opt --use-vector-atomics | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: sed 's/TARGET/sm_80/' %s | inlay-opt --use-vector-atomics | FileCheck %s --check-prefixes=CHECK,AMPERE

!indices = tensor<64xi64>
!mask = tensor<64xi1>
!half = tensor<64xf16>
!wide = tensor<64xf32>

// CHECK-LABEL: @relaxed_sums
// HOPPER-COUNT-2: tile.atomic {{.*}}atomic_bytes = 16
// AMPERE-NEXT: tile.atomic {{.*}}atomic_bytes = 4 {{.*}}f16
// AMPERE-NOT: atomic_bytes
func.func @relaxed_sums(%h: !tile.view<1, f16>, %w: !tile.view<1, f32>, %i: !indices, %x: !half, %y: !wide, %m: !mask)
    attributes {inlay.target = "TARGET"} {
  %0 = tile.atomic add relaxed %h[%i], %x, %x if %m : !tile.view<1, f16>[!indices] -> !half
  %1 = tile.atomic add relaxed %w[%i], %y, %y if %m : !tile.view<1, f32>[!indices] -> !wide
  return
}

// CHECK-LABEL: @not_with_an_order_or_a_result
// CHECK-NOT: atomic_bytes
func.func @not_with_an_order_or_a_result(%h: !tile.view<1, f16>, %i: !indices, %x: !half, %m: !mask) -> !half
    attributes {inlay.target = "TARGET"} {
  %0 = tile.atomic add release %h[%i], %x, %x if %m : !tile.view<1, f16>[!indices] -> !half
  %1 = tile.atomic add relaxed %h[%i], %x, %x if %m : !tile.view<1, f16>[!indices] -> !half
  return %1 : !half
}
