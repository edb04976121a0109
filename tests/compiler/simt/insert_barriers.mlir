// RUN: inlay-opt %s --allocate-shared --insert-barriers | FileCheck %s --implicit-check-not=simt.barrier

!view = !tile.view<1, f32>
!tile = tensor<32xf32, #simt.layout<registers [] lanes [32 on 0 by 1] warps []>>

// CHECK-LABEL: @each_thread_updates_its_own_elements
func.func @each_thread_updates_its_own_elements(%p: i64, %i: i64 {tile.multiple = 32}, %x: f32) {
  %v = tile.view %p, [%p], [%p] {origin = 0} : !view
  %t = tile.load %v[%i], %x : !view -> !tile
  tile.store %v[%i], %t : !view, !tile
  return
}

// CHECK-LABEL: @a_shifted_box_belongs_to_other_threads
// CHECK: tile.load
// CHECK-NEXT: simt.barrier
// CHECK-NEXT: tile.store
func.func @a_shifted_box_belongs_to_other_threads(%p: i64, %i: i64 {tile.multiple = 32}, %x: f32) {
  %v = tile.view %p, [%p], [%p] {origin = 0} : !view
  %t = tile.load %v[%i], %x : !view -> !tile
  tile.store %v[%p], %t : !view, !tile
  return
}

// CHECK-LABEL: @across_origins_only_a_read_keeps_ahead_of_a_write
// CHECK: tile.scatter
// CHECK-NEXT: tile.gather
// CHECK-NEXT: simt.barrier
// CHECK-NEXT: tile.scatter
func.func @across_origins_only_a_read_keeps_ahead_of_a_write(%p: i64, %x: f32, %m: i1) {
  %a = tile.view %p, [%p], [%p] {origin = 0} : !view
  %b = tile.view %p, [%p], [%p] {origin = 1} : !view
  %c = tile.view %p, [%p], [%p] {origin = 2} : !view
  tile.scatter %a[%p], %x if %m : !view[i64], f32
  %y = tile.gather %b[%p], %x if %m : !view[i64] -> f32
  tile.scatter %c[%p], %y if %m : !view[i64], f32
  return
}

// CHECK-LABEL: @a_store_may_overtake_its_own_last_iteration
// CHECK: scf.for
// CHECK: simt.barrier
// CHECK-NEXT: tile.store
func.func @a_store_may_overtake_its_own_last_iteration(%p: i64, %t: !tile) {
  %v = tile.view %p, [%p], [%p] {origin = 0} : !view
  scf.for %i = %p to %p step %p : i64 {
    tile.store %v[%i], %t : !view, !tile
  }
  return
}

// CHECK-LABEL: @a_barrier_that_may_be_skipped_does_not_count
// CHECK: scf.if
// CHECK-NEXT: simt.barrier
// CHECK: scf.for
// CHECK-NEXT: simt.barrier
// CHECK: simt.barrier
// CHECK-NEXT: tile.store
func.func @a_barrier_that_may_be_skipped_does_not_count(%p: i64, %t: !tile, %m: i1) {
  %v = tile.view %p, [%p], [%p] {origin = 0} : !view
  tile.store %v[%p], %t : !view, !tile
  scf.if %m {
    simt.barrier
  }
  scf.for %i = %p to %p step %p : i64 {
    simt.barrier
  }
  tile.store %v[%p], %t : !view, !tile
  return
}

// CHECK-LABEL: @sums_commute_but_a_release_waits_for_them
// CHECK-COUNT-2: tile.atomic add relaxed
// CHECK-NEXT: simt.barrier
// CHECK-NEXT: tile.atomic add release
func.func @sums_commute_but_a_release_waits_for_them(%p: i64, %x: f32, %m: i1) {
  %v = tile.view %p, [%p], [%p] {origin = 0} : !view
  %flag = tile.view %p, [%p], [%p] {origin = 1} : !view
  %0 = tile.atomic add relaxed %v[%p], %x, %x if %m : !view[i64] -> f32
  %1 = tile.atomic add relaxed %v[%p], %x, %x if %m : !view[i64] -> f32
  %2 = tile.atomic add release %flag[%p], %x, %x if %m : !view[i64] -> f32
  return
}

#rows = #simt.layout<registers [32 on 1 by 1] lanes [32 on 0 by 1] warps []>
!rows = tensor<32x32xf32, #rows>
!columns = tensor<32x32xf32, #simt.layout<registers [32 on 0 by 1] lanes [32 on 1 by 1] warps []>>
!buffer = !simt.buffer<32, 32, f32>

// CHECK-LABEL: @shared_memory_is_written_then_read_then_reused
// CHECK-NEXT: simt.local_alloc
// CHECK-NEXT: simt.barrier
// CHECK-NEXT: simt.mma
// CHECK-NEXT: simt.mma_wait
// CHECK-NEXT: simt.barrier
// CHECK-NEXT: simt.convert
// CHECK-NEXT: simt.barrier
// CHECK-NEXT: simt.convert
func.func @shared_memory_is_written_then_read_then_reused(%t: !rows) -> !rows {
  %b = simt.local_alloc %t : !rows -> !buffer
  %0 = simt.mma %b, %b, %t {acc_layout = #rows} : !buffer, !buffer -> !rows
  %1 = simt.mma_wait %0 pending 0 : !rows
  %2 = simt.convert %1 : !rows -> !columns
  %3 = simt.convert %2 : !columns -> !rows
  return %3 : !rows
}

// One barrier says both that the slot is full, and that the last one is free.
// CHECK-LABEL: @an_mma_reads_what_other_warps_have_copied
// CHECK: scf.for
// CHECK-NEXT: simt.async_wait
// CHECK-NEXT: simt.barrier
func.func @an_mma_reads_what_other_warps_have_copied(%p: i64, %x: f32, %t: !rows) {
  %v = tile.view %p, [%p, %p], [%p, %p] {origin = 0} : !tile.view<2, f32>
  %ring = simt.ring 2 of 4096
  scf.for %i = %p to %p step %p : i64 {
    simt.async_wait pending 0 for %ring
    %free = simt.acquire %ring : !buffer
    %token = simt.async_copy %v[%i, %p], %x as !rows to %free inner 1 : !tile.view<2, f32>, f32, !buffer
    simt.commit %token
    %full = simt.consumer_wait %ring : !buffer
    %0 = simt.mma %full, %full, %t {acc_layout = #rows} : !buffer, !buffer -> !rows
    %1 = simt.mma_wait %0 pending 0 : !rows
  }
  return
}

// A matrix and a vector cannot be one tensor, whatever extents their views are given. Seen as a vector, it can.
// CHECK-LABEL: @views_of_parameters_of_different_ranks
// CHECK: tile.store
// CHECK-NEXT: simt.barrier
// CHECK-NEXT: tile.store
func.func @views_of_parameters_of_different_ranks(%p: i64, %q: i64, %x: f32, %t: !rows) attributes {
    tile.tensors = [{name = "vector", origin = 0, rank = 1, slot = 0}, {name = "matrix", origin = 1, rank = 2, slot = 1},
                    {name = "other", origin = 2, rank = 2, slot = 2}]} {
  %n = arith.constant 100 : i64
  %vector = tile.view %p, [%n], [%p] {origin = 0} : !view
  %matrix = tile.view %q, [%q, %n], [%q, %q] {origin = 1} : !tile.view<2, f32>
  %flat = tile.view %q, [%n], [%q] {origin = 2} : !view
  %0 = tile.load %vector[%p], %x : !view -> !tile
  tile.store %matrix[%q, %q], %t : !tile.view<2, f32>, !rows
  tile.store %flat[%q], %0 : !view, !tile
  return
}
