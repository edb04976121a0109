// What the library's kernels and a user's first ones become for NVIDIA GPUs, by their PTX and by `ptxas`'s log.
#include <gmock/gmock.h>
#include <inlay/block_scales.h>
#include <inlay/inlay.h>
#include <inlay/inspect.h>
#include <inlay/ops.h>

#include "support/process.h"
#include "toolchain/toolkit.h"

namespace inlay::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class Ptx : public ::testing::Test {
 protected:
  void SetUp() override {
    if (runtime::cuda::find_ptxas().empty()) GTEST_SKIP() << "There is no ptxas; it comes with the CUDA toolkit.";
  }
};

const Target hopper = Target::parse("sm_90a");

struct Assembled {
  std::string ptx, log;
  int64_t shared_bytes = 0;
};

Assembled assemble(const TracedKernel& kernel, const Target& target) {
  const Stages compiled = compile_stages(kernel, target);
  if (!compiled.error.empty()) throw Error(compiled.error);
  // CUDA 13 assembles Volta's PTX only for later GPUs.
  const Target machine = target.name == "sm_70" ? Target::parse("sm_75") : target;
  Assembled result{.ptx = compiled.stages.back().contents,
                   .log = assembler_report(compiled.stages.back().contents, machine)};
  const std::string total = "simt.bytes = ";  // The first is the kernel's own.
  for (const Stage& stage : compiled.stages) {
    const size_t at = stage.contents.find(total);
    if (at != std::string::npos) result.shared_bytes = std::stoll(stage.contents.substr(at + total.size(), 20));
  }
  return result;
}

/// The one kernel that `call` launches.
Assembled assemble(const std::function<void(Device)>& call) {
  const std::vector<TracedKernel> kernels = trace_kernels(hopper, call);
  EXPECT_EQ(kernels.size(), 1);
  return assemble(kernels.at(0), hopper);
}

std::vector<TracedKernel> first_program(const Target& target) {
  ProgramTrace trace = trace_program(target, {sibling("first_program")});
  EXPECT_EQ(trace.status, 0);
  return std::move(trace.kernels);
}

/// Notes like C7510, that each wgmma waits for the last or that `setmaxnreg` is ignored, come as mere information.
void expect_clean(const Assembled& kernel, int most_stack_bytes = 0) {
  EXPECT_THAT(kernel.log, AllOf(Not(HasSubstr("warning")), Not(ContainsRegex("C7[0-9]{3}"))));
  const size_t line = kernel.log.rfind('\n', kernel.log.find(" bytes stack frame"));
  EXPECT_LE(std::stoi(kernel.log.substr(line)), most_stack_bytes) << kernel.log;
}

void expect_instruction(const Assembled& kernel, const std::string& part) {
  EXPECT_GT(occurrences(kernel.ptx, part), 0) << part;
}

void expect_pipelined(const Assembled& kernel, int most_stack_bytes = 0) {
  for (const char* part : {"wgmma.mma_async", "d.shared::cluster.global.mbarrier", "d.global.shared::cta.bulk_group"}) {
    expect_instruction(kernel, part);
  }
  // One warpgroup of consumers has all the registers that it can use from the start.
  if (occurrences(kernel.ptx, ".reqntid 160") == 0) expect_instruction(kernel, "setmaxnreg.inc");
  expect_clean(kernel, most_stack_bytes);
}

void expect_vectorized(const Assembled& kernel) {
  for (const char* part : {"ld.global.v4.b32", "st.global.v4.b32"}) expect_instruction(kernel, part);
  expect_clean(kernel);
}

TEST_F(Ptx, AttentionIsPipelined) {
  for (int size : {32, 64, 96, 128, 256}) {
    for (bool causal : {false, true}) {
      SCOPED_TRACE(::testing::Message() << "head size " << size << (causal ? ", causal" : ""));
      const Assembled kernel = assemble([&](Device device) {
        const Tensor x = Tensor::empty({2, 4096, 4, size}, causal ? bf16 : f16, device);
        ops::attention(x, x, x, {.causal = causal});
      });
      // At the largest size, the sums alone take over half of a thread's registers, and a few others are spilled.
      expect_pipelined(kernel, size == 256 ? 32 : 0);
    }
  }
}

TEST_F(Ptx, AttentionInF8SpillsNothing) {
  for (int size : {128, 256}) {
    const std::vector<TracedKernel> kernels = trace_kernels(hopper, [&](Device device) {
      const Tensor x = Tensor::empty({2, 4096, 16, size}, f8e4m3, device);
      ops::attention(x, x, x);
    });
    expect_clean(assemble(kernels.at(1), hopper));
  }
}

TEST_F(Ptx, DecodingACacheOfF8SpillsNothing) {
  for (bool is_paged : {false, true}) {
    const std::vector<TracedKernel> kernels = trace_kernels(hopper, [&](Device device) {
      const Tensor q = Tensor::empty({4, 1, 32, 128}, bf16, device),
                   k = Tensor::empty({4, 4096, 8, 128}, f8e4m3, device);
      const auto pages = is_paged ? std::optional(Tensor::empty({4, 1}, i32, device)) : std::nullopt;
      ops::attention_decode(q, k, k, Tensor::empty({4}, i32, device), {.page_table = pages});
    });
    expect_clean(assemble(kernels.at(0), hopper));
  }
}

TEST_F(Ptx, AttentionKeepsToItsRegistersWithMmaSync) {
  for (const char* name : {"sm_80", "sm_120"}) {
    const Target target = Target::parse(name);
    const std::vector<TracedKernel> kernels = trace_kernels(target, [](Device device) {
      const Tensor x = Tensor::empty({4, 4096, 16, 128}, bf16, device);
      ops::attention(x, x, x);
    });
    expect_clean(assemble(kernels.at(0), target));
  }
}

TEST_F(Ptx, TheWidestBlocksOfKeysFitSharedMemory) {
  expect_pipelined(assemble([](Device device) {
    const Tensor x = Tensor::empty({1, 16384, 16, 128}, bf16, device);
    ops::attention(x, x, x);
  }));
}

TEST_F(Ptx, AttentionAlignsRowsThatTmaCannotLoad) {
  const std::vector<TracedKernel> kernels = trace_kernels(hopper, [](Device device) {
    const Tensor x = Tensor::empty({4, 1024, 32, 100}, bf16, device);
    ops::attention(x, x, x);
  });
  const Assembled kernel = assemble(kernels.back(), hopper);
  expect_instruction(kernel, "d.shared::cluster.global.mbarrier");
  expect_clean(kernel);
}

TEST_F(Ptx, PackedAttentionAndItsBackwardPassArePipelined) {
  int products = 0;
  for (const TracedKernel& traced : trace_kernels(hopper, [](Device device) {
         const Tensor x = Tensor::empty({4096, 4, 128}, bf16, device);
         const ops::AttentionOptions options = {.causal = true, .q_starts = Tensor::empty({9}, i32, device)};
         ops::attention_backward(x, x, x, x, ops::attention(x, x, x, options), options);
       })) {
    if (traced.name != "attention" && traced.name != "attention_backward") continue;
    const Assembled kernel = assemble(traced, hopper);
    expect_pipelined(kernel, 64);
    if (traced.name == "attention_backward") expect_instruction(kernel, "cp.reduce.async.bulk");
    ++products;
  }
  EXPECT_EQ(products, 2);
}

// The first keys and the last values are outside the rotated loop, and must not pass through the consumers' registers.
TEST_F(Ptx, APrefillsProducerGathersAllItsPages) {
  const Assembled kernel = assemble([](Device device) {
    const Tensor pages = Tensor::empty({512, 16, 8, 128}, bf16, device);
    ops::attention_decode(Tensor::empty({1, 2048, 8, 128}, bf16, device), pages, pages, Tensor::empty({1}, i32, device),
                          {.page_table = Tensor::empty({1, 512}, i32, device), .splits = 1});
  });
  expect_instruction(kernel, "cp.async.cg");
  EXPECT_EQ(occurrences(kernel.ptx, "ld.global.v4"), 0);
  expect_clean(kernel);
}

TEST_F(Ptx, ConsumersGatherATableOfDistancesThemselves) {
  const std::vector<TracedKernel> kernels = trace_kernels(hopper, [](Device device) {
    const Tensor x = Tensor::empty({8, 512, 12, 64}, bf16, device);
    auto relative = [](Tile s, Tile, Tile head, Tile i, Tile j, const std::vector<View>& tables) {
      return s + tables[0].gather({head, clamp(j - i, -128, 128) + 128});
    };
    ops::attention_backward(x, x, x, x, {x, Tensor::empty({8, 12, 512}, f32, device)},
                            {.score = relative, .tables = {Tensor::empty({12, 257}, f32, device)}});
  });
  const Assembled kernel = assemble(kernels.at(1), hopper);
  EXPECT_EQ(occurrences(kernel.ptx, "cp.async.ca"), 0);
  expect_pipelined(kernel);
}

TEST_F(Ptx, DecodingCopiesItsPagesAhead) {
  const Assembled kernel = assemble([](Device device) {
    const Tensor pages = Tensor::empty({64, 16, 8, 128}, bf16, device);
    ops::attention_decode(Tensor::empty({2, 1, 32, 128}, bf16, device), pages, pages, Tensor::empty({2}, i32, device),
                          {.page_table = Tensor::empty({2, 32}, i32, device), .splits = 1});
  });
  for (const char* part : {"cp.async.cg", "mma.sync"}) expect_instruction(kernel, part);
  expect_clean(kernel);
}

TEST_F(Ptx, LayerNormMovesSixteenBytesAtOnce) {
  for (const auto& row : {std::pair(bf16, 768), {f16, 4096}, {f32, 1024}, {bf16, 16384}}) {
    SCOPED_TRACE(row.second);
    expect_vectorized(assemble([&](Device device) {
      const Tensor weight = Tensor::empty({row.second}, row.first, device);
      ops::layer_norm(Tensor::empty({64, row.second}, row.first, device), weight, weight);
    }));
  }
}

TEST_F(Ptx, FusedWideAndBackwardNormsKeepToTheirRegisters) {
  for (int width : {768, 4096, 1 << 18}) {
    const std::vector<TracedKernel> kernels = trace_kernels(hopper, [&](Device device) {
      const Tensor x = Tensor::empty({64, width}, bf16, device), weight = x.select(0, 0);
      const ops::NormResult y =
          ops::layer_norm(x, weight, weight, {.dropout = 0.1, .input_bias = weight, .residual = x});
      ops::layer_norm_backward(x, x, weight, weight, y);
    });
    for (const TracedKernel& kernel : kernels) {
      SCOPED_TRACE(kernel.name + " of " + std::to_string(width));
      const Assembled assembled = assemble(kernel, hopper);
      expect_clean(assembled);
      if (occurrences(kernel.ir, "tile.view<2, bf16>") > 0) expect_instruction(assembled, "ld.global.v4.b32");
    }
  }
}

TEST_F(Ptx, TheOptimizerMovesSixteenBytesAtOnce) {
  for (DType dtype : {f32, bf16}) {
    SCOPED_TRACE(to_string(dtype));
    expect_vectorized(assemble([&](Device device) {
      const Tensor weights = Tensor::empty({1 << 20}, dtype, device);
      ops::Optimizer({weights}, ops::AdamW{}).step({Tensor::empty(weights.shape(), dtype, device)});
    }));
  }
}

/// A kernel of two matrices of `bf16`, in rows of 1024.
Assembled assemble_body(const std::function<void(View, View)>& body, int warps = 0) {
  return assemble([&](Device device) {
    const Tensor x = Tensor::empty({64, 1024}, bf16, device);
    Kernel("body", body)({.grid = {1}, .warps = warps}, x, x);
  });
}

TEST_F(Ptx, ContiguousIndicesMoveSixteenBytesAtOnce) {
  const std::function<void(View, View)> bodies[] = {
      [](View x, View y) {
        const Tile rows = x.load({0, 0}, {8, 1}).to(i32), columns = program_id(0) * 256 + arange(256);
        y.scatter({rows / 2, columns}, x.gather({rows, columns}), rows > 0);
        store(y.data() + arange(2048), 0);
      },
      [](View x, View y) {
        const Tile rows = (arange(8) % x.extent(0)).unsqueeze(1), columns = arange(256);
        Tile from = x.data() + rows * x.stride(0) + columns % x.extent(1);
        for (Tile k : range(0, x.extent(1), 256)) {
          store(y.data() + rows * y.stride(0) + k + columns, load(from), k + columns < y.extent(1));
          from += 256;
        }
      }};
  // A loop's loads run ahead, and `cp.async.cg` has no size but 16 bytes.
  for (const auto& [body, load] : {std::pair(bodies[0], "ld.global.v4.b32"), {bodies[1], "cp.async.cg"}}) {
    const Assembled kernel = assemble_body(body);
    for (const char* part : {load, "st.global.v4.b32"}) expect_instruction(kernel, part);
    expect_clean(kernel);
    EXPECT_EQ(occurrences(kernel.ptx, "st.global.b16"), 0);
  }
}

TEST_F(Ptx, WorkWithinWarpsNeedsNoSharedMemory) {
  const std::function<Tile(Tile)> functions[] = {
      [](Tile x) { return x.sort(1); }, [](Tile x) { return x.cumsum(1); },
      [](Tile x) { return x * uniform4(1, arange(4 * 64).reshape({4, 64})); },
      [](Tile x) {
        return concat({x.slice(1, 1, 256, 2).unsqueeze(2), x.slice(1, 0, 256, 2).unsqueeze(2)}, 2).reshape({4, 256});
      }};
  for (const auto& function : functions) {
    const Assembled kernel =
        assemble_body([&](View x, View y) { y.store({0, 0}, function(x.load({0, 0}, {4, 256}))); });
    expect_vectorized(kernel);
    EXPECT_EQ(kernel.shared_bytes, 0);
    // A thread's 8 random numbers take two evaluations of Philox, of 20 products each. Addresses take a few more.
    EXPECT_LE(occurrences(kernel.ptx, "mul.wide.u32") + occurrences(kernel.ptx, "mul.hi.u32"), 2 * 20 + 4);
    EXPECT_LE(occurrences(kernel.ptx, "mul.lo.s32"), 4);
  }
}

TEST_F(Ptx, HalvesOfRowsStayInRegisters) {
  const Assembled kernel = assemble_body([](View x, View y) {
    const Tile rows = x.load({0, 0}, {32, 128}), a = rows.slice(1, 0, 64), b = rows.slice(1, 64, 128);
    y.store({0, 0}, concat({a - b, a + b}, 1));
  });
  expect_vectorized(kernel);
  EXPECT_EQ(kernel.shared_bytes, 0);
}

TEST_F(Ptx, SumsOverAllPairsStayInThreads) {
  const Assembled kernel = assemble_body([](View x, View y) {
    const Tile differences = x.load({0, 0}, {32, 8}).unsqueeze(1) - x.load({32, 0}, {32, 8});
    y.store({0, 0}, abs(differences).sum(2).squeeze(2));
  });
  EXPECT_EQ(occurrences(kernel.ptx, "shfl."), 0);
}

TEST_F(Ptx, AFunctionOfAColumnIsNotRepeatedForEachRow) {
  const Assembled kernel = assemble_body(
      [](View x, View y) { y.store({0, 0}, x.load({0, 0}, {64, 256}) * fast::exp2(x.load({0, 0}, {64, 1}).to(f32))); },
      2);
  EXPECT_EQ(occurrences(kernel.ptx, "ex2."), 1);
}

TEST_F(Ptx, ShortIterationsLoadFarAhead) {
  auto running_sums = [](View x, View y) {
    Tile sum = zeros({1, 128});
    for (Tile row : range(x.extent(0))) y.store({row, 0}, sum += x.load({row, 0}, {1, 128}));
  };
  expect_instruction(assemble_body(running_sums, 2), "cp.async.wait_group 14");
}

Tile product(const View& x, int64_t columns, const Tile& first = 0) {
  Tile acc = zeros({128, columns});
  for (Tile k : range(first, x.extent(1), 64))
    acc = dot(x.load({0, k}, {128, 64}), x.load({8, k}, {columns, 64}).t(), acc);
  return acc;
}

TEST_F(Ptx, ALongEpilogueThatUpdatesItsResultSpillsNothing) {
  auto body = [](View x, View y) {
    const Tile sums = product(x, 256), old = y.load({0, 0}, {128, 256}).to(f32), gate = sigmoid(old);
    y.store({0, 0}, sums * (gate + old * gate * (1 - gate)) + sigmoid(sums));
  };
  const Assembled kernel = assemble_body(body, 8);
  expect_pipelined(kernel);
  expect_instruction(kernel, "prefetch.global.L2");
}

TEST_F(Ptx, RowsOfAProductAreScatteredInWholeVectors) {
  auto body = [](View x, View y) {
    exit_if(program_id(0) > 3);
    y.scatter_add({x.load({0, 0}, {128, 1}).to(i32), arange(128)}, product(x, 128));
  };
  const Assembled kernel = assemble_body(body, 4);
  expect_instruction(kernel, "red.relaxed.gpu.global.add.noftz.v4.bf16x2");
  // The indices are converted before they are broadcast, and the epilogue takes the rings' memory.
  EXPECT_LE(occurrences(kernel.ptx, "st.shared"), 64 + 4);
  expect_instruction(kernel, ".minnctapersm 2");
}

TEST_F(Ptx, PointersAndUnknownOffsetsGoByTmaWhereTheyCan) {
  const std::function<Tile(View)> products[] = {
      [](View x) { return product(x, 128, x.extent(1) / num_programs(0)); },
      [](View x) {
        const Tile rows = (program_id(0) * 128 + arange(128)).unsqueeze(1) % x.extent(0);
        Tile from = x.data() + (rows * x.stride(0) + arange(64)), acc = zeros({128, 128});
        for (Tile k : range(0, x.extent(1), 64)) {
          acc = dot(load(from, k + arange(64) < x.extent(1)), load(from + 8).t(), acc);
          from += 64;
        }
        return acc;
      }};
  for (const auto& multiply : products) {
    const Assembled kernel = assemble_body([&](View x, View y) { y.store({0, 0}, multiply(x)); }, 8);
    EXPECT_EQ(occurrences(kernel.ptx, "d.shared::cluster.global.mbarrier"), 2);
  }
}

TEST_F(Ptx, AUsersProductsArePipelined) {
  int products = 0;
  for (const TracedKernel& kernel : first_program(hopper)) {
    SCOPED_TRACE(kernel.name);
    const bool multiplies = occurrences(kernel.ir, "tile.dot") > 0;
    (multiplies ? expect_pipelined : expect_clean)(assemble(kernel, hopper), 0);
    products += multiplies;
  }
  EXPECT_GE(products, 3);
}

TEST_F(Ptx, AUsersKernelsFitOlderGpusAnd48Kilobytes) {
  for (const char* name : {"sm_75", "sm_80"}) {
    Target target = Target::parse(name);
    const std::vector<TracedKernel> kernels = first_program(target);
    EXPECT_GE(kernels.size(), 6);
    target.shared_bytes = 48 * 1024;
    for (const TracedKernel& kernel : kernels) {
      EXPECT_LE(assemble(kernel, target).shared_bytes, target.shared_bytes) << kernel.name << " on " << name;
    }
  }
}

TEST_F(Ptx, EachGenerationUsesItsOwnTensorCores) {
  const Kernel matmul("matmul", [](View a, View c) {
    Tile acc = zeros({128, 128}, c.dtype());
    for (Tile k : range(0, a.extent(1), 32))
      acc = dot(a.load({0, k}, {128, 32}), a.load({128, k}, {128, 32}).t(), acc, Precision::tf32);
    c.store({0, 0}, acc);
  });
  const std::tuple<const char*, DType, const char*> cases[] = {{"sm_70", f16, "m8n8k4.row.col.f32.f16"},
                                                               {"sm_75", f16, "m16n8k8.row.col.f32.f16"},
                                                               {"sm_75", u8, "m8n8k16.row.col.s32.u8"},
                                                               {"sm_80", bf16, "m16n8k16.row.col.f32.bf16"},
                                                               {"sm_86", f32, "m16n8k8.row.col.f32.tf32"},
                                                               {"sm_86", i8, "m16n8k32.row.col.s32.s8"},
                                                               {"sm_89", f8e4m3, "m16n8k32.row.col.f32.e4m3"},
                                                               {"sm_90", f16, "m16n8k16.row.col.f32.f16"},
                                                               {"sm_120", bf16, "m16n8k16.row.col.f32.bf16"},
                                                               {"sm_120", f16, "2d.shared::cta.global.mbarrier"},
                                                               {"sm_100a", bf16, "tcgen05.mma.cta_group::1.kind::f16"},
                                                               {"sm_100a", i8, "tcgen05.mma.cta_group::1.kind::i8"},
                                                               {"sm_90a", f8e5m2, "m64n128k32.f32.e5m2"},
                                                               {"sm_90a", i8, "m64n128k32.s32.s8"},
                                                               {"sm_90a", f32, "m64n128k8.f32.tf32"}};
  for (const auto& [name, dtype, instruction] : cases) {
    SCOPED_TRACE(instruction);
    const Target target = Target::parse(name);
    const std::vector<TracedKernel> kernels = trace_kernels(target, [&, dtype = dtype](Device device) {
      matmul({.grid = {1}}, Tensor::empty({256, 256}, dtype, device),
             Tensor::empty({128, 128}, is_integer(dtype) ? i32 : f32, device));
    });
    const Assembled kernel = assemble(kernels.at(0), target);
    expect_instruction(kernel, instruction);
    if (target.has_matrix(bf16) && !target.has_tensor_maps) expect_instruction(kernel, "cp.async.cg");
    expect_clean(kernel);
  }
}

TEST_F(Ptx, BlackwellAppliesBlockScalesItself) {
  const Kernel scaled("scaled", [](View values, View scales, View c, int count) {
    Tile acc = zeros({128, 128});
    for (Tile k : range(values.extent(1) / 128)) {
      auto load = [&](int row) -> BlockScaled {
        return {values.load({row, 128 * k}, {128, 128}), scales.load({row, count * k}, {128, count})};
      };
      acc = dot(load(0), load(128).t(), acc);
    }
    c.store({0, 0}, acc);
  });
  const Target target = Target::parse("sm_100a");
  const std::tuple<DType, DType, int, const char*> cases[] = {{f8e4m3, u8, 4, "mxf8f6f4.block_scale.scale_vec::1X"},
                                                              {u8, u8, 8, "mxf4.block_scale.scale_vec::2X"},
                                                              {u8, f8e4m3, 16, "mxf4nvf4.block_scale.scale_vec::4X"}};
  for (const auto& [values, scales, count, instruction] : cases) {
    const std::vector<TracedKernel> kernels = trace_kernels(target, [&](Device device) {
      scaled({.grid = {1}}, Tensor::empty({256, 1024}, values, device), Tensor::empty({256, 128}, scales, device),
             Tensor::empty({128, 128}, f32, device), count);
    });
    const Assembled kernel = assemble(kernels.at(0), target);
    expect_instruction(kernel, instruction);
    expect_clean(kernel);
  }
}

TEST(Compiler, RefusesATargetThatItDoesNotKnow) {
  for (const std::string name : {"sm_60", "sm_", "abacus"}) {
    const Stages compiled = compile_stages({.name = "empty", .ir = "func.func @empty() { return }"}, {.name = name});
    EXPECT_THAT(compiled.error, HasSubstr("there is no target '" + name + "'"));
  }
}

}  // namespace
}  // namespace inlay::test
