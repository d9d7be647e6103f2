// Elements, views, tensors, random numbers and the Context.

#include <gtest/gtest.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "contraflow/contraflow.h"
#include "tests/released/support.h"

namespace released::runtime {
namespace {

using Cube = cf::Tensor<float, 2, 3, 4>;
using Rows = cf::View<float, cf::kDynamic, 3>;

static_assert(cf::kDynamic == ~size_t{0} && cf::kIgnore == -100 &&
              std::same_as<cf::Token, int32_t>);
static_assert(cf::Element<const cf::bf16> && !cf::Element<double>);
static_assert(cf::kElementType<cf::f16> == cf::ElementType::kF16 &&
              cf::SizeOf(cf::ElementType::kBF16) == 2);
static_assert(cf::Input<Rows> && cf::Output<Cube> && !cf::Output<cf::AnyConstView>);
static_assert(cf::Stack<Cube> && !cf::Stack<Rows> && cf::Runner<cf::Context>);
static_assert(cf::GradientOutput<cf::Gradient<2, 3>> && !cf::GradientOutput<Cube>);
static_assert(Cube::kRank == 3 && Cube::kRows == 6 && Cube::kCols == 4 &&
              Cube::kStaticExtents[1] == 3);
static_assert(Rows::kRank == 2 && Rows::kDynamicRank == 1 && Rows::kRows == cf::kDynamic &&
              Rows::kCols == 3 && Rows::kStaticExtents == Rows::Extents{cf::kDynamic, 3});
static_assert(cf::AnyView::kRows == cf::kDynamic && cf::AnyConstView::kCols == cf::kDynamic);
static_assert(cf::Gradient<2, 3>::kRows == 2 && cf::Gradient<2, 3>::kCols == 3);
static_assert(std::same_as<cf::Gradient<>, cf::AnyGradient>);
static_assert(std::derived_from<cf::Error, std::runtime_error>);

TEST(Runtime, Elements) {
  constexpr cf::bf16 kBrain = 1.5f;
  const cf::f16 half = 1.5f;
  EXPECT_EQ(kBrain.bits, 0x3FC0);
  EXPECT_EQ(half.bits, 0x3E00);
  EXPECT_EQ(kBrain + half + cf::bf16() + cf::f16(), 3);
  EXPECT_STREQ(cf::NameOf(cf::ElementType::kBF16), "bf16");
  EXPECT_FALSE(cf::IsFinite(std::numeric_limits<double>::infinity()));
  EXPECT_STREQ(cf::Error("own").what(), "own");
}

TEST(Runtime, Views) {
  float data[] = {0, 1, 2, 3, 4, 5};
  const Rows view(data, 2);
  EXPECT_TRUE(view.data() == data && view.extents() == (Rows::Extents{2, 3}) &&
              view.extent(0) == 2);
  EXPECT_TRUE(view.rows() == 2 && view.cols() == 3 && view.size() == 6 && view.stride() == 3);
  EXPECT_TRUE(view(1, 2) == 5 && view[1][0] == 3 && view.Rows(1, 1)(0, 1) == 4);
  EXPECT_TRUE(view.Rows<1>(1)(0, 0) == 3 && view.Columns<2>(1)(1, 0) == 4 &&
              view.Columns(2, 1)(0, 0) == 2);
  const cf::MatrixView<const float> converted = view, strided(data, {2, 2}, 4);
  EXPECT_TRUE(converted(1, 1) == 4 && strided(1, 1) == 5 && Rows().size() == 0);
  EXPECT_THROW(view.Rows(1, 2), cf::Error);

  const cf::AnyView any(data, cf::ElementType::kF32, 2, 3, 3);
  any.Set(0, 1, 7);
  const cf::AnyConstView read = any;
  EXPECT_TRUE(read.type() == cf::ElementType::kF32 && read.address(1) == read.data() + 12 &&
              read.address(0, 1) == read.data() + 4);
  EXPECT_TRUE(read.rows() == 2 && read.cols() == 3 && read.stride() == 3 && read.size() == 6 &&
              read.bytes() == 24);
  EXPECT_TRUE(read.dense() && !read.Columns(1, 2).dense() && !read.empty() &&
              cf::AnyView().empty());
  EXPECT_TRUE(read.Get(0, 1) == 7 && read.Rows(1, 1).Get(0, 0) == 3 &&
              read.WithColumns(2).Get(2, 0) == 4 && read.As<float>()(1, 2) == 5);
  EXPECT_THROW(read.As<cf::bf16>(), cf::Error);
}

TEST(Runtime, TensorsAndGradients) {
  Cube cube;
  cube(1, 2, 3) = 5;
  const Cube copy = cube;
  cube[1][2][3] = 6;
  EXPECT_TRUE(copy(1, 2, 3) == 5 && copy[1](2, 3) == 5 && copy.data()[23] == 5 &&
              copy.view()(0, 0, 0) == 0);
  EXPECT_TRUE(copy.extent(1) == 3 && copy.rows() == 6 && copy.cols() == 4 && copy.stride() == 4);
  EXPECT_TRUE(cube.end() == cube.begin() + 24 && copy.end()[-1] == 5 && cube.data()[23] == 6);
  cf::Matrix<cf::bf16> matrix;
  matrix = cf::Matrix<cf::bf16>(2, 5);
  EXPECT_EQ(matrix.size(), 10U);

  const cf::Gradient<6, 4> typed = cf::Overwrite(cube);
  const cf::AnyGradient erased = typed;
  EXPECT_TRUE(erased.wanted() && erased.mode == cf::GradientMode::kOverwrite &&
              erased.view.Get(5, 3) == 6);
  EXPECT_TRUE(cf::Accumulate(cube.view()).mode == cf::GradientMode::kAccumulate &&
              !cf::kSkip.wanted());
}

// Stored runs go on only while these give the same numbers.
TEST(Runtime, RandomNumbers) {
  constexpr cf::Random kRandom = cf::Random(7).Fork(3).Fork("name");
  EXPECT_EQ(kRandom.Bits(1), 8127808477400642540U);
  EXPECT_EQ(kRandom.Below(2, 1000), 482U);
  EXPECT_EQ(cf::Random().Bits(0), cf::Random(0).Bits(0));
  EXPECT_PRED2(Close, kRandom.Uniform(3), 0.237785);
  EXPECT_PRED2(Close, kRandom.Normal(4), 0.41731);
  Tokens order = {0, 1, 2, 3, 4};
  kRandom.Shuffle(std::span(order));
  EXPECT_EQ(order, (Tokens{4, 2, 0, 1, 3}));
  uint32_t kept = 0;
  for (uint32_t i = 0; i < 32; ++i)
    kept |= cf::DropoutMask{0.5f, kRandom}.Keeps(2, i) ? 1U << i : 0;
  EXPECT_EQ(kept, 1499287871U);
}

TEST(Runtime, SegmentsLossesAndFrequencies) {
  const size_t lengths[] = {2, 3};
  const int32_t documents[] = {7, 7, 7, 4};
  const std::vector<cf::Segment> packed = cf::PackedSegments(lengths),
                                 padded = cf::PaddedSegments(lengths, 4),
                                 runs = cf::DocumentSegments(documents);
  EXPECT_TRUE(packed.at(1).end() == 5 && padded.at(1).end() == 7 && runs.at(1).begin == 3);
  cf::Loss loss = {1, 1};
  EXPECT_EQ((loss += {5, 2}).mean(), 2);
  EXPECT_EQ(cf::Loss().mean(), 0);
  constexpr cf::RopeFrequencies kScaled = {100, 8, 128};
  EXPECT_PRED2(Close, kScaled(1, 2), 0.0427512);
  EXPECT_TRUE(kScaled != cf::RopeFrequencies());
}

class OwnExecutor : public cf::Executor {
 public:
  size_t workers() const override { return 3; }
  void Run(size_t tasks, cf::TaskFunction function) override {
    for (size_t task = 0; task < tasks; ++task) function(task, task % 3);
  }
};

struct OwnPool {
  size_t NumWorkers() const { return 2; }
  template <class Function>
  void Run(uint64_t begin, uint64_t end, const Function& function) {
    for (uint64_t task = begin; task < end; ++task) function(task, size_t{1});
  }
};

TEST(Runtime, AHostLendsItsThreads) {
  OwnExecutor own;
  OwnPool pool;
  cf::PoolExecutor<OwnPool> pooled(pool);
  std::array<int, 4> calls = {};
  const auto count = [&](size_t task, size_t /*worker*/) { ++calls[task]; };
  for (cf::Executor* executor : std::array<cf::Executor*, 2>{&own, &pooled}) {
    cf::Context ctx({.executor = executor});
    EXPECT_EQ(ctx.threads(), executor->workers());
    ctx.ParallelFor(4, count);
  }
  cf::TaskFunction function;
  function = cf::TaskFunction(&count);
  function(0, 0);
  EXPECT_EQ(calls, (std::array{3, 2, 2, 2}));
}

TEST(Runtime, Targets) {
  const std::vector<std::string> targets = cf::Targets();
  EXPECT_EQ(cf::Context().target(), targets.at(0));
  EXPECT_EQ(cf::Context({1, targets.back()}).target(), targets.back());
  EXPECT_EQ(cf::Context({1}, HWY_STATIC_TARGET).target(), cf::Targets(HWY_STATIC_TARGET).at(0));
  EXPECT_THROW(cf::Context({1, "no such target"}), cf::Error);
}

TEST(Runtime, Profile) {
  cf::Context ctx({.threads = 1});
  cf::Profile profile;
  Cube x;
  ctx.set_profile(&profile);
  {
    const cf::ProfileStage stage(ctx, "own");
    cf::Scale(ctx, 2, x, x);
  }
  ctx.set_profile(nullptr);
  profile.Add({"own", "Scale", 2, 1});
  const std::vector<cf::Profile::Entry>& entries = profile.entries();
  ASSERT_EQ(entries.size(), 1U);
  EXPECT_EQ(entries[0].calls, 3U);
  EXPECT_NE(profile.Table(2), profile.Table(2, /*steps=*/4));
  profile.Clear();
  EXPECT_TRUE(profile.entries().empty());
}

}  // namespace
}  // namespace released::runtime
