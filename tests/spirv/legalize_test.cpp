// Each trap of LLVM's SPIR-V back end is either rewritten or refused. The device suite checks the rewrites by value.
#include "spirv/legalize.h"

#include <gmock/gmock.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/Support/SourceMgr.h>

#include "spirv/binary.h"

namespace inlay::spirv {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// The assembly of a kernel of `ptr addrspace(1) %p, float %x, i32 %n`, or the error.
std::string compile(const std::string& body, bool legalized = true) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  std::string error;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic& diagnostic) { error = "error: " + diagnostic.str(); });
  std::unique_ptr<MachineModule> unit = create_module(UnknownLoc::get(&context));
  std::string text = "define spir_kernel void @k(ptr addrspace(1) %p, float %x, i32 %n) {\n" + body + "\nret void\n}";
  llvm::SMDiagnostic mistake;
  if (llvm::parseAssemblyInto({text, "test"}, &unit->module(), nullptr, mistake)) return mistake.getMessage().str();
  if (legalized && failed(legalize(*unit, UnknownLoc::get(&context)))) return error;
  FailureOr<std::string> binary = translate(*unit, UnknownLoc::get(&context));
  return succeeded(binary) ? disassemble(*binary) : error;
}

TEST(Legalize, MaximumKeepsNan) {
  EXPECT_THAT(compile(R"(%y = load float, ptr addrspace(1) %p
                         %m = call float @llvm.maximum(float %x, float %y)
                         store float %m, ptr addrspace(1) %p)"),
              AllOf(HasSubstr("OpUnordered"), HasSubstr("OpSelect")));
}

TEST(Legalize, TruthValuesAreAddedAsIntegers) {
  EXPECT_THAT(compile(R"(%a = icmp eq i32 %n, 1
                         %b = fcmp olt float %x, 0.0
                         %sum = add i1 %a, %b
                         %less = icmp slt i1 %sum, %a
                         %byte = zext i1 %less to i8
                         store i8 %byte, ptr addrspace(1) %p)"),
              AllOf(HasSubstr("OpSLessThan"), Not(HasSubstr("OpIAdd %bool"))));
}

TEST(Legalize, ChangesOfWidthAreNotMerged) {
  EXPECT_THAT(compile(R"(%byte = trunc i32 %n to i8
                         %half = zext i8 %byte to i16
                         store i16 %half, ptr addrspace(1) %p)"),
              AllOf(HasSubstr("OpUConvert %uchar"), HasSubstr("OpUConvert %ushort")));
}

TEST(Legalize, AtomicsKeepTheirOrder) {
  EXPECT_THAT(compile(R"(%old = load atomic i32, ptr addrspace(1) %p syncscope("device") acquire, align 4
                         store i32 %old, ptr addrspace(1) %p)"),
              AllOf(HasSubstr("OpAtomicLoad"), HasSubstr("OpMemoryBarrier %uint_1 %uint_776")));
}

TEST(Legalize, OddVectorsAreTakenApart) {
  EXPECT_THAT(compile(R"(%v = load <5 x float>, ptr addrspace(1) %p
                         %w = fneg <5 x float> %v
                         store <5 x float> %w, ptr addrspace(1) %p)"),
              AllOf(HasSubstr("OpFNegate %float"), Not(HasSubstr("OpTypeVector"))));
}

TEST(Legalize, WhatHasNoSafeFormIsRefused) {
  for (const char* body : {
           "%v = trunc i32 %n to i24\n store i24 %v, ptr addrspace(1) %p",
           "%v = zext i32 %n to i128\n store i128 %v, ptr addrspace(1) %p",
           "%v = fptrunc float %x to bfloat\n store bfloat %v, ptr addrspace(1) %p",
           "%v = call float @llvm.ldexp(float %x, i32 %n)\n store float %v, ptr addrspace(1) %p",
           "%v = atomicrmw add ptr addrspace(1) %p, i16 1 monotonic",
       }) {
    EXPECT_THAT(compile(body), HasSubstr("error: SPIR-V has no safe form of")) << body;
  }
}

TEST(Translate, NoModuleDependsOnAnEarlierOne) {
  // The labels of the one have the IDs of the other's values.
  const std::string branch =
      "%c = icmp eq i32 %n, 0\n br i1 %c, label %a, label %b\n a:\n store float %x, ptr addrspace(1) %p\n br label "
      "%b\n b:\n";
  const std::string bodies[] = {branch, "%m = mul i32 %n, 7\n store i32 %m, ptr addrspace(1) %p\n" + branch};
  const std::string first[] = {compile(bodies[0]), compile(bodies[1])};
  ASSERT_THAT(first[1], HasSubstr("OpBranchConditional"));
  for (int i = 0; i < 300; ++i) ASSERT_EQ(compile(bodies[i % 2]), first[i % 2]) << i;
}

TEST(Translate, AFatalErrorOfTheBackEndIsOnlyAnError) {
  EXPECT_THAT(compile("%v = fptrunc float %x to bfloat\n store bfloat %v, ptr addrspace(1) %p", false),
              HasSubstr("error: LLVM: "));
  EXPECT_THAT(compile("store float %x, ptr addrspace(1) %p"), HasSubstr("OpStore"));
}

}  // namespace
}  // namespace inlay::spirv
