// Blocks act as the plain matrix of their values in every op that takes weights. That those values
// are GGUF's is checked in python/test_quantized.py.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "contraflow/ops/ops.h"
#include "contraflow/testing.h"
#include "tests/support/expect_correct.h"
#include "tests/support/random_blocks.h"

namespace contraflow::test {
namespace {

// The blocks end at a page that cannot be touched.
void ForEachQuantized(
    size_t rows, size_t cols,
    const std::function<void(const QuantizedView&, const Matrix<float>&)>& check) {
  ForEachBlockType([&](BlockType type) {
    if (cols % BlockSize(type) != 0) return;
    const GuardedMatrix memory(ElementType::kF16, rows, detail::RowBytes(type, cols) / 2, 0);
    FillBlocks({memory.view().data(), memory.view().bytes()}, type, Random(1));
    const QuantizedView blocks(memory.view().data(), type, rows, cols);
    Matrix<float> values(rows, cols);
    for (size_t i = 0; i < values.size(); ++i)
      values(i / cols, i % cols) = blocks.Get(i / cols, i % cols);
    check(blocks, values);
  });
}

TEST(Blocks, ExpandToTheSameBitsOnEveryTarget) {
  ForEachQuantized(3, 512, [](const QuantizedView& blocks, const Matrix<float>& values) {
    ForEachTarget([&](Context& ctx) {
      Matrix<float> expanded(3, 512);
      Dequantize(ctx, blocks, expanded);
      EXPECT_TRUE(SameBits(expanded, values));
    });
  });
}

// Packing sees the same values either way, so every precision gives the same bits.
void ExpectProductsOfBlocks(size_t rows, size_t in, size_t out) {
  SCOPED_TRACE(Concat(rows, " x ", in, " x ", out));
  Matrix<float> x(rows, in), dy(rows, out), dx = x, y = dy, expected_dx = x, expected_y = dy;
  testing::FillNormal(x, Random(2));
  testing::FillNormal(dy, Random(3));
  ForEachQuantized(out, in, [&](const QuantizedView& w, const Matrix<float>& values) {
    ForEachRig([&](Rig& rig) {
      rig.Choose(Bf16Method::kDot);
      Context& alone = TestsALibrary() ? rig.shuffled : rig.alone;
      for (const Precision precision : {Precision::kF32, Precision::kBF16, Precision::kInt8}) {
        MatMul(alone, values, x, expected_y, precision);
        MatMulVJP(alone, values, x, dy, kSkip, Overwrite(expected_dx), precision);
        MatMul(rig.shuffled, w, x, y, precision);
        MatMulVJP(rig.shuffled, w, x, dy, kSkip, Overwrite(dx), precision);
        EXPECT_TRUE(rows <= 3 ? Near(y, expected_y) : SameBits(y, expected_y));
        EXPECT_TRUE(SameBits(dx, expected_dx));
        MatMul(alone, w, x, expected_y, precision);
        EXPECT_TRUE(SameBits(y, expected_y));
      }
    });
  });
}

TEST(Blocks, InProducts) {
  ExpectProductsOfBlocks(1, 256, 37);
  ExpectProductsOfBlocks(3, 96, 1);
  ExpectProductsOfBlocks(7, 256, 19);
}

TEST(Blocks, InLargeProducts) {
  ExpectProductsOfBlocks(13, 1792, 67);  // cuts of the depth fall within blocks
  ExpectProductsOfBlocks(29, 32, 1601);
  ExpectProductsOfBlocks(2, 16640, 5);
}

TEST(Blocks, InTheHeadAndTheLookup) {
  const std::vector<Token> tokens = {36, 0, 5, 5, 17};
  Matrix<float> x(5, 256), y = x, dx = x, expected = x;
  testing::FillNormal(x, Random(2));
  ForEachQuantized(37, 256, [&](const QuantizedView& w, const Matrix<float>& values) {
    ForEachTarget([&](Context& ctx) {
      Embedding(ctx, w, tokens, y);
      Embedding(ctx, values, tokens, expected);
      EXPECT_TRUE(SameBits(y, expected));
      EXPECT_EQ(HeadLossVJP(ctx, w, x, tokens, kSkip, Overwrite(dx)).sum,
                HeadLossVJP(ctx, values, x, tokens, kSkip, Overwrite(expected)).sum);
      EXPECT_TRUE(SameBits(dx, expected));
    });
  });
}

TEST(Quantize, GivesTheNearestLevelAndTheSameBitsOnEveryTarget) {
  Matrix<bf16> w(9, 96);
  testing::FillNormal(w, Random(4));
  for (const auto& [type, steps] : {std::pair{BlockType::kQ8_0, 127.0}, {BlockType::kQ4_0, 8.0}}) {
    Context best;
    const Values rounded = Quantize(best, w, type);
    const Values exact = w;
    for (size_t first = 0; first < exact.size(); first += 32) {
      double largest = 0;
      for (size_t i = first; i < first + 32; ++i) largest = std::max(largest, std::abs(exact[i]));
      for (size_t i = first; i < first + 32; ++i) {
        // In 4 bits, the side opposite the largest element lacks its last level.
        const bool clipped = steps == 8 && std::abs(exact[i]) > largest * 7.5 / 8;
        EXPECT_NEAR(rounded[i], exact[i], (clipped ? 1 : 0.5) * largest / steps + largest / 2000);
      }
    }
    const BlockType each = type;
    ForEachTarget([&](Context& ctx) { EXPECT_TRUE(SameBits(Quantize(ctx, w, each), rounded)); });
  }
}

TEST(Quantize, KeepsZerosAndSpoilsOnlyTheBlockOfAValueThatItCannotHold) {
  ForEachTarget([](Context& ctx) {
    for (const BlockType type : {BlockType::kQ8_0, BlockType::kQ4_0}) {
      for (const float bad : {kNaN, kInfinity, -1e30f}) {
        Matrix<float> w(1, 64), y = w;
        w(0, 45) = bad;
        Dequantize(ctx, Quantize(ctx, w, type), y);
        EXPECT_EQ(y(0, 31), 0);
        EXPECT_FALSE(IsFinite(y(0, 45)));
      }
    }
  });
}

TEST(Quantize, Refusals) {
  Context ctx({.threads = 1});
  Matrix<float> w(4, 256), x(2, 32), y(2, 4);
  EXPECT_TRUE(Refuses([&] { Quantize(ctx, y, BlockType::kQ8_0); }, "rows of 4 elements"));
  EXPECT_TRUE(Refuses([&] { Quantize(ctx, w, BlockType::kQ4_K); }, "q4_k is only read"));
  const QuantizedView in_w(w.data(), BlockType::kQ8_0, 4, 256);
  EXPECT_TRUE(Refuses([&] { MatMul(ctx, in_w, x, y); }, "w is [4, 256]"));
  EXPECT_TRUE(Refuses([&] { Dequantize(ctx, in_w, w); }, "must not share elements"));
}

}  // namespace
}  // namespace contraflow::test
