// Products in int8: tightly against the twin that rounds as they do, and loosely against the
// numerical gradient of the exact one.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

constexpr Precision kInt8 = Precision::kInt8;

// What rounding normal values costs a product, with some room.
constexpr double kInt8Error = 0.015;

double Distance(const Values& actual, const Values& expected) {
  const Values error = twin::Add(actual, twin::Scale(-1, expected));
  return std::sqrt(testing::Project(error, error) / testing::Project(expected, expected));
}

// A value halfway between two steps may round either way in f32, which moves one row or column.
AssertionResult RoundsAsTheTwin(const Values& actual, const Values& expected) {
  const double allowed = kOpTolerance * Largest(expected);
  size_t close = 0;
  for (size_t i = 0; i < actual.size(); ++i) close += std::abs(actual[i] - expected[i]) <= allowed;
  if (close == actual.size()) return AssertionSuccess();
  if (2 * close > actual.size() && Distance(actual, expected) < kInt8Error / 20)
    return AssertionSuccess();
  return AssertionFailure() << close << " of " << actual.size()
                            << " are close, and the distance is " << Distance(actual, expected);
}

OpCase Int8Case(size_t rows, size_t in, size_t out) {
  return {.name = Concat("int8 of ", rows, " rows from ", in, " to ", out),
          .inputs = {{"w", out, in}, {"x", rows, in}},
          .outputs = {{"y", rows, out}},
          .twin = [](const auto& t) { return twin::MatMul(t[0], t[1]); },
          .forward = [](Context& ctx, Arguments& a) { MatMul(ctx, a["w"], a["x"], a["y"], kInt8); },
          .backward =
              [](Context& ctx, Arguments& a) {
                MatMulVJP(ctx, a["w"], a["x"], a["dy"], a.d("w"), a.d("x"), kInt8);
              }};
}

// On every target and at each thread count, with what `trial` holds now.
void ExpectTwin(Trial& trial) {
  const Values w = trial.slot("w").view, x = trial.slot("x").view, dy = trial.slot("dy").view;
  const auto [dw, dx] = twin::MatMulVJPInInt8(w, x, dy);
  Results expected = {{"y", twin::MatMulInInt8(w, x)}, {"dw", dw}, {"dx", dx}};
  for (auto& [name, values] : expected) {
    if (trial.slot(name).mode == GradientMode::kAccumulate)
      values = twin::Add(values, trial.slot(name).start);
  }
  ForEachRig([&](Rig& rig) {
    for (const auto& [name, values] : rig.RunAtEachThreadCount(trial)) {
      if (trial.slot(name).view.type() == ElementType::kF32) {
        EXPECT_TRUE(RoundsAsTheTwin(values, expected.at(name))) << name;
      } else {
        EXPECT_LT(Distance(values, expected.at(name)), 0x1p-8) << name;
      }
    }
  });
}

void ExpectTwin(size_t rows, size_t in, size_t out, const Storage& storage = {}) {
  const OpCase op = Int8Case(rows, in, out);
  SCOPED_TRACE(op.name);
  Trial trial(op, storage);
  ExpectTwin(trial);
}

void SetRow(Trial& trial, const char* name, size_t row, float deviation, float mean = 0) {
  testing::FillNormal(trial.slot(name).view.Rows(row, 1), Random(row), deviation, mean);
  trial.slot(name).memory.Remember();
}

TEST(Int8MatMul, RoundsAsItsTwinAtAnyWidth) {
  ExpectTwin(7, 64, 128);
  ExpectTwin(65, 63, 70);
  ExpectTwin(13, 129, 33);
  ExpectTwin(4, 1, 5);
  ExpectTwin(3, 70, 20);
  ExpectTwin(1, 5, 1);
  ExpectTwin(0, 5, 6);
  ExpectTwin(5, 0, 6);
  ExpectTwin(5, 6, 0);
}

TEST(Int8MatMul, RoundsAsItsTwinInEveryTypeAndMode) {
  for (const ElementType type : {ElementType::kF32, ElementType::kBF16, ElementType::kF16}) {
    for (const bool narrow_results : {false, true}) {
      const auto type_of = [=](Role role) {
        return narrow_results || role == Role::kInput || role == Role::kUpstream
                   ? type
                   : ElementType::kF32;
      };
      ExpectTwin(19, 75, 37, {.padded = true, .rounded = true, .type = type_of, .mode = [=] {
                                return narrow_results ? GradientMode::kOverwrite
                                                      : GradientMode::kAccumulate;
                              }});
    }
  }
}

TEST(Int8MatMul, LargeShapesHaveSeveralBlocksAndTasks) {
  ExpectTwin(20, 1601, 35);
  ExpectTwin(20, 35, 3100);
  ExpectTwin(1601, 35, 20);
  ExpectTwin(150, 300, 400);
}

// Tasks then meet between the columns of y and of dx, and dw is wider than a share can be.
TEST(Int8MatMul, LargeOutputsAreCutBetweenColumns) {
  ExpectTwin(420, 20, 1300);
  ExpectTwin(420, 1300, 20);
}

TEST(Int8MatMul, IsNearTheNumericalGradient) {
  const OpCase op = Int8Case(9, 70, 11);
  Trial trial(op);
  const std::vector<Values> inputs = trial.StartOf(Role::kInput);
  const Values dy = trial.slot("dy").start;
  Results exact = {{"y", op.twin(inputs)[0]}, {"dw", inputs[0]}, {"dx", inputs[1]}};
  for (const size_t input : {size_t{0}, size_t{1}}) {
    Values& gradient = exact.at(input == 0 ? "dw" : "dx");
    for (size_t i = 0; i < gradient.size(); ++i) {
      std::vector<Values> moved = inputs;
      moved[input][i] += 1;  // the op is linear in each input
      gradient[i] = testing::Project(op.twin(moved)[0], dy) - testing::Project(exact.at("y"), dy);
    }
  }
  ForEachRig([&](Rig& rig) {
    for (const auto& [name, values] : trial.Run(rig.alone)) {
      EXPECT_LT(Distance(values, exact.at(name)), kInt8Error) << name;
      EXPECT_GT(Distance(values, exact.at(name)), kInt8Error / 10) << name << " was not rounded";
    }
  });
}

TEST(Int8MatMul, KeepsThePromisesOfEveryOp) {
  const OpCase op = Int8Case(5, 21, 7);
  ExpectPromises(op);
  ExpectSequencesApart(Int8Case(23, 70, 19), 23, {9, 6});
}

TEST(Int8MatMul, AnInfinityReachesItsRowAndColumnAlone) {
  const OpCase op = Int8Case(9, 300, 11);
  Trial trial(op);
  trial.Change("x", 2, 299, kInfinity);
  trial.Change("dy", 4, 0, -kInfinity);
  ForEachRig([&](Rig& rig) {
    const Results results = trial.Run(rig.alone);
    const auto expect_spoilt = [&](const char* name, const ElementTest& spoilt) {
      const Values& values = results.at(name);
      for (size_t i = 0; i < values.size(); ++i)
        ASSERT_NE(IsFinite(values[i]), spoilt(i / values.cols(), i % values.cols())) << name << i;
    };
    expect_spoilt("y", [](size_t row, size_t) { return row == 2; });
    expect_spoilt("dx", [](size_t row, size_t) { return row == 4; });
    expect_spoilt("dw", [](size_t row, size_t col) { return row == 0 || col == 299; });
  });
}

TEST(Int8MatMul, EachRowHasItsOwnRange) {
  const OpCase op = Int8Case(6, 70, 40);
  Trial trial(op);
  const float sizes[] = {0, kDenormal, 1e-28f, 1, 1e30f, 1e-37f};
  for (size_t row = 0; row < 6; ++row) SetRow(trial, "x", row, sizes[row]);
  const Values exact = twin::MatMul<double>(trial.slot("w").view, trial.slot("x").view);
  ForEachRig([&](Rig& rig) {
    const Values y = trial.Run(rig.alone).at("y");
    EXPECT_EQ(Largest(y.Rows(0, 2)), 0);
    for (size_t row = 2; row < 5; ++row)
      EXPECT_LT(Distance(y.Rows(row, 1), exact.Rows(row, 1)), kInt8Error) << row;
    EXPECT_LT(Largest(y.Rows(5, 1)), 1e-34);
  });
}

// One element in each group rotates to 127 everywhere. In one int32, such sums would overflow.
TEST(Int8MatMul, LongSumsOfTheLargestValuesDoNotOverflow) {
  constexpr size_t kDepth = 64 * 2200;
  Matrix<float> x(4, kDepth), w(2, kDepth), y(4, 2);
  for (size_t i = 1; i < kDepth; i += 64) {
    for (size_t row = 0; row < 4; ++row) x(row, i) = 1;
    w(0, i) = 1;
    w(1, i) = -1;
  }
  ForEachTarget([&](Context& ctx) {
    MatMul(ctx, w, x, y, kInt8);
    EXPECT_NEAR(y(3, 0), 2200, 0.05);
    EXPECT_NEAR(y(3, 1), -2200, 0.05);
  });
}

TEST(Int8MatMul, RowsWithoutAGradientLeaveNoTraceInDw) {
  const OpCase op = Int8Case(70, 20, 18);
  Trial trial(op);
  for (const size_t row : {size_t{0}, size_t{31}, size_t{69}}) SetRow(trial, "dy", row, 0);
  ExpectTwin(trial);
  ForEachRig([&](Rig& rig) {
    const auto dw_with = [&](float padding) {
      for (const size_t row : {size_t{0}, size_t{31}, size_t{69}}) SetRow(trial, "x", row, padding);
      return trial.Run(rig.alone).at("dw");
    };
    EXPECT_TRUE(SameBits(dw_with(1e6f), dw_with(1)));
    EXPECT_TRUE(SameBits(dw_with(kNaN), dw_with(1)));
  });
  for (size_t row = 0; row < 70; ++row) SetRow(trial, "dy", row, 0);
  ForEachRig([&](Rig& rig) { EXPECT_EQ(Largest(trial.Run(rig.alone).at("dw")), 0); });
}

// As in SmolLM2, the weights ignore the massive element, so its rounding would be all that is left.
TEST(Int8MatMul, ARowWithAMassiveElementIsNotRounded) {
  const OpCase op = Int8Case(9, 400, 21);
  Trial trial(op);
  trial.Change("x", 5, 77, 2000);
  for (size_t out = 0; out < 21; ++out) trial.Change("w", out, 77, 0);
  ExpectTwin(trial);
  const Values exact = twin::MatMul<double>(trial.slot("w").view, trial.slot("x").view);
  ForEachRig([&](Rig& rig) {
    const Values y = trial.Run(rig.alone).at("y");
    EXPECT_TRUE(Near(y.Rows(5, 1), exact.Rows(5, 1)));
    EXPECT_FALSE(Near(y.Rows(4, 1), exact.Rows(4, 1)));
  });
}

// As in a head, whose embeddings share a large part and whose gradients sum to zero.
TEST(Int8MatMul, WhatAllWeightsShareCostsNoAccuracy) {
  const OpCase op = Int8Case(8, 30, 128);
  Trial trial(op);
  for (size_t out = 0; out < 128; ++out) {
    SetRow(trial, "w", out, 1, 50);
    for (size_t row = 0; row < 8 && out >= 64; ++row)
      trial.Change("dy", row, out, -trial.slot("dy").view.Get(row, 127 - out));
  }
  const Values exact =
      twin::BatchedMatMul<double>(1, 1, trial.slot("dy").view, trial.slot("w").view);
  ForEachRig(
      [&](Rig& rig) { EXPECT_LT(Distance(trial.Run(rig.alone).at("dx"), exact), kInt8Error); });
}

Matrix<float> Normal(size_t rows, size_t cols, uint64_t seed) {
  Matrix<float> matrix(rows, cols);
  testing::FillNormal(matrix, Random(seed));
  return matrix;
}

TEST(Int8MatMul, TakesWeightsInAnyLayoutAndWithScales) {
  const Matrix<float> x = Normal(9, 70, 0), dy = Normal(9, 67, 1), stored = Normal(67, 70, 2);
  const Matrix<float> scales = Normal(1, 67, 3);
  Matrix<float> flipped(70, 67), whole(67, 70), y(9, 67), dx(9, 70);
  for (size_t i = 0; i < stored.size(); ++i) {
    flipped(i % 70, i / 70) = stored(i / 70, i % 70);
    whole(i / 70, i % 70) = stored(i / 70, i % 70) * scales(0, i / 70);
  }
  const Values twin_y = twin::MatMulInInt8(whole, x);
  const Values twin_dx = twin::MatMulVJPInInt8(whole, x, dy).dx;
  const std::span<const float> row_scales(scales.data(), 67);
  ForEachTarget([&](Context& ctx) {
    for (const Weights& w : {Weights(stored, {.row_scales = row_scales}),
                             Weights(flipped, {WeightsLayout::kTransposed, row_scales})}) {
      MatMul(ctx, w, x, y, kInt8);
      MatMulVJP(ctx, w, x, dy, kSkip, Overwrite(dx), kInt8);
      EXPECT_TRUE(RoundsAsTheTwin(y, twin_y));
      EXPECT_TRUE(RoundsAsTheTwin(dx, twin_dx));
    }
  });
}

// Each result is that in f32 plus what the twin's rounding changes: the adapters, the biases and
// the projection that asks for f32 stay exact. A rank of 5 rides in the int8 tile, and 20 does not.
TEST(Int8Projections, RoundOnlyTheProductsOfTheWeightsThatAsk) {
  constexpr size_t kRows = 23, kIn = 70, kOut = 83;
  const Matrix<float> x = Normal(kRows, kIn, 0), residual = Normal(kRows, kOut, 1);
  const Matrix<float> bias = Normal(1, kOut, 2);
  struct Layer {
    Layer(size_t rank, uint64_t seed)
        : w(Normal(kOut, kIn, seed)),
          a(Normal(rank, kIn, seed + 1)),
          b(Normal(kOut, rank, seed + 2)),
          dy(Normal(kRows, kOut, seed + 3)),
          u(kRows, rank),
          y(kRows, kOut),
          dw(kOut, kIn),
          da(rank, kIn),
          db(kOut, rank) {}
    Matrix<float> w, a, b, dy, u, y, dw, da, db;
  };
  Layer layers[] = {{5, 10}, {20, 20}, {3, 30}};
  const auto run = [&](Context& ctx, Precision precision) {
    std::vector<Projection> forward;
    std::vector<ProjectionVJP> backward;
    for (Layer& l : layers) {
      const LowRank adapter = {.a = l.a, .b = l.b, .scale = 0.2f};
      const Precision asked = &l == &layers[2] ? Precision::kF32 : precision;
      forward.push_back({l.w, bias, adapter, {}, residual, l.u, l.y, asked});
      backward.push_back({l.w,
                          adapter,
                          {},
                          l.u,
                          l.dy,
                          Overwrite(l.dw),
                          kSkip,
                          Overwrite(l.da),
                          Overwrite(l.db),
                          asked});
    }
    Matrix<float> dx(kRows, kIn);
    Projections(ctx, x, forward);
    ProjectionsVJP(ctx, x, backward, Overwrite(dx));
    Results results = {{"dx", dx}};
    for (size_t i = 0; i < 3; ++i) {
      const Layer& l = layers[i];
      results.insert({{Concat("y", i), l.y},
                      {Concat("dw", i), l.dw},
                      {Concat("da", i), l.da},
                      {Concat("db", i), l.db}});
    }
    return results;
  };
  Context exact;
  Results expected = run(exact, Precision::kF32);
  for (size_t i = 0; i < 2; ++i) {
    const Values w = layers[i].w, dy = layers[i].dy;
    const auto [dw, dx] = twin::MatMulVJPInInt8(w, x, dy);
    const auto replace = [&](const std::string& name, const Values& before, const Values& after) {
      expected[name] = twin::Add(expected[name], twin::Add(after, twin::Scale(-1, before)));
    };
    replace(Concat("y", i), twin::MatMul<double>(w, x), twin::MatMulInInt8(w, x));
    replace("dx", twin::BatchedMatMul(1, 1, dy, w), dx);
    expected[Concat("dw", i)] = dw;
  }
  ForEachTarget(
      [&](Context& ctx) {
        for (const auto& [name, values] : run(ctx, kInt8))
          EXPECT_TRUE(RoundsAsTheTwin(values, expected.at(name))) << name;
      },
      {.threads = 1, .bf16_method = Bf16Method::kWiden});
}

// The head rounds x, its logits and their gradients to bf16, and then is a MatMul of its counted
// rows. One row has a massive element, and another has no weight.
void ExpectHeadIsAMatMul(size_t rows, size_t hidden, size_t vocabulary) {
  Matrix<float> w(vocabulary, hidden), dw(vocabulary, hidden), dx(2 * rows, hidden);
  Matrix<bf16> counted(rows, hidden), x(2 * rows, hidden), dlogits(rows, vocabulary);
  testing::FillNormal(w, Random(0), 0.2f);
  testing::FillNormal(counted, Random(1));
  testing::FillNormal(x, Random(), kNaN);
  counted(2, 0) = 3000;
  std::vector<Token> targets(rows), all_targets(2 * rows, kIgnore);
  for (size_t row = 0; row < rows; ++row) {
    all_targets[2 * row] = targets[row] = static_cast<Token>(Random(2).Below(row, vocabulary));
    std::copy_n(&counted(row, 0), hidden, &x(2 * row, 0));
  }
  std::vector<float> weights(rows, 1), all_weights(2 * rows, 1);
  weights[4] = all_weights[8] = 0;
  ForEachTarget([&](Context& ctx) {
    Matrix<bf16> logits(rows, vocabulary), own_logits(rows, vocabulary);
    Matrix<float> plain_dw(vocabulary, hidden), plain_dx(rows, hidden);
    MatMul(ctx, w, counted, logits, kInt8);
    const Loss plain =
        CrossEntropyVJP(ctx, logits, targets, Overwrite(dlogits), {.weights = weights});
    MatMulVJP(ctx, w, counted, dlogits, Overwrite(plain_dw), Overwrite(plain_dx), kInt8);

    const OutputHead head = {.w = w, .precision = kInt8};
    const Loss loss = HeadLossVJP(ctx, head, x, all_targets, {.dw = Overwrite(dw)}, Overwrite(dx),
                                  {.weights = all_weights});
    EXPECT_EQ(loss.sum, plain.sum);
    EXPECT_TRUE(SameBits(dw, plain_dw));
    const Values both = Values(dx).Reshaped(rows, 2 * hidden);
    EXPECT_TRUE(SameBits(both.Columns(0, hidden), plain_dx));
    EXPECT_EQ(Largest(both.Columns(hidden, hidden)), 0);

    HeadLogits(ctx, head, counted, own_logits);
    EXPECT_TRUE(SameBits(own_logits, logits));
    HeadLogitsVJP(ctx, head, counted, logits, dlogits, {.dw = Overwrite(dw)}, kSkip);
    EXPECT_TRUE(SameBits(dw, plain_dw));
  });
}

TEST(Int8Head, IsAMatMulOfItsCountedRows) {
  ExpectHeadIsAMatMul(9, 20, 3);
  ExpectHeadIsAMatMul(70, 67, 131);
  ExpectHeadIsAMatMul(7, 300, 40);
}

TEST(Int8Head, LargeVocabulariesGoInSlices) { ExpectHeadIsAMatMul(11, 24, 8300); }

}  // namespace
}  // namespace contraflow::test
