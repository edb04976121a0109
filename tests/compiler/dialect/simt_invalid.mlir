// Each message of the simt dialect's verifiers.
// RUN: inlay-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: f32) {
  // expected-error @below {{the layout does not fit the tile's shape}}
  %0 = tile.splat %x : tensor<8xf32, #simt.layout<registers [2 on 0 by 1] lanes [] warps []>>
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{the layout does not fit the tile's shape}}
  %0 = tile.splat %x : tensor<8xf32, #simt.layout<registers [4 on 0 by 1] lanes [4 on 0 by 2] warps []>>
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{the layout does not fit the tile's shape}}
  %0 = tile.splat %x : tensor<8xf32, #simt.layout<registers [8 on 0 by 1, 2] lanes [] warps []>>
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{the layout does not fit the tile's shape}}
  %0 = tile.splat %x : tensor<8xf32, #simt.layout<registers [8 on 0 by 1] lanes [2 on 1 by 1] warps []>>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{needs tiles with layouts}}
  %0 = simt.convert %t : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{needs tiles with layouts}}
  %0 = simt.partial_sum %t axis 1 : tensor<4x8xf32> -> tensor<4x1xf32>
  return
}

// -----

#a = #simt.layout<registers [2 on 0 by 1] lanes [4 on 0 by 2] warps []>
func.func @f(%t: tensor<8xf32, #a>) {
  // expected-error @below {{has axis 1 of only 1}}
  %0 = simt.partial_sum %t axis 1 : tensor<8xf32, #a> -> tensor<8xf32, #a>
  return
}

// -----

#a = #simt.layout<registers [2 on 0 by 1] lanes [4 on 0 by 2] warps []>
func.func @f(%t: tensor<8xf32, #a>) {
  // expected-error @below {{must give one float for each thread along its axis}}
  %0 = simt.partial_sum %t axis 0 : tensor<8xf32, #a> -> tensor<8xf32, #a>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{needs a buffer of its tile's elements, with room for them}}
  %0 = simt.local_alloc %t : tensor<4x8xf32> -> !simt.buffer<8, 4, f32>
  return
}

// -----

#m = #simt.layout<registers [16 on 1 by 1] lanes [16 on 0 by 1, 2] warps []>
func.func @f(%b: !simt.buffer<16, 8, f16>, %c: tensor<16x16xf32>) {
  // expected-error @below {{has shapes that do not multiply}}
  %0 = simt.mma %b, %b, %c {acc_layout = #m}
      : !simt.buffer<16, 8, f16>, !simt.buffer<16, 8, f16> -> tensor<16x16xf32>
  return
}

// -----

#m = #simt.layout<registers [16 on 1 by 1] lanes [16 on 0 by 1, 2] warps []>
func.func @f(%a: tensor<16x16xf16>, %b: !simt.buffer<16, 16, f16>, %c: tensor<16x16xf32>) {
  // expected-error @below {{needs a layout that fits each tile, and none for a buffer}}
  %0 = simt.mma %a, %b, %c {acc_layout = #m} : tensor<16x16xf16>, !simt.buffer<16, 16, f16> -> tensor<16x16xf32>
  return
}

// -----

#m = #simt.layout<registers [16 on 1 by 1] lanes [16 on 0 by 1, 2] warps []>
func.func @f(%b: !simt.buffer<16, 16, f16>, %c: tensor<16x16xf32>) {
  // expected-error @below {{must be waited for before its result is read}}
  %0 = simt.mma %b, %b, %c {acc_layout = #m}
      : !simt.buffer<16, 16, f16>, !simt.buffer<16, 16, f16> -> tensor<16x16xf32>
  %1 = arith.negf %0 : tensor<16x16xf32>
  return
}

// -----

func.func @f(%v: !tile.view<2, f16>, %i: i64, %t: tensor<4x8xf32>) {
  // expected-error @below {{needs the elements of}}
  simt.tma_store %v[%i, %i], %t : !tile.view<2, f16>, tensor<4x8xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{must be the last thing that a kernel does}}
  simt.warp_specialize producer {
    %0 = tile.program_id 0
  } consumers {
    %0 = tile.program_id 0
  }
  simt.barrier
  return
}

// -----

func.func @f() {
  %r = simt.ring 1 of 512 {mbarriers}
  simt.warp_specialize producer {
    %0 = tile.program_id 0
  } consumers {
    // expected-error @below {{belongs to the producer}}
    %b = simt.acquire %r : !simt.buffer<16, 16, f16>
  }
  return
}

// -----

func.func @f() {
  %r = simt.ring 1 of 512 {mbarriers}
  // expected-error @below {{belongs to the consumers}}
  simt.consumer_release %r
  return
}

// -----

func.func @f() {
  %r = simt.ring 1 of 512
  // expected-error @below {{needs a ring with mbarriers}}
  simt.consumer_release %r
  return
}

// -----

func.func @f(%r: !simt.ring) {
  simt.warp_specialize producer {
    %0 = tile.program_id 0
  } consumers {
    // expected-error @below {{needs the result of a simt.ring}}
    simt.consumer_release %r
  }
  return
}

// -----

func.func @f() {
  %r = simt.ring 1 of 512 {mbarriers}
  simt.warp_specialize producer {
    %0 = tile.program_id 0
  } consumers {
    // expected-error @below {{needs a larger slot}}
    %0 = simt.consumer_wait %r : !simt.buffer<32, 16, f16>
  }
  return
}

// -----

func.func @f(%v: !tile.view<2, f16>, %i: i64, %x: f16) {
  %r = simt.ring 1 of 512
  %b = simt.acquire %r : !simt.buffer<16, 16, f16>
  // expected-error @below {{needs the elements of}}
  %0 = simt.async_copy %v[%i, %i], %x as tensor<16x16xbf16> to %b inner 1
      : !tile.view<2, f16>, f16, !simt.buffer<16, 16, f16>
  return
}

// -----

func.func @f(%v: !tile.view<2, f16>, %i: i64, %x: f16) {
  %r = simt.ring 1 of 512
  %b = simt.acquire %r : !simt.buffer<16, 16, f16>
  // expected-error @below {{needs a buffer of its tile's elements, with room for them}}
  %0 = simt.async_copy %v[%i, %i], %x as tensor<32x16xf16> to %b inner 1
      : !tile.view<2, f16>, f16, !simt.buffer<16, 16, f16>
  return
}

// -----

func.func @f(%v: !tile.view<2, f16>, %i: i64, %x: f16, %b: !simt.buffer<16, 16, f16>) {
  // expected-error @below {{needs the result of a simt.acquire}}
  %0 = simt.async_copy %v[%i, %i], %x as tensor<16x16xf16> to %b inner 1
      : !tile.view<2, f16>, f16, !simt.buffer<16, 16, f16>
  return
}

// -----

func.func @f(%v: !tile.view<2, f16>, %i: tensor<16x16xi64>, %x: f16, %m: tensor<16x16xi1>) {
  %r = simt.ring 1 of 512
  %b = simt.acquire %r : !simt.buffer<16, 16, f16>
  // expected-error @below {{does not match}}
  %0 = simt.async_gather %v[%i], %x if %m to %b inner 1
      : !tile.view<2, f16>[tensor<16x16xi64>], f16, tensor<16x16xi1>, !simt.buffer<16, 16, f16>
  return
}

// -----

func.func @f(%b: !simt.buffer<2, 16, f32>) {
  // expected-error @below {{needs a buffer of its tile's elements, with room for them}}
  %0 = simt.local_load %b inner 0 : !simt.buffer<2, 16, f32> -> tensor<32xf32>
  return
}

// -----

func.func @f(%b: !simt.buffer<2, 16, f32>) {
  // expected-error @below {{has axis 1 of only 1}}
  %0 = simt.local_load %b inner 1 : !simt.buffer<2, 16, f32> -> tensor<16xf32>
  return
}

// -----

#m = #simt.layout<registers [] lanes [32 on 0 by 1] warps []>
func.func @f(%b: !simt.buffer<16, 16, f16>, %c: tensor<32xf32>) {
  // expected-error @below {{needs an accumulator of rank 2 or 3}}
  %0 = simt.mma %b, %b, %c {acc_layout = #m} : !simt.buffer<16, 16, f16>, !simt.buffer<16, 16, f16> -> tensor<32xf32>
  return
}
