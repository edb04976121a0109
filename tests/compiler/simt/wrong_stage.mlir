// RUN: split-file %s %t
// RUN: not inlay-opt %t/early.mlir --defer-sums 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not inlay-opt %t/early.mlir --use-tma-stores 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not inlay-opt %t/early.mlir --allocate-shared 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not inlay-opt %t/early.mlir --insert-barriers 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not inlay-opt %t/late.mlir --assign-layouts 2>&1 | FileCheck %s --check-prefix=LATE
// RUN: not inlay-opt %t/late.mlir --use-wgmma 2>&1 | FileCheck %s --check-prefix=LATE
// RUN: not inlay dump --target sm_80 %t/late.mlir 2>&1 | FileCheck %s --check-prefix=LATE

// EARLY: this tile has no layout yet: run assign-layouts first
// LATE: this tile has a layout already: start from a stage before assign-layouts

//--- early.mlir
func.func @early(%x: f32) {
  %0 = tile.splat %x : tensor<32xf32>
  return
}

//--- late.mlir
func.func @late(%x: f32) {
  %0 = tile.splat %x : tensor<32xf32, #simt.layout<registers [] lanes [32 on 0 by 1] warps []>>
  return
}
