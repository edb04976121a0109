// Quantized matrices and their products, against plain formulas in `double` and against other libraries' checkpoints.
#include <gmock/gmock.h>
#include <inlay/ops.h>
#include <inlay/safetensors.h>

#include <cmath>
#include <map>
#include <numeric>

#include "support/array.h"
#include "support/device_test.h"
#include "support/process.h"

namespace inlay::test {
namespace {

using ops::ScaleBlock;
using ::testing::HasSubstr;
using Format = ops::QuantizedFormat;

int64_t block_index(int64_t place, int64_t size) { return size == ScaleBlock::whole ? 0 : place / size; }
Shape block_of(const Shape& at, const ScaleBlock& block) {
  return {block_index(at[0], block.rows), block_index(at[1], block.columns)};
}
Shape blocks_of(const Shape& shape, const ScaleBlock& block) {
  const Shape last = block_of({shape[0] - 1, shape[1] - 1}, block);
  return {last[0] + 1, last[1] + 1};
}

Array product(const Array& x, const Array& weight) {
  const int64_t inputs = x.shape[1];
  return {{x.shape[0], weight.shape[0]}, [&](const Shape& at) {
            const double* row = x.values.data() + at[0] * inputs;
            return std::inner_product(row, row + inputs, weight.values.data() + at[1] * inputs, 0.0);
          }};
}

/// A matrix, and the elements that it stands for.
struct Sample {
  ops::Quantized matrix;
  Array elements;
};

class Quantization : public DeviceTest {
 protected:
  /// Converts on the CPU, to spare the other devices a kernel.
  Tensor upload(const Array& array, DType dtype) const {
    return Tensor::from(array.values, array.shape, Device::cpu()).to(dtype).to(device());
  }
  static Array download(const Tensor& tensor) { return Array(tensor.to(Device::cpu())); }

  /// Small integers times powers of two, so that every product and sum is exact. `dtype` is `i32` for 4-bit levels.
  Sample sample(const Shape& shape, DType dtype, const ScaleBlock& block, DType scale_dtype = f32, unsigned seed = 1) {
    const Shape counts = blocks_of(shape, block);
    const Array scales = Array::whole(counts, -3, 0, seed).map([](double power) { return std::exp2(power); });
    const Array zeros = dtype == i32 ? Array::whole(counts, 0, 15, seed + 1) : Array::full(counts, 0);
    const Array values = dtype == i32 ? Array::whole(shape, 0, 15, seed + 2) : Array::whole(shape, -4, 4, seed + 2);
    auto by_columns = [&](const Array& array, DType to) {
      const Array transposed({counts[1], counts[0]}, [&](const Shape& at) { return array[{at[1], at[0]}]; });
      return upload(transposed, to).transposed(0, 1);
    };
    ops::Quantized matrix = {upload(values, dtype == i32 ? u8 : dtype), by_columns(scales, scale_dtype), block};
    if (dtype == i32) {
      matrix.values = ops::pack_levels(matrix.values);
      matrix.columns = shape[1];
      matrix.zeros = by_columns(zeros, u8);
    }
    return {matrix, {shape, [&](const Shape& at) {
                       return (values[at] - zeros[block_of(at, block)]) * scales[block_of(at, block)];
                     }}};
  }

  void expect_product(int64_t rows, DType dtype, const Sample& weight) {
    const Array x = Array::whole({rows, weight.elements.shape[1]}, -2, 2, 9);
    const Guarded out({rows, weight.elements.shape[0]}, f32, device());
    ops::quantized_linear(upload(x, dtype), weight.matrix, {}, {.out = out.tensor()});
    EXPECT_TRUE(matches(out, product(x, weight.elements))) << rows << " rows";
  }

  void expect_product(const Sample& x, const Sample& weight) {
    const Guarded out({x.elements.shape[0], weight.elements.shape[0]}, f32, device());
    ops::quantized_linear(x.matrix, weight.matrix, {}, {.out = out.tensor()});
    EXPECT_TRUE(matches(out, product(x.elements, weight.elements)));
  }

  /// Each scale must fit its block, and each value must be the nearest to its element over that scale.
  void expect_nearest(const Shape& shape, Format format, const ScaleBlock& block) {
    Array x = Array::noise(shape, f32, 3);
    for (int64_t k = 0; k < shape[1]; ++k) x[{1, k}] = 0;
    const ops::Quantized matrix = ops::quantize(upload(x, f32), format, {.block = block});
    Array low = Array::full(blocks_of(shape, block), 0), high = low;
    for (const Shape& at : indices_of(shape)) {
      low[block_of(at, block)] = std::min(low[block_of(at, block)], x[at]);
      high[block_of(at, block)] = std::max(high[block_of(at, block)], x[at]);
    }
    const std::map<Format, double> extremes = {{Format::f8e4m3, 448}, {Format::f8e5m2, 57344}, {Format::int8, 127},
                                               {Format::int4, 7.5},   {Format::uint4, 15},     {Format::nf4, 1}};
    const Array scales = download(matrix.scales), fitting(low.shape, [&](const Shape& at) {
      return (format == Format::uint4 ? high[at] - low[at] : std::max(high[at], -low[at])) / extremes.at(format);
    });
    ASSERT_TRUE(matches(scales, fitting, {1e-37, 2e-7}));

    const std::vector<double> table = matrix.table ? download(*matrix.table).values : std::vector<double>();
    const Array want(shape, [&](const Shape& at) -> double {
      const Shape own = block_of(at, block);
      const double scale = scales[own], ratio = static_cast<float>(x[at] / scale);
      const double zero = format == Format::uint4 ? std::nearbyint(-low[own] / scale) : 8;
      auto distance = [&](double value) { return std::abs(value - ratio); };
      if (format == Format::nf4) return scale * std::ranges::min(table, {}, distance);
      if (format == Format::int8) return scale * std::nearbyint(ratio);
      if (matrix.values.dtype() == i32) return scale * (std::clamp(std::nearbyint(ratio) + zero, 0.0, 15.0) - zero);
      return scale * static_cast<double>(rounded(ratio, matrix.values.dtype()));
    });
    EXPECT_TRUE(matches(widened(matrix), want, {0, 2e-7})) << static_cast<int>(format);
  }

  /// On the CPU, where a kernel compiles soonest.
  static Array widened(ops::Quantized matrix) {
    for (Tensor* part : {&matrix.values, &matrix.scales}) *part = part->to(Device::cpu());
    for (std::optional<Tensor>* part : {&matrix.zeros, &matrix.table, &matrix.order}) {
      if (*part) *part = (*part)->to(Device::cpu());
    }
    return Array(ops::dequantize(matrix, f32));
  }

  static const Safetensors& checkpoint() {
    static const Safetensors file(sibling("../test-models/quantized.safetensors"));
    return file;
  }

  /// From that file, but for the tensors in `changed`, where an unassigned one is left out.
  ops::Quantized read(const std::string& layer, const std::string& config = "",
                      const std::map<std::string, Tensor>& changed = {}) const {
    auto find = [&](const std::string& name) -> std::optional<Tensor> {
      if (changed.contains(name)) return changed.at(name).defined() ? std::optional(changed.at(name)) : std::nullopt;
      return checkpoint().contains(name) ? std::optional(checkpoint().read(name, device())) : std::nullopt;
    };
    return ops::read_quantized(find, layer, config.empty() ? checkpoint().metadata().at(layer) : config);
  }

  static Array expected(const std::string& layer) {
    return Array(checkpoint().read(layer + ".expected", Device::cpu()));
  }
};
INLAY_ON_EACH_DEVICE(Quantization);

TEST_P(Quantization, FourBitWeights) {
  const Sample weight = sample({80, 1408}, i32, ScaleBlock::group(128), bf16);
  for (int64_t rows : {1, 13, 272}) expect_product(rows, bf16, weight);
  const Guarded out(weight.elements.shape, bf16, device());
  ops::dequantize(weight.matrix, bf16, {.out = out.tensor()});
  EXPECT_TRUE(matches(out, weight.elements));
}

TEST_P(Quantization, RaggedGroupsAndATable) {
  expect_product(5, f16, sample({19, 203}, i32, ScaleBlock::group(48)));

  const Array table({16}, [](const Shape& at) { return static_cast<double>(at[0] * 7 % 16 - 5); });
  const Array levels = Array::whole({48, 320}, 0, 15, 2);
  const ops::Quantized matrix = {.values = ops::pack_levels(upload(levels, u8)),
                                 .scales = upload(Array::full({48, 5}, 0.5), f32),
                                 .block = ScaleBlock::group(64),
                                 .table = upload(table, f32)};
  expect_product(9, bf16, {matrix, levels.map([&](double level) { return table.values[std::lround(level)] / 2; })});
}

TEST_P(Quantization, EightBitWeights) {
  expect_product(7, bf16, sample({70, 272}, i8, ScaleBlock::row()));
  expect_product(40, f16, sample({200, 272}, f8e4m3, {128, 128}));
}

TEST_P(Quantization, EightBitProducts) {
  expect_product(sample({144, 400}, f8e4m3, ScaleBlock::group(128), f32, 4), sample({272, 400}, f8e4m3, {128, 128}));
  expect_product(sample({9, 400}, f8e5m2, ScaleBlock::tensor(), f32, 4), sample({80, 400}, f8e4m3, ScaleBlock::row()));
  expect_product(sample({70, 144}, i8, ScaleBlock::row(), f32, 4), sample({48, 144}, i8, ScaleBlock::tensor()));
}

TEST_P(Quantization, EightBitProductsOfSeveralWaves) {
  if (!device().target().has_warpgroup_mma) GTEST_SKIP() << "Only Hopper deals these tiles in other ways.";
  // All rows of the weight are one, so that the reference is cheap.
  auto check = [&](int64_t rows, int64_t outputs, int64_t inputs) {
    const Sample x = sample({rows, inputs}, f8e4m3, ScaleBlock::group(128), f32, 4);
    const Sample row = sample({1, inputs}, f8e4m3, ScaleBlock::tensor());
    const ops::Quantized weight = {row.matrix.values.broadcast({outputs, inputs}).clone(), row.matrix.scales};
    const Guarded out({rows, outputs}, f32, device());
    ops::quantized_linear(x.matrix, weight, {}, {.out = out.tensor()});
    const Array column = product(x.elements, row.elements);
    EXPECT_TRUE(matches(out, {{rows, outputs}, [&](const Shape& at) { return column[{at[0], 0}]; }}));
  };
  check(128, 128 * (3 * device().cores() + 1), 6144);  // Stream K.
  check(1000, 128 * cdiv(device().cores(), 3), 256);   // Pairs of programs.
}

TEST(QuantizedSums, OfIntegersDoNotOverflow) {
  const ops::Quantized row = {Tensor::full({1, 1 << 18}, -128, i8, Device::cpu()),
                              Tensor::full({}, 1, f32, Device::cpu())};
  EXPECT_EQ(ops::quantized_linear(row, row, {}, {.dtype = f32}).to_vector<double>()[0], 0x1p32);
}

TEST_P(Quantization, TheEpilogueAndLeadingAxes) {
  const Sample weight = sample({24, 64}, i8, ScaleBlock::tensor());
  const Array x = Array::whole({6, 64}, -2, 2, 5), bias = Array::whole({24}, -9, 9, 6),
              sums = product(x, weight.elements);
  const Array residual = Array::whole({2, 3, 24}, -9, 9, 7);
  const Filled out(residual, f32, device());
  ops::quantized_linear(upload(x, f32).reshape({2, 3, 64}), weight.matrix, upload(bias, f16),
                        {.activation = ops::Activation::relu, .residual = out.tensor(), .out = out.tensor()});
  EXPECT_TRUE(matches(out, {residual.shape, [&](const Shape& at) {
                              return std::max(sums[{3 * at[0] + at[1], at[2]}] + bias[{at[2]}], 0.0) + residual[at];
                            }}));
}

TEST_P(Quantization, RoundsToTheNearestValues) {
  expect_nearest({37, 300}, Format::f8e4m3, ScaleBlock::group(128));
  expect_nearest({5, 300}, Format::int8, ScaleBlock::row());
  expect_nearest({150, 500}, Format::f8e5m2, ScaleBlock::tensor());
  expect_nearest({21, 150}, Format::uint4, ScaleBlock::group(64));
  if (!device().target().is_cpu()) return;  // The same kernels, with other constants.
  expect_nearest({150, 200}, Format::f8e4m3, {128, 128});
  expect_nearest({21, 150}, Format::int4, ScaleBlock::row());
  expect_nearest({21, 150}, Format::nf4, ScaleBlock::group(64));
  expect_nearest({2, 40000}, Format::int8, ScaleBlock::row());
}

TEST(Quantize, FixedScalesSaturateAndNaNSpreads) {
  const Tensor x = Tensor::from(std::vector<float>{1.25, -1000, 0.75, NAN, 1, 2}, {2, 3}, Device::cpu());
  const ops::Quantized fixed = ops::quantize(
      x.select(0, 0), Format::int8, {.block = ScaleBlock::tensor(), .scales = Tensor::full({}, 0.5, f32, x.device())});
  EXPECT_THAT(fixed.values.to_vector<int>(), ::testing::ElementsAre(2, -127, 2));
  for (Format format : {Format::int8, Format::uint4}) {
    const Array back(ops::dequantize(ops::quantize(x, format), f32));
    for (const Shape& at : indices_of(back.shape)) EXPECT_EQ(std::isnan(back[at]), at[0] == 1);
  }
}

TEST(Quantize, TakesEmptyTensors) {
  for (Format format : {Format::int8, Format::uint4}) {
    auto none = [](const Shape& shape) { return Tensor::empty(shape, f32, Device::cpu()); };
    EXPECT_EQ(ops::dequantize(ops::quantize(none({0, 8}), format), f32).shape(), (Shape{0, 8}));
    const Tensor sums = ops::quantized_linear(none({2, 0}), ops::quantize(none({3, 0}), format));
    EXPECT_TRUE(matches(Array(sums), Array::full({2, 3}, 0)));
  }
}

TEST_P(Quantization, ReadsCheckpointsAsTheirLibrariesDo) {
  for (const auto& [layer, config] : checkpoint().metadata()) {
    if (!device().target().is_cpu() && layer != "gptq_act_order" && layer != "awq" && layer != "nf4_nested") continue;
    // What they give has been rounded to `f16`.
    EXPECT_TRUE(matches(widened(read(layer)), expected(layer), {0x1p-25, 0x1p-11 * 1.001})) << layer;
  }
  const Array x = Array::noise({3, 160}, f16, 1);
  EXPECT_TRUE(matches(download(ops::quantized_linear(upload(x, f16), read("gptq_act_order"))),
                      product(x, expected("gptq_act_order")), {1e-3, 1e-3}));
}

TEST_P(Quantization, ReadsEachKindOfGptqZeroPoints) {
  auto zeros = [&](uint32_t word, const std::string& settings) {
    const Tensor qzeros = Tensor::from(std::vector<uint32_t>(20, word), {5, 4}, device()).bitcast(i32);
    const std::string config = R"({"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 32)";
    const ops::Quantized weight = read("gptq", config + settings + "}}", {{"gptq.qzeros", qzeros}});
    return weight.zeros.value_or(Tensor()).to(Device::cpu()).select(1, 0).slice(0, 0, 8).to_vector<int>();
  };
  const std::vector<int> want = {3, 0, 5, 15, 0, 0, 1, 8};
  EXPECT_EQ(zeros(0x8100F503, R"(, "checkpoint_format": "gptq_v2")"), want);
  EXPECT_EQ(zeros(0x70FFE4F2, ""), want);
  EXPECT_EQ(zeros(0x8100F503 - 0x11111111, R"(, "meta": {"quantizer": ["gptqmodel:2.2.0"]})"), want);
}

TEST_P(Quantization, ReadsFp8Checkpoints) {
  const Sample weight = sample({40, 48}, f8e4m3, {32, 16});
  const ops::Quantized found = read("w", R"({"quant_method": "fp8", "weight_block_size": [32, 16]})",
                                    {{"w.weight", weight.matrix.values}, {"w.weight_scale_inv", weight.matrix.scales}});
  EXPECT_TRUE(matches(widened(found), weight.elements));
}

TEST_P(Quantization, SaysWhatIsWrongWithACheckpoint) {
  auto error = [&](const std::string& layer, const std::string& config,
                   const std::map<std::string, Tensor>& changed = {}) {
    return error_of([&] { read(layer, config, changed); });
  };
  EXPECT_THAT(error("gptq", "{"), HasSubstr("the config is not a JSON object"));
  EXPECT_THAT(error("gptq", R"({"quant_method": "hqq"})"), HasSubstr("not 'hqq'"));
  EXPECT_THAT(error("gptq", R"({"quant_method": "gptq", "bits": 8})"), HasSubstr("must have 4 bits, not 8"));
  EXPECT_THAT(error("gptq", R"({"quant_method": "gptq", "bits": "4"})"), HasSubstr("'bits' cannot be \"4\""));
  EXPECT_THAT(error("awq", R"({"quant_method": "awq", "bits": 4, "version": "GEMV"})"), HasSubstr("not 'gemv'"));
  EXPECT_THAT(error("awq", R"({"quant_method": "awq", "bits": 4, "group_size": 64})"),
              HasSubstr("awq.scales, f16[5, 32], must have the shape [3, 32]"));
  EXPECT_THAT(error("awq", "", {{"awq.qzeros", {}}}), HasSubstr("no tensor 'awq.qzeros'"));
  EXPECT_THAT(error("gptq_act_order", "", {{"gptq_act_order.g_idx", {}}}), HasSubstr("desc_act is set"));
  EXPECT_THAT(error("gptq", "", {{"gptq.g_idx", upload(Array::whole({160}, 0, 4, 1), i32)}}),
              HasSubstr("equally many"));
  EXPECT_THAT(error("nf4", "", {{"nf4.weight", Tensor::empty({9}, u8, device())}}), HasSubstr("of the shape [8,128]"));
}

TEST(QuantizedLinear, SaysWhatDoesNotFit) {
  auto tensor = [](const Shape& shape, DType dtype) { return Tensor::zeros(shape, dtype, Device::cpu()); };
  auto error = [](const auto& x, const ops::Quantized& weight) {
    return error_of([&] { ops::quantized_linear(x, weight); });
  };
  const Tensor x = tensor({2, 64}, f16), bytes = tensor({8, 64}, i8), words = tensor({8, 8}, i32),
               one = tensor({}, f32);
  EXPECT_THAT(error(tensor({2, 60}, f16), {bytes, one}),
              HasSubstr("weight, of the shape [8, 64], must be [outputs, 60]"));
  EXPECT_THAT(error(x, {tensor({8, 64}, f16), one}), HasSubstr("weight.values, f16[8, 64], must be f8e4m3"));
  EXPECT_THAT(
      error(x, {bytes, tensor({2, 8}, f32), ScaleBlock::group(32)}),
      HasSubstr("weight.scales, f32[2, 8], must have the shape [8, 2], for [8, 64] elements in blocks of [1, 32]"));
  EXPECT_THAT(error(x, {bytes, tensor({1, 8}, f32)}), HasSubstr("must have the shape [8, 1]"));
  EXPECT_THAT(error(x, {bytes, one, ScaleBlock::group(0)}),
              HasSubstr("weight.block, [1, 0], must have positive sizes"));
  EXPECT_THAT(error(x, {.values = words, .scales = one, .columns = 65}), HasSubstr("does not fit 65 columns"));
  EXPECT_THAT(error(x, {.values = words, .scales = one, .zeros = tensor({8}, u8)}), HasSubstr("weight.zeros"));
  EXPECT_THAT(error(x, {.values = bytes, .scales = one, .zeros = tensor({}, u8)}), HasSubstr("takes no zeros"));
  EXPECT_THAT(error(ops::Quantized{bytes, one}, {words, one}), HasSubstr("both be i8, not i8 and i32"));
  EXPECT_THAT(error(ops::Quantized{bytes, tensor({8, 4}, f32), ScaleBlock::group(16)}, {bytes, one}),
              HasSubstr("a multiple of 32, not 16"));
  EXPECT_THAT(error_of([] { ops::pack_levels(Tensor::full({8}, 16, i32, Device::cpu())).to_vector<int>(); }),
              HasSubstr("a level is not from 0 to 15"));
}

}  // namespace
}  // namespace inlay::test
