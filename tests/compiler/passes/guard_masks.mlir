// The guards, and through them the index analysis. Constant bases let `simplify` fold a guard, which shows its value:
// a select that is gone was skipped.
// RUN: inlay-opt %s --guard-masks --simplify | FileCheck %s

!data = tensor<1024xf32>
!mask = tensor<1024xi1>
!wide = tensor<1024xi64>
!narrow = tensor<1024xi32>

// CHECK-LABEL: @bounded
// CHECK: %[[LAST:.*]] = arith.addi %{{.*}}, %c1023_i64
// CHECK-NEXT: %[[ALL:.*]] = arith.cmpi slt, %[[LAST]], %arg0
// CHECK: scf.if %[[ALL]]
// CHECK-NEXT: scf.yield %arg1
// CHECK: arith.select
func.func @bounded(%n: i64 {tile.extent}, %a: !data, %b: !data) -> !data {
  %j = tile.program_id 0
  %index = tile.ramp %j, [1] : !wide
  %end = tile.splat %n : !wide
  %mask = arith.cmpi slt, %index, %end : !wide
  %0 = arith.select %mask, %a, %b : !mask, !data
  return %0 : !data
}

// CHECK-LABEL: @a_bounded_comparison_takes_32_bits
// CHECK: tile.ramp %{{.*}}, [3] : tensor<1024xi32>
// CHECK-NOT: tensor<1024xi64>
func.func @a_bounded_comparison_takes_32_bits(%n: i64 {tile.extent}) -> !mask {
  %j = tile.program_id 0
  %index = tile.ramp %j, [3] : !wide
  %end = tile.splat %n : !wide
  %mask = arith.cmpi slt, %index, %end : !wide
  return %mask : !mask
}

// CHECK-LABEL: @an_unbounded_one_does_not
// CHECK: arith.cmpi slt, {{.*}} : tensor<1024xi64>
func.func @an_unbounded_one_does_not(%j: i64, %n: i64 {tile.extent}) -> !mask {
  %index = tile.ramp %j, [3] : !wide
  %end = tile.splat %n : !wide
  %mask = arith.cmpi slt, %index, %end : !wide
  return %mask : !mask
}

// CHECK-LABEL: @the_last_element_decides
// CHECK: %[[MASKED:.*]] = arith.select
// CHECK-NEXT: return %arg0, %[[MASKED]]
func.func @the_last_element_decides(%a: !data, %b: !data) -> (!data, !data) {
  %zero = arith.constant 0 : i64
  %last = arith.constant dense<1023> : !wide
  %index = tile.ramp %zero, [1] : !wide
  %all = arith.cmpi sle, %index, %last : !wide
  %most = arith.cmpi slt, %index, %last : !wide
  %0 = arith.select %all, %a, %b : !mask, !data
  %1 = arith.select %most, %a, %b : !mask, !data
  return %0, %1 : !data, !data
}

// The ramp ends at the least integer, which is below the bound, though all before it are above.
// CHECK-LABEL: @wraps_in_64_bits
// CHECK: %[[MASKED:.*]] = arith.select
// CHECK-NEXT: return %[[MASKED]]
func.func @wraps_in_64_bits(%a: !data, %b: !data) -> !data {
  %base = arith.constant 9223372036854774785 : i64
  %bound = arith.constant dense<5> : !wide
  %index = tile.ramp %base, [1] : !wide
  %mask = arith.cmpi slt, %index, %bound : !wide
  %0 = arith.select %mask, %a, %b : !mask, !data
  return %0 : !data
}

// The first ramp ends at the largest i32, and the second one past it.
// CHECK-LABEL: @wraps_in_32_bits
// CHECK: %[[MASKED:.*]] = arith.select
// CHECK-NEXT: return %arg0, %[[MASKED]]
func.func @wraps_in_32_bits(%a: !data, %b: !data) -> (!data, !data) {
  %fits = arith.constant 2147482624 : i32
  %wraps = arith.constant 2147482625 : i32
  %zero = arith.constant dense<0> : !narrow
  %first = tile.ramp %fits, [1] : !narrow
  %second = tile.ramp %wraps, [1] : !narrow
  %all = arith.cmpi sgt, %first, %zero : !narrow
  %most = arith.cmpi sgt, %second, %zero : !narrow
  %0 = arith.select %all, %a, %b : !mask, !data
  %1 = arith.select %most, %a, %b : !mask, !data
  return %0, %1 : !data, !data
}

// -1 is the largest number to an unsigned comparison, and after a widening without sign.
// CHECK-LABEL: @negative_numbers_read_as_unsigned
// CHECK-COUNT-2: arith.select
func.func @negative_numbers_read_as_unsigned(%a: !data, %b: !data) -> (!data, !data) {
  %base = arith.constant -1 : i32
  %bound = arith.constant dense<2000> : !narrow
  %wide_bound = arith.constant dense<2000> : !wide
  %index = tile.ramp %base, [1] : !narrow
  %widened = arith.extui %index : !narrow to !wide
  %first = arith.cmpi ult, %index, %bound : !narrow
  %second = arith.cmpi slt, %widened, %wide_bound : !wide
  %0 = arith.select %first, %a, %b : !mask, !data
  %1 = arith.select %second, %a, %b : !mask, !data
  return %0, %1 : !data, !data
}

// With a constant first, the case to make quick is the mask that is false everywhere.
// CHECK-LABEL: @a_filler_first
// CHECK-NEXT: return %arg0
func.func @a_filler_first(%a: !data) -> !data {
  %base = arith.constant 1023 : i64
  %zero = arith.constant dense<0> : !wide
  %filler = arith.constant dense<0.0> : !data
  %index = tile.ramp %base, [-1] : !wide
  %mask = arith.cmpi slt, %index, %zero : !wide
  %0 = arith.select %mask, %filler, %a : !mask, !data
  return %0 : !data
}

// CHECK-LABEL: @data_can_spoil_a_conjunction_but_not_a_disjunction
// CHECK: %[[MASKED:.*]] = arith.select
// CHECK-NEXT: return %[[MASKED]], %arg1
func.func @data_can_spoil_a_conjunction_but_not_a_disjunction(%m: !mask, %a: !data, %b: !data) -> (!data, !data) {
  %base = arith.constant 0 : i32
  %zero = arith.constant dense<0> : !narrow
  %index = tile.ramp %base, [1] : !narrow
  %all = arith.cmpi sge, %index, %zero : !narrow
  %both = arith.andi %all, %m : !mask
  %either = arith.ori %all, %m : !mask
  %0 = arith.select %both, %a, %b : !mask, !data
  %1 = arith.select %either, %a, %b : !mask, !data
  return %0, %1 : !data, !data
}

// CHECK-LABEL: @a_small_mask_is_not_worth_a_branch
// CHECK-NOT: scf.if
func.func @a_small_mask_is_not_worth_a_branch(%j: i64, %a: tensor<64xi64>) -> tensor<64xi64> {
  %zero = arith.constant dense<0> : tensor<64xi64>
  %index = tile.ramp %j, [1] : tensor<64xi64>
  %mask = arith.cmpi slt, %index, %zero : tensor<64xi64>
  %0 = arith.select %mask, %a, %zero : tensor<64xi1>, tensor<64xi64>
  return %0 : tensor<64xi64>
}
