// A program of its own, because it replaces operator new.

#include <gtest/gtest.h>

#include <cstddef>

#include "contraflow/tape.h"
#include "tests/model/small_models.h"
#include "tests/support/counted_new.h"

namespace contraflow::test {
namespace {

TEST(TapeAllocation, NoStepAfterTheFirstAllocates) {
  Model<> model = Scrambled(WithDropout(Small("llama")), {.lora = {.rank = 2, .dropout = 0.1f}});
  const StaticCrossAttention<22> cross(model.parameters(), "cross", {.heads = 2, .lora = {2}});
  const StaticLinear<22, 3000> wide(model.parameters(), "wide");
  model.parameters().Initialize(0);
  const Batch batch = BatchOf({40, 30});
  Context ctx({.threads = 2});
  Tape tape(ctx);
  Optimizer optimizer(model.parameters());
  size_t after_first = 0;
  for (uint64_t step = 0; step < 4; ++step) {
    tape.Clear(Random(step));
    const Value<kDynamic, 22> hidden = HiddenStates(tape, model, batch);
    const auto mixed =
        hidden + cross(hidden, Softmax(hidden), {batch.segments(), {}, batch.segments()});
    const TapeLoss own = CrossEntropy(wide(Dropout(0.1f, mixed)), batch.targets());
    const Loss loss =
        tape.Backward(TapeLoss(own + HeadLoss(model, mixed, batch.targets()), own.loss().tokens));
    EXPECT_EQ(optimizer.Step(ctx, 1e-3f, loss.tokens).outcome, StepOutcome::kApplied);
    if (step == 0) after_first = allocations;
  }
  EXPECT_EQ(allocations, after_first);
}

}  // namespace
}  // namespace contraflow::test
