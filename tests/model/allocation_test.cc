// A step's memory is known beforehand, and once it is reserved the step allocates nothing.

#include <gtest/gtest.h>

#include <cstddef>
#include <vector>

#include "contraflow/train/trainer.h"
#include "tests/model/small_models.h"
#include "tests/support/counted_new.h"

namespace contraflow::test {
namespace {

constexpr BatchLimits kLimits = {.tokens = 160, .sequence_length = 140};

void ForEachWayToRun(const std::function<void(const Config&, const ModelOptions&)>& check) {
  ForEachFamilyAndTheEncoder([&](const Config& config) {
    check(config, {});
    check(WithDropout(config), {.precision = Precision::kBF16, .recompute = true});
    check(config, {.precision = Precision::kBF16, .lora = {.rank = 3, .dropout = 0.1f}});
    check(WithDropout(config), {.precision = Precision::kInt8, .recompute = true});
    check(config,
          {.precision = Precision::kInt8, .lora = {.rank = 3, .targets = {"*_proj", "lm_head"}}});
    check(WithDropout(config),
          {.recompute = true, .lora = {.rank = 2, .targets = {"lm_head", "mlp"}}});
  });
}

TEST(ModelMemory, ReservedPassesAllocateNothing) {
  const std::vector<Batch> batches = {BatchOf({3}), BatchOf({140, 20}), BatchOf({80, 80}),
                                      BatchOf(std::vector<size_t>(160, 1)), Batch()};
  const std::vector<float> weights(kLimits.tokens, 0.5f);
  const Matrix<float> soft_targets(kLimits.tokens, 37);
  ForEachWayToRun([&](const Config& config, const ModelOptions& options) {
    Context ctx({.threads = 3});
    Model<> model(config, options);
    const PassOptions dropping = {.dropout = Random(1), .on_gradient = [](Parameter&) {}};
    const PassOptions distilling = {.token_weights = weights, .soft_targets = soft_targets};
    model.Reserve(ctx, kLimits);
    const size_t before = allocations;
    for (const Batch& batch : batches) {
      model.LossAndGradient(ctx, batch);
      model.Evaluate(ctx, batch);
      model.LossAndGradient(ctx, batch, dropping);
      model.Evaluate(ctx, batch, dropping);
    }
    model.LossAndGradient(ctx, batches[1], distilling);
    EXPECT_EQ(allocations, before);
  });
}

TEST(ModelMemory, SoftTargetsOverALargeVocabularyAllocateNothing) {
  for (const char* family : {"gemma", "gemma2"}) {
    Config config = Small(family);
    config.vocabulary = 400'003;
    config.hidden = 2;
    Context ctx({.threads = 2});
    Model<> model(config);
    const Batch batch = BatchOf({3});
    const Matrix<float> wide(3, config.vocabulary);
    const Matrix<bf16> narrow(3, config.vocabulary);
    model.Reserve(ctx, {3, 3});
    const size_t before = allocations;
    for (const AnyConstView soft_targets : {AnyConstView(wide), AnyConstView(narrow)}) {
      model.LossAndGradient(ctx, batch, {.soft_targets = soft_targets});
      model.Evaluate(ctx, batch, {.soft_targets = soft_targets});
    }
    EXPECT_EQ(allocations, before) << family;
  }
}

TEST(ModelMemory, AWorkspaceServesAgainAfterASizeWasRefused) {
  Workspace workspace;
  EXPECT_TRUE(Refuses([&] { StateOf(workspace).kept.Push(size_t{1} << 60); }, "out of memory"));
  EXPECT_NO_THROW(workspace.Clear());
}

TEST(ModelMemory, ATrainersStepsAllocateNothing) {
  Context ctx({.threads = 2});
  Model<> model(WithDropout(Small("gpt2")));
  TokenBatches data(RandomTokens(200, 0), 3, 17);
  Trainer trainer(ctx, model, data, {.accumulate = 2});
  const size_t before = allocations;
  for (int i = 0; i < 5; ++i) EXPECT_EQ(trainer.Step().update.outcome, StepOutcome::kApplied);
  EXPECT_EQ(allocations, before);
}

TEST(ModelMemory, ThePlanIsWhatGetsAllocated) {
  ForEachWayToRun([&](const Config& config, ModelOptions options) {
    constexpr double kBookkeeping = 16 << 10;
    Context ctx({.threads = 3});
    options.weights = InitialWeights::kDeferred;
    Model<> model(config, options);
    const auto bytes_for = [](const auto& action) {
      const size_t before = allocated_bytes;
      action();
      return static_cast<double>(allocated_bytes - before);
    };
    const auto alignment = static_cast<double>(detail::kCacheLine * model.parameters().size());
    MemoryPlan plan;
    EXPECT_LT(bytes_for([&] { plan = model.PlanMemory(ctx, kLimits); }), kBookkeeping);
    EXPECT_NEAR(bytes_for([&] { model.parameters().Allocate(); }),
                static_cast<double>(plan.weights), alignment);
    EXPECT_NEAR(bytes_for([&] { model.Reserve(ctx, kLimits); }),
                static_cast<double>(plan.total() - plan.weights), kBookkeeping);
  });
}

MemoryPlan PlanFor(ModelOptions options, size_t length, const char* frozen = nullptr) {
  const Config config = {.vocabulary = 4096,
                         .hidden = 512,
                         .intermediate = 2048,
                         .layers = 24,
                         .heads = 8,
                         .head_size = 64};
  options.weights = InitialWeights::kDeferred;
  Model<> model(config, options);
  if (frozen != nullptr) model.parameters().Freeze(frozen);
  return model.PlanMemory(Context({.threads = 2}), {length, length});
}

TEST(ModelMemory, EachSettingSavesWhatItShould) {
  const MemoryPlan full = PlanFor({}, 1024);
  EXPECT_EQ(full.gradients, full.weights);
  EXPECT_LT(PlanFor({.precision = Precision::kBF16}, 1024).activations, full.activations * 2 / 3);
  EXPECT_LT(PlanFor({.recompute = true}, 1024).activations, full.activations / 6);
  EXPECT_LT(PlanFor({.lora = {.rank = 8}}, 1024).gradients, full.gradients / 40);
  // Frozen MLPs do not keep their inputs. No layer keeps the input of down_proj at all.
  constexpr size_t kColumn = 1024 * sizeof(float);
  EXPECT_GE(full.activations - PlanFor({}, 1024, "mlp").activations, 24 * 512 * kColumn);
  EXPECT_LT(full.activations - PlanFor({}, 1024, "down_proj").activations, 2 * 2048 * kColumn);
}

TEST(ModelMemory, LoraNeedsNoMoreInInt8ThanInBf16) {
  for (const bool recompute : {false, true}) {
    for (const size_t length : {size_t{64}, size_t{512}, size_t{2048}}) {
      EXPECT_LE(PlanFor({Precision::kInt8, recompute, {.rank = 8}}, length).total(),
                PlanFor({Precision::kBF16, recompute, {.rank = 8}}, length).total());
    }
  }
}

TEST(ModelMemory, GrowsLinearlyWithTheLength) {
  const MemoryPlan small = PlanFor({}, 1024), large = PlanFor({}, 16384);
  EXPECT_LE(large.activations + large.scratch, 16 * (small.activations + small.scratch));
}

}  // namespace
}  // namespace contraflow::test
