// RUN: inlay-opt %s --simplify --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @queries_of_a_root
// CHECK-NEXT: return %arg0, %arg1, %arg2
func.func @queries_of_a_root(%p: i64, %n: i64, %s: i64) -> (i64, i64, i64) {
  %v = tile.view %p, [%n], [%s] : !tile.view<1, f32>
  %0 = tile.address %v : !tile.view<1, f32>
  %1 = tile.extent %v axis 0 : !tile.view<1, f32>
  %2 = tile.stride %v axis 0 : !tile.view<1, f32>
  return %0, %1, %2 : i64, i64, i64
}

// -----

// Of a [10, 10] view at address 0: [3, 99) of row 2, which is 4 * (2 * 10 + 3) bytes on; then row 10, and [3, 2).
// CHECK-LABEL: @queries_through_selects_and_narrows
// CHECK: return %c92_i64, %c7_i64, %c0_i64, %c0_i64
func.func @queries_through_selects_and_narrows() -> (i64, i64, i64, i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c10 = arith.constant 10 : i64
  %c99 = arith.constant 99 : i64
  %v = tile.view %c0, [%c10, %c10], [%c10, %c1] : !tile.view<2, f32>
  %row = tile.select %v axis 0 at %c2 : !tile.view<2, f32> -> !tile.view<1, f32>
  %part = tile.narrow %row axis 0 from %c3 to %c99 : !tile.view<1, f32>
  %outside = tile.select %v axis 0 at %c10 : !tile.view<2, f32> -> !tile.view<1, f32>
  %empty = tile.narrow %row axis 0 from %c3 to %c2 : !tile.view<1, f32>
  %0 = tile.address %part : !tile.view<1, f32>
  %1 = tile.extent %part axis 0 : !tile.view<1, f32>
  %2 = tile.extent %outside axis 0 : !tile.view<1, f32>
  %3 = tile.extent %empty axis 0 : !tile.view<1, f32>
  return %0, %1, %2, %3 : i64, i64, i64, i64
}

// -----

// The new root has no origin, since it may stand for any.
// CHECK-LABEL: @a_carried_view_becomes_scalars
// CHECK: scf.for {{.*}} -> ({{(i64, )*}}i64)
// CHECK: tile.view %{{.*}}] : !tile.view<2, f32>
// CHECK: tile.store
func.func @a_carried_view_becomes_scalars(%p: i64, %n: i64, %t: tensor<8xf32>) {
  %v = tile.view %p, [%n], [%n] {origin = 0} : !tile.view<1, f32>
  scf.for %i = %p to %n step %n iter_args(%rest = %v) -> !tile.view<1, f32> : i64 {
    tile.store %rest[%i], %t : !tile.view<1, f32>, tensor<8xf32>
    %next = tile.narrow %rest axis 0 from %i to %n : !tile.view<1, f32>
    scf.yield %next : !tile.view<1, f32>
  }
  return
}

// -----

// CHECK-LABEL: @a_long_chain_starts_again
// CHECK-COUNT-3: tile.narrow
// CHECK-NOT: tile.narrow
func.func @a_long_chain_starts_again(%p: i64, %n: i64, %t: tensor<8xf32>) {
  %0 = tile.view %p, [%n], [%n] : !tile.view<1, f32>
  %1 = tile.narrow %0 axis 0 from %p to %n : !tile.view<1, f32>
  %2 = tile.narrow %1 axis 0 from %p to %n : !tile.view<1, f32>
  %3 = tile.narrow %2 axis 0 from %p to %n : !tile.view<1, f32>
  %4 = tile.narrow %3 axis 0 from %p to %n : !tile.view<1, f32>
  %5 = tile.narrow %4 axis 0 from %p to %n : !tile.view<1, f32>
  %6 = tile.narrow %5 axis 0 from %p to %n : !tile.view<1, f32>
  tile.store %6[%p], %t : !tile.view<1, f32>, tensor<8xf32>
  return
}

// -----

func.func @a_view_from_nowhere(%v: !tile.view<1, f32>) {
  // expected-error @below {{this view has no root}}
  %0 = tile.extent %v axis 0 : !tile.view<1, f32>
  return
}
