// RUN: sed 's/TARGET/sm_80/' %s | inlay-opt --use-mma-sync --prefetch | FileCheck %s --check-prefix=AMPERE
// RUN: sed 's/TARGET/sm_75/' %s | inlay-opt --use-mma-sync --prefetch | FileCheck %s --check-prefix=TURING

!half = tensor<64x64xf16>
!sums = tensor<64x64xf32>
!view = !tile.view<2, f16>

// AMPERE-LABEL: @a_loop_fetches_ahead
// AMPERE: %[[SLOTS:.*]] = simt.alloc_slots 3
// AMPERE: scf.for
// AMPERE: simt.async_copy
// AMPERE: simt.async_wait pending 1
// AMPERE: scf.for
// AMPERE: simt.barrier
// AMPERE: scf.if
// AMPERE: simt.async_copy
// AMPERE: %[[FULL:.*]] = simt.slot %[[SLOTS]]
// AMPERE-NEXT: simt.mma %arg2, %[[FULL]]
// AMPERE: simt.async_wait pending 1
// AMPERE-NEXT: scf.yield

// TURING-LABEL: @a_loop_fetches_ahead
// TURING: %[[FIRST:.*]] = scf.if
// TURING: tile.load
// TURING: scf.for {{.*}}, %[[WAITING:.*]] = %[[FIRST]])
// TURING-NEXT: simt.local_alloc %[[WAITING]]
// TURING: scf.if
// TURING: tile.load
// TURING: simt.mma
func.func @a_loop_fetches_ahead(%p: i64 {tile.multiple = 16}, %c: !sums, %a: !half) -> !sums
    attributes {inlay.target = "TARGET", inlay.stages = 3} {
  %one = arith.constant 1 : i64
  %step = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] : !view
  %sums = scf.for %k = %one to %p step %step iter_args(%acc = %c) -> !sums : i64 {
    %b = tile.load %v[%k, %p], %zero : !view -> !half
    %0 = tile.dot %a, %b, %acc : !half, !half -> !sums
    scf.yield %0 : !sums
  }
  return %sums : !sums
}

// AMPERE-LABEL: @not_from_what_the_loop_writes
// AMPERE-NOT: simt.alloc_slots
// AMPERE: scf.for
// AMPERE-NEXT: tile.load
func.func @not_from_what_the_loop_writes(%p: i64 {tile.multiple = 16}, %c: !sums, %a: !half) -> !sums
    attributes {inlay.target = "TARGET"} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %v = tile.view %p, [%p, %p], [%p, %one] : !view
  %sums = scf.for %k = %one to %p step %one iter_args(%acc = %c) -> !sums : i64 {
    %b = tile.load %v[%k, %p], %zero : !view -> !half
    %0 = tile.dot %a, %b, %acc : !half, !half -> !sums
    tile.store %v[%k, %p], %a : !view, !half
    scf.yield %0 : !sums
  }
  return %sums : !sums
}
