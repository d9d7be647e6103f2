// The other tests of this folder give each op dynamic extents; these give it static ones.

#include <gtest/gtest.h>

#include "tests/support/contexts.h"
#include "tests/support/static_ops.h"

namespace contraflow::test {
namespace {

TEST(StaticExtents, BasicOps) {
  ForEachTarget([](Context& ctx) { ExpectStaticBasicOps(ctx); });
}

TEST(StaticExtents, MixedWithDynamicOnes) {
  ForEachTarget([](Context& ctx) {
    Tensor<float, 7, 5> w, dw;
    Tensor<float, kDynamic, 5> x(3), dx(3);
    Tensor<float, kDynamic, 7> dy(3), too_long(4);
    for (const AnyView each : {AnyView(w), AnyView(x), AnyView(dy)}) {
      testing::FillNormal(each, Random(each.size()));
    }
    MatMulVJP(ctx, w, x, dy, Accumulate(dw), Overwrite(dx));
    const auto forward = [](const auto&... t) { return twin::MatMul(t...); };
    EXPECT_TRUE(testing::CheckVJP(forward, {{"w", w, dw}, {"x", x, dx}}, dy).ok());
    EXPECT_TRUE(Refuses([&] { MatMul(ctx, w, x, too_long); }, "y is [4, 7] and x is [3, 5]"));
  });
}

TEST(StaticExtents, StackedProducts) {
  ForEachTarget([](Context& ctx) {
    Variable<2, 3, 5> a("a");
    Variable<2, 5, 4> b("b");
    Variable<2, 3, 4> c("c");
    BatchedMatMul(ctx, 0.5f, a.value, b.value, c.value);
    BatchedMatMulVJP(ctx, 0.5f, a.value, b.value, c.gradient, a.Overwritten(), b.Overwritten());
    ExpectAsTwin([](const auto&... t) { return twin::BatchedMatMul(2, 0.5, t...); }, c, a, b);

    Variable<6> bias("bias");
    Variable<4, 10> x("x");
    Variable<4, 6> y("y");
    BlockDiagonalMatMul(ctx, a.value, bias.value, x.value, y.value);
    BlockDiagonalMatMulVJP(ctx, a.value, x.value, y.gradient, a.Overwritten(), bias.Overwritten(),
                           x.Overwritten());
    ExpectAsTwin([](const auto&... t) { return twin::BlockDiagonalMatMul(2, t...); }, y, a, bias,
                 x);
  });
}

TEST(StaticExtents, Pointwise) {
  ForEachTarget([](Context& ctx) {
    Variable<2, 9> a("a"), b("b"), y("y");
    Add(ctx, a.value, b.value, y.value);
    AddVJP(ctx, y.gradient, a.Overwritten(), b.Overwritten());
    ExpectAsTwin([](const auto&... t) { return twin::Add(t...); }, y, a, b);
    Multiply(ctx, a.value, b.value, y.value);
    MultiplyVJP(ctx, a.value, b.value, y.gradient, a.Overwritten(), b.Overwritten());
    ExpectAsTwin([](const auto&... t) { return twin::Multiply(t...); }, y, a, b);
    GatedGelu(ctx, a.value, b.value, y.value);
    GatedGeluVJP(ctx, a.value, b.value, y.gradient, a.Overwritten(), b.Overwritten());
    ExpectAsTwin([](const auto&... t) { return twin::GatedGelu(t...); }, y, a, b);
    GatedSilu(ctx, a.value, b.value, y.value);
    GatedSiluVJP(ctx, a.value, b.value, y.gradient, a.Overwritten(), b.Overwritten());
    ExpectAsTwin([](const auto&... t) { return twin::GatedSilu(t...); }, y, a, b);

    // One chain through the ops of one input, and back.
    const DropoutMask mask = {0.25f};
    Tensor<float, 2, 9> silu, tanh, d;
    Silu(ctx, a.value, silu);
    Tanh(ctx, silu, tanh);
    Sigmoid(ctx, tanh, d);
    Scale(ctx, 3, d, d);
    Dropout(ctx, mask, d, d);
    Copy(ctx, d, y.value);
    CopyVJP(ctx, y.gradient, Overwrite(d));
    DropoutVJP(ctx, mask, d, Overwrite(d));
    ScaleVJP(ctx, 3, d, Overwrite(d));
    SigmoidVJP(ctx, tanh, d, Overwrite(d));
    TanhVJP(ctx, silu, d, Overwrite(d));
    SiluVJP(ctx, a.value, d, a.Overwritten());
    const auto chain = [&](const auto& t) {
      return twin::Dropout(mask, twin::Scale(3, twin::Sigmoid(twin::Tanh(twin::Silu(t)))));
    };
    ExpectAsTwin(chain, y, a);
  });
}

TEST(StaticExtents, LayerNorm) {
  ForEachTarget([](Context& ctx) {
    Variable<19> gain("gain"), bias("bias");
    Variable<3, 19> x("x"), y("y");
    Tensor<float, 3> mean, inverse;
    LayerNorm(ctx, gain.value, bias.value, x.value, y.value, mean, inverse);
    LayerNormVJP(ctx, gain.value, x.value, mean, inverse, y.gradient, gain.Overwritten(),
                 bias.Overwritten(), x.Overwritten());
    ExpectAsTwin([](const auto&... t) { return twin::LayerNorm(t...); }, y, gain, bias, x);
  });
}

TEST(StaticExtents, LookupsAndHeadLoss) {
  ForEachTarget([](Context& ctx) {
    const Token tokens[] = {4, 1, 4}, positions[] = {0, 1, 0};
    Variable<5, 9> table("table");
    Variable<2, 9> places("places");
    Variable<3, 9> x("x");
    Embedding(ctx, table.value, tokens, x.value);
    AddPositions(ctx, places.value, positions, x.value);
    AddPositionsVJP(ctx, positions, x.gradient, places.Overwritten());
    EmbeddingVJP(ctx, tokens, x.gradient, table.Overwritten());
    const auto embed = [&](const auto& words, const auto& steps) {
      return twin::AddPositions(steps, positions, twin::Embedding(words, tokens));
    };
    ExpectAsTwin(embed, x, table, places);

    const Loss loss = HeadLoss(ctx, table.value, x.value, positions);
    HeadLossVJP(ctx, table.value, x.value, positions, table.Overwritten(), x.Overwritten());
    ExpectLossAsTwin([&](const auto&... t) { return twin::HeadLoss(t..., positions); }, loss, table,
                     x);
  });
}

TEST(StaticExtents, Attention) {
  ForEachTarget([](Context& ctx) {
    const AttentionOptions options = {.heads = 4};
    Variable<5, 12> q("q"), out("out");
    Variable<5, 6> k("k"), v("v");
    Tensor<float, 5, 4> saved;
    Attention(ctx, q.value, k.value, v.value, out.value, saved, options);
    AttentionVJP(ctx, q.value, k.value, v.value, out.value, saved, out.gradient, q.Overwritten(),
                 k.Overwritten(), v.Overwritten(), options);
    ExpectAsTwin([&](const auto&... t) { return twin::Attention(t..., options); }, out, q, k, v);
  });
}

TEST(StaticExtents, AdditivePooling) {
  ForEachTarget([](Context& ctx) {
    const Segment segments[] = {{0, 3}, {3, 4}};
    Variable<5> v("v");
    Variable<7, 5> keys("keys");
    Variable<2, 5> queries("queries");
    Variable<7, 3> values("values");
    Variable<2, 3> context("context");
    Tensor<float, 7> weights;
    AdditivePooling(ctx, segments, v.value, keys.value, queries.value, values.value, weights,
                    context.value);
    AdditivePoolingVJP(ctx, segments, v.value, keys.value, queries.value, values.value, weights,
                       context.gradient, v.Overwritten(), keys.Overwritten(), queries.Overwritten(),
                       values.Overwritten());
    ExpectAsTwin([&](const auto&... t) { return twin::AdditivePooling(segments, t...).context; },
                 context, v, keys, queries, values);
  });
}

TEST(StaticExtents, GatedDeltaRule) {
  ForEachTarget([](Context& ctx) {
    Variable<5, 6> q("q"), k("k");
    Variable<5, 10> v("v"), y("y");
    Variable<5, 2> decay("log_decay"), beta("beta");
    testing::FillNormal(decay.value, Random(), 0.1f, -0.5f);
    GatedDeltaRule(ctx, q.value, k.value, v.value, decay.value, beta.value, y.value);
    GatedDeltaRuleVJP(ctx, q.value, k.value, v.value, decay.value, beta.value, y.gradient,
                      q.Overwritten(), k.Overwritten(), v.Overwritten(), decay.Overwritten(),
                      beta.Overwritten());
    ExpectAsTwin([](const auto&... t) { return twin::GatedDeltaRule(t...); }, y, q, k, v, decay,
                 beta);
  });
}

TEST(StaticExtents, Recurrences) {
  ForEachTarget([](Context& ctx) {
    Variable<3, 9> w("w");
    Variable<9> bias("bias"), decay("decay");
    Variable<5, 9> x("x"), input("input_gate"), recurrence("recurrence_gate"), y("y");
    CausalConvolution(ctx, w.value, bias.value, x.value, y.value);
    CausalConvolutionVJP(ctx, w.value, x.value, y.gradient, w.Overwritten(), bias.Overwritten(),
                         x.Overwritten());
    ExpectAsTwin([](const auto&... t) { return twin::CausalConvolution(t...); }, y, w, bias, x);

    RgLru(ctx, decay.value, x.value, input.value, recurrence.value, y.value);
    RgLruVJP(ctx, decay.value, x.value, input.value, recurrence.value, y.value, y.gradient,
             decay.Overwritten(), x.Overwritten(), input.Overwritten(), recurrence.Overwritten());
    ExpectAsTwin([](const auto&... t) { return twin::RgLru(t...); }, y, decay, x, input,
                 recurrence);
  });
}

}  // namespace
}  // namespace contraflow::test
