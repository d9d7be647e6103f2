// A kernel gets the scratch that it declared, and is stopped if it takes more.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>

#include "contraflow/simd/args/norm.h"
#include "contraflow/simd/args/softmax.h"
#include "contraflow/simd/launch.h"
#include "tests/support/contexts.h"

namespace contraflow::test {
namespace {

using detail::ScratchCursor;
using detail::ScratchSize;

// The arguments of a kernel that may be wrong about its scratch.
struct TakingArgs {
  ScratchSize declared;
  ScratchSize taken;

  ScratchSize scratch(size_t /*workers*/) const { return declared; }
  detail::Work work() const { return {}; }
};

void TakeScratch(Context& ctx, const TakingArgs& args) {
  EXPECT_NE(detail::SharedScratch(ctx).Take<uint8_t>(args.taken.shared), nullptr);
  ctx.ParallelFor(4, [&](size_t /*task*/, size_t worker) {
    EXPECT_NE(detail::WorkerScratch(ctx, worker).Take<uint8_t>(args.taken.per_worker), nullptr);
  });
}

TEST(Scratch, CountingGivesWhatTakingUsesUp) {
  struct Buffers {
    Buffers(ScratchCursor& cursor, size_t count)
        : floats(cursor.Take(count)), doubles(cursor.Take<double>(count)) {}
    float* floats;
    double* doubles;
  };
  const detail::Buffer memory(detail::BytesOf<Buffers>(size_t{17}));
  EXPECT_EQ(memory.size(), 128 + 192) << "each buffer is whole cache lines";
  ScratchCursor cursor(memory.data(), memory.size());
  const Buffers buffers(cursor, 17);
  EXPECT_EQ(static_cast<void*>(buffers.floats), memory.data());
  EXPECT_EQ(static_cast<void*>(buffers.doubles), memory.data() + 128);
  EXPECT_EQ(cursor.used(), memory.size());
}

TEST(ScratchDeathTest, AnOverrunIsCaughtThoughAnEarlierKernelReservedMore) {
  ShufflingExecutor executor(3);  // has no threads, which a death test could not fork
  Context ctx({.executor = &executor});
  const auto launch = [&](ScratchSize declared, ScratchSize taken) {
    detail::LaunchWith(&TakeScratch, ctx, "TakeScratch", TakingArgs{declared, taken});
  };
  constexpr ScratchSize kLarge = {.shared = 4096, .per_worker = 4096};
  constexpr ScratchSize kSmall = {.shared = 64, .per_worker = 128};
  launch(kLarge, kLarge);
  launch(kSmall, kSmall);
  EXPECT_DEATH(launch(kSmall, {.shared = 65}), "takes 128 bytes of scratch but declared 64");
  EXPECT_DEATH(launch(kSmall, {.per_worker = 129}), "takes 192 bytes of scratch but declared 128");
}

TEST(Scratch, ANormsPartialSumsFitAndNeverShrinkWithMoreRows) {
  for (const size_t cols : {1u, 64u, 768u}) {
    size_t fewer_rows = 0;
    for (size_t rows = 0; rows < 70'000; rows += 1 + rows / 1000) {
      detail::NormVJPArgs args = {};
      args.x = {nullptr, ElementType::kF32, rows, cols, cols};
      const size_t parts = detail::DivideUp(rows, detail::RowsPerPartialSum(rows, cols));
      ASSERT_LE(parts * cols, args.partial_sum_floats()) << rows << " x " << cols;
      ASSERT_GE(args.scratch(1).shared, fewer_rows) << rows << " x " << cols;
      fewer_rows = args.scratch(1).shared;
    }
  }
}

TEST(Scratch, ALossRowGrowsWithTheVocabularyOnlyUnderASoftcap) {
  constexpr size_t kVocabulary = 1 << 18;
  const AnyConstView distributions(nullptr, ElementType::kBF16, 1, kVocabulary, kVocabulary);
  const detail::LossTargets hard = {}, soft = {{}, {.soft_targets = distributions}};
  const detail::LossTargets capped = {{}, {.softcap = 30}};
  EXPECT_EQ(hard.row_scratch(kVocabulary), hard.row_scratch(2));
  EXPECT_EQ(soft.row_scratch(kVocabulary), hard.row_scratch(kVocabulary));
  EXPECT_EQ(capped.row_scratch(kVocabulary),
            hard.row_scratch(kVocabulary) + kVocabulary * sizeof(float));
}

}  // namespace
}  // namespace contraflow::test
