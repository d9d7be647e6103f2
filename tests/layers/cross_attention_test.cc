#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>

#include "contraflow/layers/layers.h"
#include "tests/layers/formulas.h"
#include "tests/support/contexts.h"

namespace contraflow::test {
namespace {

// Rows 3 and 8 of x are padding, as are rows 0 and 5 of the memory. The last sequence sees nothing.
constexpr Segment kAsking[] = {{0, 3}, {4, 3}, {7, 1}}, kRemembered[] = {{1, 4}, {6, 5}, {11, 0}};

Matrix<float> WithRows(Matrix<float> x, size_t first, size_t second, float value) {
  for (const size_t row : {first, second}) std::fill_n(&x(row, 0), x.cols(), value);
  return x;
}

TEST(CrossAttention, MatchesItsFormulaWithDropoutAndPadding) {
  Parameters parameters;
  const CrossAttention layer(parameters, "cross",
                             {.hidden = 10,
                              .memory_size = 7,
                              .heads = 4,
                              .kv_heads = 2,
                              .head_size = 3,
                              .value_size = 5,
                              .qkv_bias = true,
                              .output_bias = true,
                              .attention_dropout = 0.2f});
  Scramble(parameters);
  parameters.Freeze(
      "k_proj.bias");  // it shifts all scores of a query alike, so its gradient is zero
  const Random dropout(5);
  const Matrix<float> x = Noise(9, 10, 1), memory = Noise(11, 7, 2), dy = Noise(9, 10, 3);
  const auto formula = [&](const Named& all, const Exact& rows, const Exact& remembered) {
    const AttentionOptions options = {.heads = 4,
                                      .causal = false,
                                      .dropout = DropoutSite("cross", 0.2f).mask(dropout),
                                      .segments = kAsking,
                                      .key_segments = kRemembered};
    const Exact mixed =
        twin::Attention(Affine(all, "cross.q_proj", rows), Affine(all, "cross.k_proj", remembered),
                        Affine(all, "cross.v_proj", remembered), options);
    return testing::Project(Affine(all, "cross.o_proj", mixed), WithRows(dy, 3, 8, 0));
  };
  Named fixed;
  for (const Parameter& parameter : parameters)
    fixed[parameter.name()] = Exact(Values(parameter.value()));
  ForEachTarget([&](Context& ctx) {
    Workspace workspace;
    const Pass pass = {.ctx = ctx, .workspace = workspace, .segments = kAsking, .dropout = dropout};
    Matrix<float> spoiled = WithRows(x, 3, 8, kNaN), spoiled_memory = WithRows(memory, 0, 5, kNaN),
                  y = x, dx = x, dmemory = memory;
    parameters.ClearGradients();
    const CrossAttention::Saved saved =
        layer.Apply(pass, spoiled, {spoiled_memory, kRemembered}, y);
    layer.ApplyVJP(pass, saved, WithRows(dy, 3, 8, kNaN), Overwrite(dx), Overwrite(dmemory));
    const auto of_parameters = testing::CheckParameters(
        [&](const Named& all) { return formula(all, Exact(Values(x)), Exact(Values(memory))); },
        parameters, {.max_elements = 8});
    const auto of_inputs =
        testing::CheckLoss([&](const auto&... inputs) { return formula(fixed, inputs...); },
                           {{"x", x, dx}, {"memory", memory, dmemory}}, {.max_elements = 8});
    EXPECT_TRUE(of_parameters.ok() && of_inputs.ok()) << of_parameters << of_inputs;
  });
}

TEST(CrossAttention, RefusesWhatDoesNotFitBeforeAnyGradientChanges) {
  Parameters parameters;
  EXPECT_TRUE(Refuses([&] { CrossAttention(parameters, "bad", {.hidden = 10, .heads = 3}); },
                      "divide hidden"));
  const CrossAttention layer(parameters, "cross", {.hidden = 10, .heads = 2});
  Context ctx;
  Workspace workspace;
  const Pass pass = {ctx, workspace};
  Matrix<float> x(9, 10), memory(11, 10), y = x;
  EXPECT_TRUE(Refuses([&] { layer.Apply(pass, x, {memory, kRemembered}, y); }, "the memory has 3"));
  const CrossAttention::Saved saved = layer.Apply(pass, x, {memory}, y);
  EXPECT_TRUE(Refuses([&] { layer.ApplyVJP(pass, saved, y, kSkip, Overwrite(y)); }, "dmemory"));
  EXPECT_TRUE(Refuses([&] { layer.ApplyVJP(pass, saved, y, kSkip, Overwrite(memory)); }, "share"));
  EXPECT_TRUE(GradientsOf(parameters).empty());
}

}  // namespace
}  // namespace contraflow::test
