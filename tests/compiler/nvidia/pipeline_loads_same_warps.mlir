// The operands of mma.sync, which a loop's own threads load ahead: by cp.async, or where there is none into registers.
// RUN: sed 's/TARGET/sm_80/' %s | inlay-opt --use-mma-sync --pipeline-loads | FileCheck %s --check-prefix=AMPERE
// RUN: sed 's/TARGET/sm_75/' %s | inlay-opt --use-mma-sync --pipeline-loads --assign-layouts --prefetch-to-registers \
// RUN:   | FileCheck %s --check-prefix=TURING

!half = tensor<64x64xf16>
!sums = tensor<64x64xf32>
!view = !tile.view<2, f16>

// AMPERE-LABEL: @a_loop_fetches_ahead
// AMPERE: %[[RING:.*]] = simt.ring 3 of 8192{{$}}
// AMPERE: scf.for
// AMPERE-NEXT: simt.async_wait pending 2 for %[[RING]] {prologue}
// AMPERE: simt.async_copy
// AMPERE: scf.for
// AMPERE-NEXT: simt.async_wait pending 1 for %[[RING]]
// AMPERE: scf.if
// AMPERE: %[[FREE:.*]] = simt.acquire %[[RING]]
// AMPERE-NEXT: simt.async_copy {{.*}} to %[[FREE]]
// AMPERE: %[[FULL:.*]] = simt.consumer_wait %[[RING]]
// AMPERE-NEXT: simt.mma {{[^ ]*}}, %[[FULL]]
// AMPERE-NOT: simt.consumer_release

// TURING-LABEL: @a_loop_fetches_ahead
// TURING: %[[FIRST:.*]] = scf.if
// TURING: tile.load
// TURING: scf.for {{.*}}, %[[WAITING:.*]] = %[[FIRST]])
// TURING-NEXT: simt.local_alloc %[[WAITING]]
// TURING: scf.if
// TURING: tile.load
// TURING: simt.mma
func.func @a_loop_fetches_ahead(%p: i64 {tile.multiple = 16})
    attributes {inlay.target = "TARGET", inlay.stages = 3} {
  %one = arith.constant 1 : i64
  %step = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f16
  %a = arith.constant dense<1.0> : !half
  %c = arith.constant dense<0.0> : !sums
  %v = tile.view %p, [%p, %p], [%p, %one] {origin = 0} : !view
  %sums = scf.for %k = %one to %p step %step iter_args(%acc = %c) -> !sums : i64 {
    %b = tile.load %v[%k, %p], %zero : !view -> !half
    %0 = tile.dot %a, %b, %acc : !half, !half -> !sums
    scf.yield %0 : !sums
  }
  %out = tile.view %p, [%p, %p], [%p, %one] {origin = 1} : !tile.view<2, f32>
  tile.store %out[%p, %p], %sums : !tile.view<2, f32>, !sums
  return
}

// AMPERE-LABEL: @not_from_what_the_loop_writes
// AMPERE-NOT: simt.ring
// AMPERE: scf.for
// AMPERE-NEXT: tile.load

// TURING-LABEL: @not_from_what_the_loop_writes
// TURING-NOT: tile.load
// TURING: scf.for
// TURING-NEXT: tile.load
func.func @not_from_what_the_loop_writes(%p: i64 {tile.multiple = 16})
    attributes {inlay.target = "TARGET"} {
  %one = arith.constant 1 : i64
  %zero = arith.constant 0.0 : f16
  %a = arith.constant dense<1.0> : !half
  %c = arith.constant dense<0.0> : !sums
  %v = tile.view %p, [%p, %p], [%p, %one] {origin = 0} : !view
  %sums = scf.for %k = %one to %p step %one iter_args(%acc = %c) -> !sums : i64 {
    %b = tile.load %v[%k, %p], %zero : !view -> !half
    %0 = tile.dot %a, %b, %acc : !half, !half -> !sums
    tile.store %v[%k, %p], %a : !view, !half
    scf.yield %0 : !sums
  }
  %out = tile.view %p, [%p, %p], [%p, %one] {origin = 1} : !tile.view<2, f32>
  tile.store %out[%p, %p], %sums : !tile.view<2, f32>, !sums
  return
}
