// Builds arithmetic on i64 scalars, folding what it can.
#pragma once

#include "prelude.h"

namespace inlay {

struct Scalars {
  OpBuilder& builder;
  Location at;

  Value constant(int64_t value) const { return arith::ConstantIntOp::create(builder, at, value, 64); }
  Value boolean(bool value) const { return arith::ConstantIntOp::create(builder, at, value, 1); }
  Value add(Value a, Value b) const { return builder.createOrFold<arith::AddIOp>(at, a, b); }
  Value subtract(Value a, Value b) const { return builder.createOrFold<arith::SubIOp>(at, a, b); }
  Value multiply(Value a, Value b) const { return builder.createOrFold<arith::MulIOp>(at, a, b); }
  Value min(Value a, Value b) const { return builder.createOrFold<arith::MinSIOp>(at, a, b); }
  Value max(Value a, Value b) const { return builder.createOrFold<arith::MaxSIOp>(at, a, b); }
  Value less(Value a, Value b) const {
    return builder.createOrFold<arith::CmpIOp>(at, arith::CmpIPredicate::slt, a, b);
  }
  Value at_most(Value a, Value b) const {
    return builder.createOrFold<arith::CmpIOp>(at, arith::CmpIPredicate::sle, a, b);
  }
  Value equal(Value a, Value b) const {
    return builder.createOrFold<arith::CmpIOp>(at, arith::CmpIPredicate::eq, a, b);
  }
  Value both(Value a, Value b) const { return builder.createOrFold<arith::AndIOp>(at, a, b); }
  Value either(Value a, Value b) const { return builder.createOrFold<arith::OrIOp>(at, a, b); }
  Value select(Value c, Value a, Value b) const { return builder.createOrFold<arith::SelectOp>(at, c, a, b); }
};

}  // namespace inlay
