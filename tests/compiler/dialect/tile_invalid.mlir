// Each message of the tile dialect's verifiers.
// RUN: inlay-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: f32) {
  // expected-error @below {{must be tile}}
  %0 = tile.splat %x : tensor<0x4xf32>
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{must be tile}}
  %0 = tile.splat %x : tensor<f32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{maximum value is 2}}
  %0 = tile.program_id 3
  return
}

// -----

func.func @f(%i: i32) {
  // expected-error @below {{needs one step for each axis}}
  %0 = tile.ramp %i, [1] : tensor<4x8xi32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{needs a tile of one element}}
  %0 = tile.item %t : tensor<4x8xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{can only repeat axes of extent 1}}
  %0 = tile.broadcast %t : tensor<4x8xf32> -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{can only repeat axes of extent 1}}
  %0 = tile.broadcast %t : tensor<4x8xf32> -> tensor<4x8x2xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{must keep the number of elements}}
  %0 = tile.reshape %t : tensor<4x8xf32> -> tensor<31xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{needs each axis once}}
  %0 = tile.permute %t, [0, 0] : tensor<4x8xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{needs each axis once}}
  %0 = tile.permute %t, [0, 2] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{has the wrong shape}}
  %0 = tile.permute %t, [1, 0] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{has axis 2 of only 2}}
  %0 = tile.slice %t axis 2 from 0 step 1 : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{has the wrong shape}}
  %0 = tile.slice %t axis 1 from 0 step 1 : tensor<4x8xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{must step through its source}}
  %0 = tile.slice %t axis 1 from 2 step 2 : tensor<4x8xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{must step through its source}}
  %0 = tile.slice %t axis 1 from 2 step -1 : tensor<4x8xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{must step through its source}}
  %0 = tile.slice %t axis 1 from 2 step 0 : tensor<4x8xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{has axis 2 of only 2}}
  %0 = tile.concat %t axis 2 : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>, %u: tensor<2x8xf32>) {
  // expected-error @below {{needs sources that differ only along its axis}}
  %0 = tile.concat %t, %u axis 1 : tensor<4x8xf32>, tensor<2x8xf32> -> tensor<4x16xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{has the wrong shape}}
  %0 = tile.concat %t, %t axis 1 : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<4x12xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{needs a result a source}}
  %0 = tile.reduce %t, %t axis 1 : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<4x1xf32> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{has axis 2 of only 2}}
  %0 = tile.reduce %t axis 2 : tensor<4x8xf32> -> tensor<4x1xf32> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{needs sources of one shape, and results like them with extent 1}}
  %0 = tile.reduce %t axis 1 : tensor<4x8xf32> -> tensor<4xf32> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{needs a combiner from two scalars of each source to one}}
  %0 = tile.reduce %t axis 1 : tensor<4x8xf32> -> tensor<4x1xf32> {
  ^bb0(%a: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @f(%t: tensor<4xf32>) {
  // expected-error @below {{needs rank 2 or 3}}
  %0 = tile.dot %t, %t, %t : tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{has shapes that do not multiply}}
  %0 = tile.dot %t, %t, %t : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%t: tensor<4x4xf16>) {
  // expected-error @below {{cannot accumulate in 'f16'}}
  %0 = tile.dot %t, %t, %t : tensor<4x4xf16>, tensor<4x4xf16> -> tensor<4x4xf16>
  return
}

// -----

func.func @f(%t: tensor<4x4xi8>, %c: tensor<4x4xf32>) {
  // expected-error @below {{cannot accumulate in 'f32'}}
  %0 = tile.dot %t, %t, %c : tensor<4x4xi8>, tensor<4x4xi8> -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%i: i64) {
  // expected-error @below {{needs one extent for each axis}}
  %0 = tile.view %i, [%i], [%i] : !tile.view<2, f32>
  return
}

// -----

func.func @f(%v: !tile.view<2, f32>, %i: i64) {
  // expected-error @below {{has axis 2 of only 2}}
  %0 = tile.select %v axis 2 at %i : !tile.view<2, f32> -> !tile.view<1, f32>
  return
}

// -----

func.func @f(%v: !tile.view<2, f32>, %i: i64) {
  // expected-error @below {{must drop one axis}}
  %0 = tile.select %v axis 0 at %i : !tile.view<2, f32> -> !tile.view<2, f32>
  return
}

// -----

func.func @f(%v: !tile.view<2, f32>, %i: i64) {
  // expected-error @below {{has axis 2 of only 2}}
  %0 = tile.narrow %v axis 2 from %i to %i : !tile.view<2, f32>
  return
}

// -----

func.func @f(%v: !tile.view<2, f32>) {
  // expected-error @below {{has axis 2 of only 2}}
  %0 = tile.extent %v axis 2 : !tile.view<2, f32>
  return
}

// -----

func.func @f(%v: !tile.view<2, f32>) {
  // expected-error @below {{has axis 3 of only 2}}
  %0 = tile.stride %v axis 3 : !tile.view<2, f32>
  return
}

// -----

func.func @f(%v: !tile.view<2, f32>, %i: i64, %x: f32) {
  // expected-error @below {{needs a box of the rank of}}
  %0 = tile.load %v[%i, %i], %x : !tile.view<2, f32> -> tensor<8xf32>
  return
}

// -----

func.func @f(%v: !tile.view<2, f32>, %i: i64, %t: tensor<4x8xf32>) {
  // expected-error @below {{needs one index for each axis of}}
  tile.store %v[%i], %t : !tile.view<2, f32>, tensor<4x8xf32>
  return
}

// -----

func.func @f(%v: !tile.view<2, f32>, %i: i64, %t: tensor<4x8xf16>) {
  // expected-error @below {{needs the elements of}}
  tile.store %v[%i, %i], %t : !tile.view<2, f32>, tensor<4x8xf16>
  return
}

// -----

func.func @f(%v: !tile.view<1, f32>, %i: i32, %x: f32, %m: i1) {
  // expected-error @below {{needs i64 indices of the shape of}}
  %0 = tile.gather %v[%i], %x if %m : !tile.view<1, f32>[i32] -> f32
  return
}

// -----

func.func @f(%v: !tile.view<1, f32>, %i: tensor<4xi64>, %x: f32, %m: i1) {
  // expected-error @below {{needs i64 indices of the shape of}}
  tile.scatter %v[%i], %x if %m : !tile.view<1, f32>[tensor<4xi64>], f32
  return
}

// -----

func.func @f(%v: !tile.view<2, f32>, %i: i64, %x: f32, %m: i1) {
  // expected-error @below {{needs one index for each axis of}}
  %0 = tile.atomic add relaxed %v[%i], %x, %x if %m : !tile.view<2, f32>[i64] -> f32
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @below {{needs sources of one shape, and results like them}}
  %0 = tile.scan %t axis 1 : tensor<4x8xf32> -> tensor<4x1xf32> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>, %i: tensor<4x2xi32>) {
  // expected-error @below {{needs i64 indices}}
  %0 = tile.lookup %t[%i] axis 1 : tensor<4x8xf32>[tensor<4x2xi32>] -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>, %i: tensor<3x2xi64>) {
  // expected-error @below {{has the wrong shape}}
  %0 = tile.lookup %t[%i] axis 1 : tensor<4x8xf32>[tensor<3x2xi64>] -> tensor<3x2xf32>
  return
}

// -----

func.func @f(%t: tensor<8xi64>) {
  // expected-error @below {{counts i64 in a line of i32}}
  %0 = tile.histogram %t : tensor<8xi64> -> tensor<2x2xi32>
  return
}
