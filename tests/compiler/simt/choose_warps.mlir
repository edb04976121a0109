// RUN: inlay-opt %s --choose-warps --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: @small{{.*}}inlay.warps = 1
func.func @small(%x: f32) {
  %0 = tile.splat %x : tensor<32xf32>
  return
}

// CHECK: @large{{.*}}inlay.warps = 8
func.func @large(%x: f32) {
  %0 = tile.splat %x : tensor<64x128xf32>
  return
}

// CHECK: @limited{{.*}}inlay.warps = 2
func.func @limited(%x: f32) attributes {inlay.max_threads = 96} {
  %0 = tile.splat %x : tensor<64x128xf32>
  return
}

// CHECK: @chosen{{.*}}inlay.warps = 3
func.func @chosen(%x: f32) attributes {inlay.warps = 3} {
  %0 = tile.splat %x : tensor<64x128xf32>
  return
}

// -----

// expected-error @below {{a program has 1 to 32 warps on sm_80, not 33}}
func.func @too_many() attributes {inlay.target = "sm_80", inlay.warps = 33} {
  return
}

// -----

// Four warps, or two, would have slots to spare.
// CHECK: @fitted{{.*}}inlay.warps = 3
func.func @fitted(%address: i64, %n: i64, %fill: f16) {
  %view = tile.view %address, [%n], [%n] : !tile.view<1, f16>
  %0 = tile.load %view[%n], %fill : !tile.view<1, f16> -> tensor<768xf16>
  return
}
