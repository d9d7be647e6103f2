// Every op and VJP beside its twin, which pins the order of their arguments; and the checker.

#include <gtest/gtest.h>

#include <complex>
#include <concepts>
#include <cstddef>
#include <functional>
#include <sstream>
#include <vector>

#include "contraflow/contraflow.h"
#include "contraflow/testing.h"
#include "tests/released/support.h"

namespace released::ops {
namespace {

namespace check = cf::testing;
namespace twin = check::twin;
using Array = check::Array<double>;
using Arrays = const std::vector<Array>&;

template <size_t... kExtents>
struct Variable {
  explicit Variable(const char* label) : name(label) {
    check::FillNormal(value, cf::Random(1).Fork(name));
    check::FillNormal(d, cf::Random(2).Fork(name));
  }
  auto out() { return cf::Overwrite(d); }
  // NOLINTNEXTLINE(google-explicit-constructor)
  operator check::CheckedTensor() const { return {name, value, d}; }

  const char* name;
  cf::Tensor<float, kExtents...> value, d;
};

void ExpectSame(const Array& values, const Array& expected) {
  ASSERT_EQ(values.size(), expected.size());
  for (size_t i = 0; i < values.size(); ++i) ASSERT_PRED2(Close, values[i], expected[i]);
}

// Central differences need one instantiation for all ops, which keeps the compile short.
void ExpectOp(const char* op, const check::CheckedTensor& y,
              const std::vector<check::CheckedTensor>& inputs,
              const std::function<Array(Arrays)>& forward) {
  SCOPED_TRACE(op);
  std::vector<Array> values;
  values.reserve(inputs.size());
  for (const check::CheckedTensor& input : inputs) values.push_back(input.value);
  ExpectSame(y.value, forward(values));
  const auto loss = [&](Arrays in) { return check::Project(forward(in), y.gradient); };
  const check::GradientReport report =
      check::CheckGradients<check::Method::kCentralDifference>(loss, inputs, {.tolerance = 1e-4});
  EXPECT_TRUE(report.ok()) << report;
}

check::CheckedTensor Scalar(const cf::Loss& loss) {
  return {"loss", {1, 1, {loss.sum}}, {1, 1, {1}}};
}

class Ops : public WithContext {
 protected:
  Variable<6, 4> x{"x"}, b{"b"}, c{"c"}, y{"y"};
  Variable<4, 4> w{"w"};
  Variable<4> gain{"gain"}, bias{"bias"};
  const std::vector<cf::Segment> segments = {{0, 4}, {4, 2}};
  const Tokens ids = {0, 1, 2, 3, 0, 1};
};

TEST_F(Ops, Products) {
  cf::MatMul(ctx, w.value, x.value, y.value);
  cf::MatMulVJP(ctx, w.value, x.value, y.d, w.out(), x.out());
  ExpectOp("MatMul", y, {w, x}, [](Arrays in) { return twin::MatMul(in[0], in[1]); });
  cf::MatMul(ctx, w.value, bias.value, x.value, y.value);
  cf::MatMulVJP(ctx, w.value, x.value, y.d, w.out(), bias.out(), x.out());
  ExpectOp("with bias", y, {w, bias, x},
           [](Arrays in) { return twin::MatMul(in[0], in[1], in[2]); });
  const Array once = x.d;
  cf::MatMulVJP(ctx, w.value, x.value, y.d, cf::kSkip, cf::Accumulate(x.d));
  ExpectSame(x.d, twin::Scale(2, once));
  EXPECT_THROW(cf::MatMul(ctx, w.value, x.value, cf::Matrix<float>(5, 4)), cf::Error);

  Variable<2, 4, 2> heads("heads");
  cf::MultiHeadMatMul(ctx, heads.value, x.value, y.value);
  cf::MultiHeadMatMulVJP(ctx, heads.value, x.value, y.d, heads.out(), x.out());
  ExpectOp("MultiHeadMatMul", y, {heads, x},
           [](Arrays in) { return twin::MultiHeadMatMul(2, in[0], in[1]); });

  Variable<2, 2, 2> p("p"), q("q"), r("r");
  cf::BlockDiagonalMatMul(ctx, p.value, {}, x.value, y.value);
  ExpectSame(y.value, twin::BlockDiagonalMatMul<double>(2, p.value, {}, x.value));
  cf::BlockDiagonalMatMul(ctx, p.value, bias.value, x.value, y.value);
  cf::BlockDiagonalMatMulVJP(ctx, p.value, x.value, y.d, p.out(), bias.out(), x.out());
  ExpectOp("BlockDiagonalMatMul", y, {p, bias, x},
           [](Arrays in) { return twin::BlockDiagonalMatMul(2, in[0], in[1], in[2]); });
  cf::BatchedMatMul(ctx, 3, p.value, q.value, r.value);
  cf::BatchedMatMulVJP(ctx, 3, p.value, q.value, r.d, p.out(), q.out());
  ExpectOp("BatchedMatMul", r, {p, q},
           [](Arrays in) { return twin::BatchedMatMul(2, 3, in[0], in[1]); });
  cf::BatchedMatMul(ctx, 3, p.value, q.value, r.value, cf::kTransposed);
  cf::BatchedMatMulVJP(ctx, 3, p.value, q.value, r.d, p.out(), q.out(), cf::TransposedTag());
  ExpectOp("transposed", r, {p, q},
           [](Arrays in) { return twin::BatchedMatMul(2, 3, in[0], in[1], true); });
}

TEST_F(Ops, Arithmetic) {
  cf::Copy(ctx, x.value, y.value);
  cf::CopyVJP(ctx, y.d, x.out());
  ExpectOp("Copy", y, {x}, [](Arrays in) { return in[0]; });
  cf::Scale(ctx, 3, x.value, y.value);
  cf::ScaleVJP(ctx, 3, y.d, x.out());
  ExpectOp("Scale", y, {x}, [](Arrays in) { return twin::Scale(3, in[0]); });
  cf::Add(ctx, x.value, b.value, y.value);
  cf::AddVJP(ctx, y.d, x.out(), b.out());
  ExpectOp("Add", y, {x, b}, [](Arrays in) { return twin::Add(in[0], in[1]); });
  cf::Multiply(ctx, x.value, b.value, y.value);
  cf::MultiplyVJP(ctx, x.value, b.value, y.d, x.out(), b.out());
  ExpectOp("Multiply", y, {x, b}, [](Arrays in) { return twin::Multiply(in[0], in[1]); });
  cf::Softcap(ctx, 2, x.value, y.value);
  cf::SoftcapVJP(ctx, 2, x.value, y.d, x.out());
  ExpectOp("Softcap", y, {x}, [](Arrays in) { return twin::Softcap(2, in[0]); });
  const cf::DropoutMask mask = {0.25f, cf::Random(3)};
  cf::Dropout(ctx, mask, x.value, y.value);
  cf::DropoutVJP(ctx, mask, y.d, x.out());
  ExpectOp("Dropout", y, {x}, [&](Arrays in) { return twin::Dropout(mask, in[0]); });
}

TEST_F(Ops, Activations) {
  static constexpr auto kTanh = cf::GeluForm::kTanh, kErf = cf::GeluForm::kErf;
  cf::Gelu(ctx, x.value, y.value);
  cf::GeluVJP(ctx, x.value, y.d, x.out());
  ExpectOp("Gelu", y, {x}, [](Arrays in) { return twin::Gelu(in[0], kTanh); });
  ExpectSame(y.value, twin::Gelu<double>(x.value));
  cf::Gelu(ctx, x.value, y.value, kErf);
  cf::GeluVJP(ctx, x.value, y.d, x.out(), kErf);
  ExpectOp("Gelu, erf", y, {x}, [](Arrays in) { return twin::Gelu(in[0], kErf); });
  cf::Silu(ctx, x.value, y.value);
  cf::SiluVJP(ctx, x.value, y.d, x.out());
  ExpectOp("Silu", y, {x}, [](Arrays in) { return twin::Silu(in[0]); });
  cf::Tanh(ctx, x.value, y.value);
  cf::TanhVJP(ctx, x.value, y.d, x.out());
  ExpectOp("Tanh", y, {x}, [](Arrays in) { return twin::Tanh(in[0]); });
  cf::Sigmoid(ctx, x.value, y.value);
  cf::SigmoidVJP(ctx, x.value, y.d, x.out());
  ExpectOp("Sigmoid", y, {x}, [](Arrays in) { return twin::Sigmoid(in[0]); });

  cf::GatedGelu(ctx, x.value, b.value, y.value);
  cf::GatedGeluVJP(ctx, x.value, b.value, y.d, x.out(), b.out());
  ExpectOp("GatedGelu", y, {x, b}, [](Arrays in) { return twin::GatedGelu(in[0], in[1], kTanh); });
  ExpectSame(y.value, twin::GatedGelu<double>(x.value, b.value));
  cf::GatedGelu(ctx, x.value, b.value, y.value, kErf);
  cf::GatedGeluVJP(ctx, x.value, b.value, y.d, x.out(), b.out(), kErf);
  ExpectOp("GatedGelu, erf", y, {x, b},
           [](Arrays in) { return twin::GatedGelu(in[0], in[1], kErf); });
  cf::GatedSilu(ctx, x.value, b.value, y.value);
  cf::GatedSiluVJP(ctx, x.value, b.value, y.d, x.out(), b.out());
  ExpectOp("GatedSilu", y, {x, b}, [](Arrays in) { return twin::GatedSilu(in[0], in[1]); });

  const cf::Activation f = cf::Activation::kTanh;
  cf::Activate(ctx, f, x.value, y.value);
  cf::ActivateVJP(ctx, f, x.value, y.d, x.out());
  ExpectOp("Activate", y, {x}, [&](Arrays in) { return twin::Activate(f, in[0]); });
  cf::GatedActivate(ctx, f, x.value, b.value, y.value);
  cf::GatedActivateVJP(ctx, f, x.value, b.value, y.d, x.out(), b.out());
  ExpectOp("GatedActivate", y, {x, b},
           [&](Arrays in) { return twin::GatedActivate(f, in[0], in[1]); });
}

// Each op runs once without its options and once with them.
TEST_F(Ops, OnEachRow) {
  const auto rms_norm = [&](auto... options) {
    cf::RMSNorm(ctx, gain.value, x.value, y.value, options...);
    cf::RMSNormVJP(ctx, gain.value, x.value, y.d, gain.out(), x.out(), options...);
    ExpectOp("RMSNorm", y, {gain, x},
             [&](Arrays in) { return twin::RMSNorm(in[0], in[1], options...); });
  };
  rms_norm();
  rms_norm(cf::RMSNormOptions{0.1f, true});

  const auto layer_norm = [&](auto... options) {
    cf::Tensor<float, 6> mean, inverse;
    cf::LayerNorm(ctx, gain.value, bias.value, x.value, y.value, mean, inverse, options...);
    cf::LayerNormVJP(ctx, gain.value, x.value, mean, inverse, y.d, gain.out(), bias.out(), x.out());
    ExpectOp("LayerNorm", y, {gain, bias, x},
             [&](Arrays in) { return twin::LayerNorm(in[0], in[1], in[2], options...); });
  };
  layer_norm();
  layer_norm(cf::LayerNormOptions{0.1f});

  const auto softmax = [&](auto... options) {
    cf::Softmax(ctx, x.value, y.value, options...);
    cf::SoftmaxVJP(ctx, y.value, y.d, x.out(), options...);
    ExpectOp("Softmax", y, {x}, [&](Arrays in) { return twin::Softmax(in[0], options...); });
  };
  const size_t lengths[] = {1, 2, 3, 4, 4, 4};
  softmax();
  softmax(cf::SoftmaxOptions{.scale = 2, .lengths = lengths});

  const auto rope = [&](auto... options) {
    cf::Rope(ctx, ids, x.value, y.value, options...);
    cf::RopeVJP(ctx, ids, y.d, x.out(), options...);
    ExpectOp("Rope", y, {x}, [&](Arrays in) { return twin::Rope(ids, in[0], options...); });
  };
  rope();
  rope(cf::RopeOptions{4, 4, true, {100}});
}

TEST_F(Ops, LookupsAndLosses) {
  cf::Embedding(ctx, w.value, ids, y.value);
  cf::EmbeddingVJP(ctx, ids, y.d, w.out());
  ExpectOp("Embedding", y, {w}, [&](Arrays in) { return twin::Embedding(in[0], ids); });
  cf::Embedding(ctx, w.value, ids, y.value, {.scale = 2});
  cf::EmbeddingVJP(ctx, ids, y.d, w.out(), {.scale = 2});
  ExpectOp("scaled", y, {w}, [&](Arrays in) { return twin::Embedding(in[0], ids, 2); });
  y.value = x.value;
  cf::AddPositions(ctx, w.value, ids, y.value);
  cf::AddPositionsVJP(ctx, ids, y.d, w.out());
  ExpectOp("AddPositions", y, {w},
           [&](Arrays in) { return twin::AddPositions<double>(in[0], ids, x.value); });

  const Tokens targets = {3, cf::kIgnore, 0, 1, 2, 2};
  const auto losses = [&](auto... options) {
    cf::Loss loss = cf::CrossEntropy(ctx, x.value, targets, options...);
    EXPECT_EQ(cf::CrossEntropyVJP(ctx, x.value, targets, x.out(), options...).tokens, 5U);
    ExpectOp("CrossEntropy", Scalar(loss), {x}, [&](Arrays in) {
      return Array(1, 1, {twin::CrossEntropy(in[0], targets, options...)});
    });
    loss = cf::HeadLoss(ctx, w.value, x.value, targets, options...);
    EXPECT_EQ(cf::HeadLossVJP(ctx, w.value, x.value, targets, w.out(), x.out(), options...).tokens,
              5U);
    ExpectOp("HeadLoss", Scalar(loss), {w, x}, [&](Arrays in) {
      return Array(1, 1, {twin::HeadLoss(in[0], in[1], targets, options...)});
    });
  };
  const float weights[] = {1, 2, 3, 1, 2, 3};
  cf::Softmax(ctx, b.value, b.value);
  losses();
  losses(cf::CrossEntropyOptions{weights, b.value, 2});
}

TEST_F(Ops, Attention) {
  const cf::AttentionOptions options = {2, true, 0.5f, 3, 2, {0.25f}, segments};
  cf::Tensor<float, 6, 2> log_sum_exp;
  cf::Attention(ctx, x.value, b.value, c.value, y.value, options);
  const Array alone = y.value;
  cf::Attention(ctx, x.value, b.value, c.value, y.value, log_sum_exp, options);
  ExpectSame(y.value, alone);
  cf::AttentionVJP(ctx, x.value, b.value, c.value, y.value, log_sum_exp, y.d, x.out(), b.out(),
                   c.out(), options);
  ExpectOp("Attention", y, {x, b, c},
           [&](Arrays in) { return twin::Attention(in[0], in[1], in[2], options); });

  Variable<2, 4> queries("queries"), context("context");
  cf::Tensor<float, 6> weights;
  cf::AdditivePooling(ctx, segments, gain.value, x.value, queries.value, b.value, weights,
                      context.value);
  const auto pooled = [&](Arrays in) -> twin::Pooled<double> {
    return twin::AdditivePooling(segments, in[0], in[1], in[2], in[3]);
  };
  const auto pooling = [&](auto... dweights) {
    cf::AdditivePoolingVJP(ctx, segments, gain.value, x.value, queries.value, b.value, weights,
                           context.d, gain.out(), x.out(), queries.out(), b.out(), dweights...);
    ExpectOp("AdditivePooling", context, {gain, x, queries, b},
             [&](Arrays in) { return pooled(in).context; });
  };
  pooling();
  pooling(std::vector<float>(6));
  ExpectSame(weights, pooled({gain.value, x.value, queries.value, b.value}).weights);
  const twin::Pooled<double> by_name = {.weights = weights, .context = x.value},
                             by_place = {weights, x.value};
  ExpectSame(by_name.context, by_place.context);
}

TEST_F(Ops, Recurrences) {
  cf::CausalConvolution(ctx, w.value, bias.value, x.value, y.value);
  cf::CausalConvolutionVJP(ctx, w.value, x.value, y.d, w.out(), bias.out(), x.out());
  ExpectOp("CausalConvolution", y, {w, bias, x},
           [](Arrays in) { return twin::CausalConvolution(in[0], in[1], in[2]); });
  const size_t seen[] = {0, 0};
  cf::Matrix<float> recent(2, 12), last(2, 4);
  cf::CausalConvolution(ctx, w.value, bias.value, x.value, y.value, {segments},
                        {recent.view(), seen});
  cf::CausalConvolutionVJP(ctx, w.value, x.value, y.d, w.out(), bias.out(), x.out(), {segments});
  ExpectOp("in segments", y, {w, bias, x},
           [&](Arrays in) { return twin::CausalConvolution(in[0], in[1], in[2], segments); });
  EXPECT_EQ(recent(1, 11), x.value(5, 3));

  cf::RgLru(ctx, gain.value, x.value, b.value, c.value, y.value);
  cf::RgLruVJP(ctx, gain.value, x.value, b.value, c.value, y.value, y.d, gain.out(), x.out(),
               b.out(), c.out());
  ExpectOp("RgLru", y, {gain, x, b, c},
           [](Arrays in) { return twin::RgLru(in[0], in[1], in[2], in[3]); });
  cf::RgLru(ctx, gain.value, x.value, b.value, c.value, y.value, {segments}, {last.view(), seen});
  cf::RgLruVJP(ctx, gain.value, x.value, b.value, c.value, y.value, y.d, gain.out(), x.out(),
               b.out(), c.out(), {segments});
  ExpectOp("in segments", y, {gain, x, b, c},
           [&](Arrays in) { return twin::RgLru(in[0], in[1], in[2], in[3], segments); });
  EXPECT_EQ(last(1, 3), y.value(5, 3));
}

TEST_F(Ops, Updates) {
  cf::Tensor<float, 6, 4> first, second;
  const cf::UpdateSlot slots[] = {{x.value, x.d, first, second}};
  Array value = x.value, twin_first = first, twin_second = second;
  EXPECT_PRED2(Close, cf::GradientSquaredNorm(ctx, slots), check::Project<double>(x.d, x.d));
  const cf::AdamWStep adam = {0.1f, 0.8f, 0.9f, 1e-3f, 0.2f, 2, 0.5f};
  cf::AdamWUpdate(ctx, slots, adam);
  twin::AdamWUpdate(value, x.d, twin_first, twin_second, adam);
  ExpectSame(x.value, value);
  const cf::SgdStep sgd = {0.1f, 0.8f, 0.2f, 0.5f};
  cf::SgdUpdate(ctx, slots, sgd);
  twin::SgdUpdate(value, x.d, twin_first, sgd);
  ExpectSame(x.value, value);
}

TEST_F(Ops, TheChecker) {
  const auto forward = [](const auto& in) { return twin::Tanh(in); };
  const auto loss = [&](const auto& in) { return check::Project(forward(in), y.d); };
  const auto of_list = [&](const auto& list) { return loss(list[0]); };
  cf::TanhVJP(ctx, x.value, y.d, x.out());
  EXPECT_TRUE(check::CheckVJP(forward, {{"x", x.value, x.d}}, y.d).ok());
  EXPECT_TRUE(check::CheckLoss(loss, {{"x", x.value, x.d}}).ok());
  EXPECT_TRUE(check::CheckGradients(of_list, std::vector<check::CheckedTensor>{x}).ok());

  x.d(2, 3) += 1;
  EXPECT_TRUE(check::CheckLoss<check::Method::kComplexStep>(loss, {x}, {.tolerance = 9}).ok());
  const check::GradientReport report =
      check::CheckVJP<check::Method::kComplexStep>(forward, {x}, y.d, {.seed = 1});
  const check::TensorReport wrong =
      check::NumericalGradient::Measure(of_list, {x.value}, 0).Judge("x", x.d);
  EXPECT_TRUE(!report.ok() && !wrong.ok && wrong.row == 2 && wrong.col == 3);
  EXPECT_PRED2(Close, wrong.claimed - wrong.numerical, 1);
  EXPECT_PRED2(Close, report.largest_error(), wrong.error);
  std::ostringstream text;
  text << report;
  EXPECT_EQ(text.str(), report.ToString());
  EXPECT_FALSE(wrong.ToString().empty());
}

TEST_F(Ops, Arrays) {
  static_assert(std::same_as<check::Complex, std::complex<double>>);
  Array array(2, 3, {0, 1, 2, 3, 4, 5});
  array(0, 1) = array[5];
  EXPECT_TRUE(array.rows() == 2 && array.cols() == 3 && Array(2, 2).size() == 4 && Array().empty());
  EXPECT_EQ(ToVector(array.Rows(0, 1)), (std::vector<double>{0, 5, 2}));
  EXPECT_TRUE(array.Columns(2, 1)[1] == 5 && array.Reshaped(3, 2)(2, 0) == 4 &&
              array.end() == array.begin() + 6);
  EXPECT_EQ(check::Array<check::Complex>(array)(1, 0), 3.0);
  check::FillNormal(gain.value, cf::Random(1), /*deviation=*/2, /*mean=*/3);
  EXPECT_PRED2(Close, gain.value(1), 3 + 2 * cf::Random(1).Normal(1));
}

}  // namespace
}  // namespace released::ops
