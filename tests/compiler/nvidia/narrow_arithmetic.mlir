// RUN: inlay-opt %s --narrow-arithmetic | FileCheck %s

!half = tensor<64xf16>
!wide = tensor<64xf32>

// CHECK-LABEL: @a_scale_times_small_integers
// CHECK-NEXT: %[[LEVELS:.*]] = arith.sitofp %arg1 : tensor<64xi8> to tensor<64xf16>
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.mulf %arg0, %[[LEVELS]] : tensor<64xf16>
// CHECK-NEXT: return %[[PRODUCT]]
func.func @a_scale_times_small_integers(%a: !half, %levels: tensor<64xi8>) -> !half
    attributes {inlay.target = "sm_80"} {
  %0 = arith.extf %a : !half to !wide
  %1 = arith.sitofp %levels : tensor<64xi8> to !wide
  %2 = arith.mulf %0, %1 : !wide
  %3 = arith.truncf %2 : !wide to !half
  return %3 : !half
}

// In order: integers that f16 does not hold, a constant that it does not hold, and two roundings.
// CHECK-LABEL: @what_would_change_the_bits
// CHECK-COUNT-3: arith.truncf
func.func @what_would_change_the_bits(%a: !half, %levels: tensor<64xi16>) -> (!half, !half, !half)
    attributes {inlay.target = "sm_80"} {
  %tenth = arith.constant dense<0.1> : !wide
  %x = arith.extf %a : !half to !wide
  %large = arith.sitofp %levels : tensor<64xi16> to !wide
  %0 = arith.mulf %x, %large : !wide
  %1 = arith.mulf %x, %tenth : !wide
  %square = arith.mulf %x, %x : !wide
  %2 = arith.addf %square, %x : !wide
  %3 = arith.truncf %0 : !wide to !half
  %4 = arith.truncf %1 : !wide to !half
  %5 = arith.truncf %2 : !wide to !half
  return %3, %4, %5 : !half, !half, !half
}
