// The scheduler of products, apart from any arithmetic, and the choices of kernel around it.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "contraflow/contraflow.h"
#include "contraflow/simd/args/product_cuts.h"
#include "contraflow/testing.h"
#include "tests/support/contexts.h"
#include "tests/support/expect.h"
#include "tests/support/op_case.h"

namespace contraflow::test {
namespace {

using detail::ProductLayout;
using detail::Range;
using detail::TaskCuts;

// Only its shape counts.
detail::Product ProductOfShape(size_t rows, size_t cols, size_t depth) {
  const auto matrix = [](size_t height, size_t width) {
    return AnyView(detail::PlannedAddress(), ElementType::kF32, height, width, width);
  };
  return detail::ProjectionProduct(matrix(rows, depth), matrix(cols, depth), matrix(rows, cols));
}

TEST(ProductLine, EachElementIsInOneShare) {
  Dice dice(0);
  for (int trial = 0; trial < 150; ++trial) {
    const size_t rows = dice.Between(1, dice.Among<size_t>({5, 100, 2500})),
                 cols = dice.Between(1, dice.Among<size_t>({70, 900}));
    const size_t items = dice.Among<size_t>({1, 1, 3}),
                 workers = dice.Among<size_t>({1, 2, 3, 8, 61});
    const detail::ShareShape shape = {12, dice.Among<size_t>({4, 16, 64}), 192, trial % 2 == 0};
    SCOPED_TRACE(Concat("in trial ", trial));
    ProductLayout layout(ProductOfShape(rows, cols, dice.Between(0, 3000)).Batched(items, cols),
                         shape);
    const TaskCuts cuts(layout.cost(), layout.least_task(), workers);
    layout.FitCells(cuts.longest());
    std::vector<unsigned char> visits(items * rows * cols);
    for (size_t task = 0; task < cuts.tasks(); ++task) {
      layout.ForShares(cuts[task], cuts[task + 1],
                       [&](size_t item, Range down, Range across, Range /*next*/) {
                         ASSERT_TRUE(item < items && down.end <= rows && across.end <= cols &&
                                     across.size() <= shape.most_cols);
                         for (size_t row = down.begin; row < down.end; ++row) {
                           for (size_t col = across.begin; col < across.end; ++col)
                             ++visits[(item * rows + row) * cols + col];
                         }
                       });
    }
    ASSERT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
  }
}

// The sizes end within a panel, a word and a piece, and the depth has several blocks.
TEST(ProductLine, LargeOperandsPackedForAllWorkersChangeNoBit) {
  if (TestsALibrary()) GTEST_SKIP() << "a library packs for itself";
  Tensor<float, kDynamic, kDynamic> w(131, 800), x(261, 800), dy(261, 131);
  uint64_t seed = 0;
  for (auto* input : {&w, &x, &dy}) testing::FillNormal(*input, Random(++seed));
  const auto results = [&](const ContextOptions& options, const Weights& weights,
                           Precision precision) {
    Context ctx(options);
    Tensor<float, kDynamic, kDynamic> y(261, 131), dw(131, 800), dx(261, 800);
    MatMul(ctx, weights, x, y, precision);
    MatMulVJP(ctx, weights, x, dy, Overwrite(dw), Overwrite(dx), precision);
    HeadLossVJP(ctx, {.w = weights, .precision = precision}, x, std::vector<Token>(261, 7),
                {.dw = Accumulate(dw)}, Accumulate(dx));
    std::vector<float> all;
    for (const auto* result : {&y, &dw, &dx}) all.insert(all.end(), result->begin(), result->end());
    return all;
  };
  Context alone({.threads = 1});
  const QuantizedMatrix blocks = Quantize(alone, w, BlockType::kQ8_0);
  for (const std::string& target : Targets()) {
    for (const Precision precision : {Precision::kF32, Precision::kBF16}) {
      SCOPED_TRACE(Concat(detail::PrecisionName(precision), " on ", target));
      const Weights weights = precision == Precision::kF32 ? Weights(blocks) : Weights(w);
      ShufflingExecutor many(16);
      ContextOptions options = {.threads = 1, .target = target, .bf16_method = Bf16Method::kDot};
      const std::vector<float> expected = results(options, weights, precision);
      options.executor = &many;
      EXPECT_TRUE(results(options, weights, precision) == expected);
      ShufflingExecutor fewer(15);
      options.executor = &fewer;
      EXPECT_TRUE(results(options, weights, precision) == expected);
      EXPECT_GT(many.regions(), fewer.regions());  // those that pack
    }
  }
}

// Half of the cores are half as fast, as on a laptop. Each takes the next task when it is free.
TEST(ProductLine, FastCoresDoNotWaitForSlowOnes) {
  for (const size_t workers : {2u, 8u, 16u}) {
    ProductLayout layout(ProductOfShape(1024, 4096, 1024), {12, 64, 128, false});
    const TaskCuts cuts(layout.cost(), layout.least_task(), workers);
    std::vector<double> busy(workers);
    for (size_t task = 0; task < cuts.tasks(); ++task) {
      const auto free = std::ranges::min_element(busy);
      const double slowness = (free - busy.begin()) % 2 == 0 ? 2 : 1;
      layout.ForShares(cuts[task], cuts[task + 1],
                       [&](size_t /*item*/, Range down, Range across, Range /*next*/) {
                         *free += slowness * static_cast<double>(down.size() * across.size());
                       });
    }
    const double ideal = 1024 * 4096 / (0.75 * static_cast<double>(workers));
    EXPECT_LT(std::ranges::max(busy), 1.1 * ideal) << workers << " workers";
  }
}

TEST(ProductLine, AvxVnniChangesNoBit) {
  if (!detail::HasAvxVnni() || std::ranges::count(Targets(), "AVX2") == 0) GTEST_SKIP();
  Matrix<float> w(83, 1700), x(29, 1700), dy(29, 83);
  for (Matrix<float>* matrix : {&w, &x, &dy}) testing::FillNormal(*matrix, Random(matrix->size()));
  const auto run = [&](bool vnni) {
    Context ctx({.threads = 1, .target = "AVX2"});
    StateOf(ctx).avx_vnni = vnni;
    Matrix<float> y(29, 83), dw(83, 1700), dx(29, 1700);
    MatMul(ctx, w, x, y, Precision::kInt8);
    MatMulVJP(ctx, w, x, dy, Overwrite(dw), Overwrite(dx), Precision::kInt8);
    return std::vector{Values(y), Values(dw), Values(dx)};
  };
  const std::vector<Values> with = run(true), without = run(false);
  for (size_t i = 0; i < with.size(); ++i) EXPECT_TRUE(SameBits(with[i], without[i]));
}

TEST(ProductLine, NeonWithBf16GoesBeforeSve) {
  EXPECT_EQ(detail::FastestOf(HWY_SVE_256 | HWY_SVE | HWY_NEON_BF16 | HWY_NEON), HWY_NEON_BF16);
  EXPECT_EQ(detail::FastestOf(HWY_SVE_256 | HWY_SVE | HWY_NEON), HWY_SVE_256);
}

TEST(ProductLine, ALibraryTakesOnlyLargeProductsAndItsFailureIsReported) {
  struct Broken final : detail::GemmWorker {
    void Multiply(const detail::Gemm& /*gemm*/) override { failure = "it is broken"; }
  };
  const MatrixLibrary library(
      {.name = "broken", .make_worker = []() -> std::unique_ptr<detail::GemmWorker> {
         return std::make_unique<Broken>();
       }});
  Context ctx({.threads = 2, .matrix_library = library});
  Matrix<float> w(64, 64), x(64, 64), y(64, 64), thin_w(8, 64), thin_y(64, 8);
  EXPECT_TRUE(
      Refuses([&] { MatMul(ctx, w, x, y); }, "broken failed in a matrix product: it is broken"));
  EXPECT_NO_THROW(MatMul(ctx, thin_w, x, thin_y));
  EXPECT_NO_THROW(MatMul(ctx, w, x, y, Precision::kInt8));
}

}  // namespace
}  // namespace contraflow::test
