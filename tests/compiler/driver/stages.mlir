// Every dumped stage parses and prints as it was, and a pass run by hand gives the next stage.
// RUN: rm -rf %t
// RUN: inlay dump --target sm_90a --out %t/hopper attention --causal
// RUN: inlay dump --target pvc --out %t/pvc attention --size 32
// RUN: inlay dump --target sm_80 --out %t/plain %s
// RUN: cat %t/*/*/*.mlir | FileCheck %s
// RUN: sh -ec 'for stage in %t/*/*/*.mlir; do inlay-opt $stage > %t/once; inlay-opt %t/once | cmp - %t/once; done'

// RUN: inlay-opt %t/hopper/*/*-choose-occupancy.mlir --allocate-shared > %t/by_hand
// RUN: inlay-opt %t/hopper/*/*-allocate-shared.mlir | diff - %t/by_hand

// CHECK-DAG: simt.warp_specialize
// CHECK-DAG: simt.tma_store
// CHECK-DAG: tile.atomic
func.func @count(%p: i64, %m: i1) {
  %v = tile.view %p, [%p], [%p] : !tile.view<1, i64>
  %old = tile.atomic add acq_rel %v[%p], %p, %p if %m : !tile.view<1, i64>[i64] -> i64
  tile.scatter %v[%old], %old if %m : !tile.view<1, i64>[i64], i64
  return
}
