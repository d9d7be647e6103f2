// Weights in each layout and type, with and without scales, act as the plain matrix of their
// values.

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_correct.h"

namespace contraflow::test {
namespace {

// Values and scales have so few bits that every type holds their products exactly.
void ForEachFormOfWeights(size_t rows, size_t cols,
                          const std::function<void(const Weights&, const Matrix<float>&)>& check) {
  std::vector<float> scales(rows);
  for (size_t row = 0; row < rows; ++row) scales[row] = static_cast<float>(row % 7) / 4 - 0.5f;
  for (const ElementType type : {ElementType::kF32, ElementType::kBF16, ElementType::kF16}) {
    for (const unsigned form : {1U, 2U, 3U}) {
      const bool transposed = (form & 1) != 0, scaled = (form & 2) != 0;
      SCOPED_TRACE(
          Concat(NameOf(type), transposed ? ", transposed" : "", scaled ? ", scaled" : ""));
      GuardedMatrix memory(type, transposed ? cols : rows, transposed ? rows : cols, 3);
      Matrix<float> values(rows, cols);
      for (size_t i = 0; i < values.size(); ++i) {
        const size_t row = i / cols, col = i % cols;
        const float stored = static_cast<float>(Random(1).Below(i, 31)) / 32 - 0.5f;
        memory.view().Set(transposed ? col : row, transposed ? row : col, stored);
        values(row, col) = scaled ? scales[row] * stored : stored;
      }
      WeightsOptions options;
      if (transposed) options.layout = WeightsLayout::kTransposed;
      if (scaled) options.row_scales = scales;
      check(Weights(memory.view(), options), values);
    }
  }
}

void ExpectProductsOfWeights(size_t rows, size_t in, size_t out) {
  SCOPED_TRACE(Concat(rows, " x ", in, " x ", out));
  Matrix<bf16> narrow_x(rows, in), dy(rows, out);
  testing::FillNormal(narrow_x, Random(2));
  testing::FillNormal(dy, Random(3));
  Matrix<float> x(rows, in), dx = x, y(rows, out), expected_y = y, expected_dx = dx;
  Context plain({.threads = 1});
  Copy(plain, narrow_x, x);
  ForEachFormOfWeights(out, in, [&](const Weights& w, const Matrix<float>& values) {
    MatMul(plain, values, x, expected_y);
    MatMulVJP(plain, values, x, dy, kSkip, Overwrite(expected_dx));
    ForEachRig([&](Rig& rig) {
      rig.Choose(Bf16Method::kDot);
      for (const AnyConstView input : {AnyConstView(x), AnyConstView(narrow_x)}) {
        MatMul(rig.shuffled, w, input, y);
        MatMulVJP(rig.shuffled, w, input, dy, kSkip, Overwrite(dx));
        EXPECT_TRUE(Near(y, expected_y));
        EXPECT_TRUE(Near(dx, expected_dx));
      }
    });
  });
}

TEST(Weights, InProducts) {
  ExpectProductsOfWeights(1, 37, 21);
  ExpectProductsOfWeights(3, 5, 70);
  ExpectProductsOfWeights(13, 35, 67);
}

TEST(Weights, InLargeProducts) {
  ExpectProductsOfWeights(9, 801, 35);
  ExpectProductsOfWeights(9, 35, 1101);
  ExpectProductsOfWeights(2, 16411, 5);
}

TEST(Weights, InTheHeadAndTheLookup) {
  const std::vector<Token> tokens = {36, 0, 5, 5, 17};
  Matrix<float> x(5, 19), y = x, dx = x, expected = x;
  testing::FillNormal(x, Random(2));
  ForEachFormOfWeights(37, 19, [&](const Weights& w, const Matrix<float>& values) {
    ForEachRig([&](Rig& rig) {
      Embedding(rig.alone, w, tokens, y);
      Embedding(rig.alone, values, tokens, expected);
      EXPECT_TRUE(Near(y, expected, 0));
      EXPECT_NEAR(HeadLossVJP(rig.alone, w, x, tokens, kSkip, Overwrite(dx)).sum,
                  HeadLossVJP(rig.alone, values, x, tokens, kSkip, Overwrite(expected)).sum, 1e-4);
      EXPECT_TRUE(Near(dx, expected));
    });
  });
}

TEST(Weights, KeepScalesThatWereTemporary) {
  const Matrix<float> stored(3, 2);
  const Weights w(stored, {.row_scales = std::vector<float>(3, 2)});
  const std::vector<float> in_their_place(3, 5);
  EXPECT_EQ(w.row_scales()[0], 2);
}

TEST(Weights, AreCheckedInTheShapeThatOpsSee) {
  Context ctx({.threads = 1});
  Matrix<float> stored(4, 3), x(2, 4), y(2, 3);
  const std::span<const float> scales(y.data(), 3);
  const Weights w(stored, {.layout = WeightsLayout::kTransposed, .row_scales = scales});
  EXPECT_TRUE(Refuses([&] { Weights(stored, {.row_scales = scales}); }, "3 scales for 4 rows"));
  EXPECT_TRUE(Refuses([&] { MatMul(ctx, w, y, x); }, "w is [3, 4]"));
  EXPECT_TRUE(Refuses([&] { MatMul(ctx, w, x, y); }, "the scales of w"));
}

}  // namespace
}  // namespace contraflow::test
