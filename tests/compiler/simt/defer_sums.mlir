// RUN: inlay-opt %s --defer-sums | FileCheck %s

!terms = tensor<64xf32, #simt.layout<registers [2 on 0 by 1] lanes [32 on 0 by 2] warps []>>
!total = tensor<1xf32, #simt.layout<registers [] lanes [32] warps []>>

// CHECK-LABEL: @a_scaled_running_sum
// CHECK: %[[PARTIALS:.*]] = scf.for {{.*}} -> (tensor<32xf32
// CHECK: simt.partial_sum %arg1 axis 0
// CHECK: scf.yield
// CHECK: %[[TOTAL:.*]] = tile.reduce %[[PARTIALS]]
// CHECK: return %[[TOTAL]]
func.func @a_scaled_running_sum(%n: i64, %p: !terms, %top: !total, %new: !total) -> !total {
  %most = arith.maximumf %top, %new : !total
  %drop = arith.subf %top, %most : !total
  %keep = math.exp2 %drop : !total
  %0 = scf.for %i = %n to %n step %n iter_args(%total = %keep) -> !total : i64 {
    %sum = tile.reduce %p axis 0 : !terms -> !total {
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      tile.yield %c : f32
    }
    %scaled = arith.mulf %total, %keep : !total
    %next = arith.addf %scaled, %sum : !total
    scf.yield %next : !total
  }
  return %0 : !total
}

// CHECK-LABEL: @a_factor_that_may_be_infinite
// CHECK-NOT: simt.partial_sum
func.func @a_factor_that_may_be_infinite(%n: i64, %p: !terms, %keep: !total) -> !total {
  %0 = scf.for %i = %n to %n step %n iter_args(%total = %keep) -> !total : i64 {
    %sum = tile.reduce %p axis 0 : !terms -> !total {
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      tile.yield %c : f32
    }
    %scaled = arith.mulf %total, %keep : !total
    %next = arith.addf %scaled, %sum : !total
    scf.yield %next : !total
  }
  return %0 : !total
}

// CHECK-LABEL: @a_total_that_the_loop_reads
// CHECK-NOT: simt.partial_sum
func.func @a_total_that_the_loop_reads(%n: i64, %p: !terms, %start: !total) -> !total {
  %0 = scf.for %i = %n to %n step %n iter_args(%total = %start) -> !total : i64 {
    %sum = tile.reduce %p axis 0 : !terms -> !total {
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      tile.yield %c : f32
    }
    %squared = arith.mulf %total, %total : !total
    %next = arith.addf %squared, %sum : !total
    scf.yield %next : !total
  }
  return %0 : !total
}

// CHECK-LABEL: @a_sum_of_maxima
// CHECK-NOT: simt.partial_sum
func.func @a_sum_of_maxima(%n: i64, %p: !terms, %start: !total) -> !total {
  %0 = scf.for %i = %n to %n step %n iter_args(%total = %start) -> !total : i64 {
    %top = tile.reduce %p axis 0 : !terms -> !total {
    ^bb0(%a: f32, %b: f32):
      %c = arith.maximumf %a, %b : f32
      tile.yield %c : f32
    }
    %next = arith.addf %total, %top : !total
    scf.yield %next : !total
  }
  return %0 : !total
}
