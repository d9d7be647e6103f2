#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

// A sum of a few products may cancel.
double FloorFor(size_t smallest_result) { return smallest_result < 8 ? 1 : 0; }

OpCase MatMulCase(size_t rows, size_t in, size_t out) {
  return {
      .name = Concat("MatMul of ", rows, " rows from ", in, " to ", out),
      .inputs = {{"w", out, in}, {"x", rows, in}},
      .outputs = {{"y", rows, out}},
      .twin = [](const auto& t) { return twin::MatMul(t[0], t[1]); },
      .forward = [](Context& ctx, Arguments& a) { MatMul(ctx, a["w"], a["x"], a["y"]); },
      .backward = [](Context& ctx,
                     Arguments& a) { MatMulVJP(ctx, a["w"], a["x"], a["dy"], a.d("w"), a.d("x")); },
      .cost = rows * in * out + 1,
      .floor = FloorFor(std::min({rows * in, rows * out, in * out}))};
}

OpCase BiasedMatMulCase(size_t rows, size_t in, size_t out) {
  OpCase op = MatMulCase(rows, in, out);
  op.name += " with a bias";
  op.inputs.push_back({"bias", 1, out});
  op.twin = [](const auto& t) { return twin::MatMul(t[0], t[2], t[1]); };
  op.forward = [](Context& ctx, Arguments& a) { MatMul(ctx, a["w"], a["bias"], a["x"], a["y"]); };
  op.backward = [](Context& ctx, Arguments& a) {
    MatMulVJP(ctx, a["w"], a["x"], a["dy"], a.d("w"), a.d("bias"), a.d("x"));
  };
  op.floor = std::max(op.floor, FloorFor(out));
  return op;
}

OpCase MultiHeadCase(size_t heads, size_t rows, size_t in, size_t out) {
  return {.name = Concat("MultiHeadMatMul of ", rows, " rows from ", heads, " x ", in, " to ", out),
          .inputs = {{"w", heads * out, in}, {"x", rows, heads * in}},
          .outputs = {{"y", rows, out}},
          .twin = [=](const auto& t) { return twin::MultiHeadMatMul(heads, t[0], t[1]); },
          .forward =
              [=](Context& ctx, Arguments& a) {
                MultiHeadMatMul(ctx, AnyStack(a["w"], heads), a["x"], a["y"]);
              },
          .backward =
              [=](Context& ctx, Arguments& a) {
                MultiHeadMatMulVJP(ctx, AnyStack(a["w"], heads), a["x"], a["dy"], a.d("w"),
                                   a.d("x"));
              },
          .cost = heads * rows * in * out + 1,
          .floor = FloorFor(std::min({rows * in, rows * out, in * out}))};
}

OpCase BlockDiagonalCase(size_t heads, size_t rows, size_t in, size_t out) {
  return {
      .name = Concat("BlockDiagonalMatMul of ", rows, " rows from ", heads, " x ", in, " to ", out),
      .inputs = {{"w", heads * out, in}, {"bias", 1, heads * out}, {"x", rows, heads * in}},
      .outputs = {{"y", rows, heads * out}},
      .twin = [=](const auto& t) { return twin::BlockDiagonalMatMul(heads, t[0], t[1], t[2]); },
      .forward =
          [=](Context& ctx, Arguments& a) {
            BlockDiagonalMatMul(ctx, AnyStack(a["w"], heads), a["bias"], a["x"], a["y"]);
          },
      .backward =
          [=](Context& ctx, Arguments& a) {
            BlockDiagonalMatMulVJP(ctx, AnyStack(a["w"], heads), a["x"], a["dy"], a.d("w"),
                                   a.d("bias"), a.d("x"));
          },
      .cost = heads * rows * in * out + 1,
      .floor = FloorFor(std::min(rows * in, out)),
      // A bias with no elements is none.
      .any_rows = {"bias"}};
}

template <class... Transposed>
OpCase BatchedCase(size_t items, size_t m, size_t k, size_t n, Transposed... tag) {
  constexpr bool kTransposeB = sizeof...(tag) == 1;
  constexpr float kScale = -0.7f;
  const auto stack = [items](AnyView view) { return AnyStack(view, items); };
  return {
      .name = Concat("BatchedMatMul of ", items, " x ", m, " x ", k, " x ", n,
                     kTransposeB ? " transposed" : ""),
      .inputs = {{"a", items * m, k}, {"b", items * (kTransposeB ? n : k), kTransposeB ? k : n}},
      .outputs = {{"y", items * m, n}},
      .twin =
          [=](const auto& t) {
            return twin::BatchedMatMul(items, kScale, t[0], t[1], kTransposeB);
          },
      .forward =
          [=](Context& ctx, Arguments& a) {
            BatchedMatMul(ctx, kScale, stack(a["a"]), stack(a["b"]), stack(a["y"]), tag...);
          },
      .backward =
          [=](Context& ctx, Arguments& a) {
            BatchedMatMulVJP(ctx, kScale, stack(a["a"]), stack(a["b"]), stack(a["dy"]), a.d("a"),
                             a.d("b"), tag...);
          },
      .cost = items * m * k * n + 1,
      .floor = FloorFor(std::min({m * k, m * n, k * n}))};
}

TEST(MatMul, WholeTiles) { ExpectCorrect(BiasedMatMulCase(48, 64, 128)); }

TEST(MatMul, Tails) {
  ExpectCorrect(MatMulCase(13, 19, 23));
  ExpectCorrect(BiasedMatMulCase(55, 67, 83));
  ExpectCorrect(BiasedMatMulCase(1, 1, 1));
}

TEST(MatMul, FewRows) {
  for (size_t rows = 1; rows <= 8; ++rows) ExpectCorrect(BiasedMatMulCase(rows, 37 + rows, 71));
}

TEST(MatMul, Empty) {
  ExpectCorrect(BiasedMatMulCase(0, 5, 7));
  ExpectCorrect(BiasedMatMulCase(9, 0, 7));
  ExpectCorrect(BiasedMatMulCase(3, 0, 7));
  ExpectCorrect(MatMulCase(9, 5, 0));
}

// Each extent is the depth of one of the three products, and the rows or columns of the others. A
// block holds 512 f32 or 1024 bf16 of depth, and 1024 columns.
TEST(MatMul, LargerThanABlock) {
  ExpectCorrect(BiasedMatMulCase(1091, 13, 19));
  ExpectCorrect(BiasedMatMulCase(13, 1091, 19));
  ExpectCorrect(BiasedMatMulCase(13, 19, 1091));
  ExpectCorrect(BiasedMatMulCase(1, 2055, 21));
  ExpectCorrect(BiasedMatMulCase(3, 21, 2055));
}

TEST(MatMul, LargeInEveryExtent) { ExpectCorrect(BiasedMatMulCase(101, 531, 141)); }

// Few rows take dot products, 16,384 deep at a time.
TEST(MatMul, LargeDepthOfOneRow) { ExpectCorrect(MatMulCase(1, 16411, 3)); }

// A narrow result is summed in a buffer of 131,072 floats.
TEST(MatMul, LargerThanTheBufferOfSums) { ExpectCorrect(BiasedMatMulCase(141, 2, 1001)); }

// The layers ask the same kernel for a residual, an adapter's term and sums of gradients.
TEST(MatMul, SumsOfProducts) {
  using detail::Plain, detail::Product, detail::Transposed;
  for (const size_t rows : {2u, 15u}) {
    OpCase op = BiasedMatMulCase(rows, 21, 37);
    op.inputs.insert(op.inputs.end(), {{"b", 37, 3}, {"u", rows, 3}, {"residual", rows, 37}});
    op.twin = [](const auto& t) {
      return twin::Add(twin::Add(twin::MatMul(t[0], t[2], t[1]), t[5]),
                       twin::Scale(0.5, twin::MatMul(t[3], t[4])));
    };
    op.forward = [](Context& ctx, Arguments& a) {
      Product y(Overwrite(a["y"]), detail::PrecisionOf(a["x"]));
      y.bias = a["bias"];
      y.residual = a["residual"];
      y.Add(Plain(a["x"]), Transposed(a["w"])).Add(Plain(a["u"]), Transposed(a["b"]), 0.5f);
      detail::LaunchProducts(ctx, "MatMul", {y});
    };
    op.backward = [plain = op.backward](Context& ctx, Arguments& a) {
      plain(ctx, a);
      CopyVJP(ctx, a["dy"], a.d("residual"));
      const detail::ProductPrecision precision = detail::PrecisionOf(a["x"]);
      detail::LaunchProducts(
          ctx, "MatMulVJP",
          {Product(a.d("u"), precision).Add(Plain(a["dy"]), Plain(a["b"]), 0.5f),
           Product(a.d("b"), precision).Add(Transposed(a["dy"]), Plain(a["u"]), 0.5f)});
    };
    ExpectCorrect(op);
  }
}

TEST(MatMul, RandomShapes) {
  Dice dice(1);
  for (int i = 0; i < 12; ++i) {
    const size_t rows = dice.Between(1, 60), in = dice.Between(1, 70), out = dice.Between(1, 70);
    ExpectCorrect(dice.OneIn(2) ? MatMulCase(rows, in, out) : BiasedMatMulCase(rows, in, out));
  }
}

TEST(MatMul, Promises) {
  ExpectPromises(BiasedMatMulCase(9, 9, 9));
  ExpectPromises(MatMulCase(2, 19, 5));
}

TEST(MatMul, NamesTheOpAndBothShapes) {
  Context ctx({.threads = 1});
  Matrix<float> w(3, 4), x(2, 5), y(2, 3);
  for (const char* words : {"MatMul: ", "x is [2, 5]", "w is [3, 4]"}) {
    EXPECT_TRUE(Refuses([&] { MatMul(ctx, w, x, y); }, words));
  }
}

TEST(MatMul, ColumnSlicesOfOneMatrixShareNothing) {
  ForEachTarget([](Context& ctx) {
    Matrix<float> w(7, 5), both(9, 12);
    testing::FillNormal(w, Random(1));
    testing::FillNormal(both, Random(2));
    const auto x = both.view().Columns(0, 5);
    const auto y = both.view().Columns(5, 7);
    const Values expected = twin::MatMul<double>(w, x);
    MatMul(ctx, w, x, y);
    EXPECT_TRUE(Near(y, expected));
    EXPECT_TRUE(Refuses([&] { MatMul(ctx, w, x, both.view().Columns(4, 7)); }, "share"));
  });
}

TEST(MultiHeadMatMul, Shapes) {
  ExpectCorrect(MultiHeadCase(3, 13, 7, 19));
  ExpectCorrect(MultiHeadCase(1, 9, 16, 32));
  ExpectCorrect(MultiHeadCase(4, 2, 33, 21));
  ExpectCorrect(MultiHeadCase(3, 0, 7, 5));
  ExpectCorrect(MultiHeadCase(3, 9, 0, 5));
  ExpectCorrect(MultiHeadCase(3, 9, 7, 0));
}

TEST(MultiHeadMatMul, LargerThanABlock) { ExpectCorrect(MultiHeadCase(9, 14, 123, 17)); }

TEST(MultiHeadMatMul, Promises) { ExpectPromises(MultiHeadCase(2, 10, 5, 10)); }

TEST(BlockDiagonalMatMul, Shapes) {
  ExpectCorrect(BlockDiagonalCase(3, 13, 7, 19));
  ExpectCorrect(BlockDiagonalCase(4, 1, 33, 21));
  ExpectCorrect(BlockDiagonalCase(2, 50, 67, 70));
  ExpectCorrect(BlockDiagonalCase(3, 0, 7, 5));
  ExpectCorrect(BlockDiagonalCase(3, 9, 0, 5));
}

TEST(BlockDiagonalMatMul, Promises) { ExpectPromises(BlockDiagonalCase(2, 9, 5, 5)); }

TEST(BatchedMatMul, Shapes) {
  ExpectCorrect(BatchedCase(3, 13, 7, 19));
  ExpectCorrect(BatchedCase(3, 13, 7, 19, kTransposed));
  ExpectCorrect(BatchedCase(2, 50, 33, 70));
  ExpectCorrect(BatchedCase(5, 2, 33, 21, kTransposed));
  ExpectCorrect(BatchedCase(2, 0, 3, 5));
  ExpectCorrect(BatchedCase(2, 9, 0, 5));
  ExpectCorrect(BatchedCase(2, 9, 3, 0, kTransposed));
}

TEST(BatchedMatMul, Promises) {
  ExpectPromises(BatchedCase(2, 9, 9, 9));
  ExpectPromises(BatchedCase(2, 3, 5, 7, kTransposed));
}

TEST(StackedProducts, RandomShapes) {
  Dice dice(2);
  for (int i = 0; i < 4; ++i) {
    const size_t items = dice.Between(1, 5), m = dice.Between(1, 30);
    const size_t k = dice.Between(1, 40), n = dice.Between(1, 40);
    ExpectCorrect(MultiHeadCase(items, m, k, n));
    ExpectCorrect(BlockDiagonalCase(items, m, k, n));
    ExpectCorrect(i % 2 == 0 ? BatchedCase(items, m, k, n)
                             : BatchedCase(items, m, k, n, kTransposed));
  }
}

TEST(MatMul, SharesOneRowAmongTheWorkers) {
  // It runs only the first task.
  struct HalfDone final : Executor {
    size_t workers() const override { return 2; }
    void Run(size_t /*tasks*/, TaskFunction function) override { function(0, 0); }
  } executor;
  Context ctx({.executor = &executor});
  Matrix<float> w(1024, 512), x(1, 512), y(1, 1024);
  std::fill_n(y.data(), y.size(), 1.0f);
  MatMul(ctx, w, x, y);
  EXPECT_EQ(std::count(y.data(), y.data() + y.size(), 0.0f), 512);
}

}  // namespace
}  // namespace contraflow::test
