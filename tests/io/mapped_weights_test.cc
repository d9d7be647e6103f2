// Frozen matrices stay in their file, and in int8 they are rounded once.

#include <gtest/gtest.h>

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <string>
#include <utility>

#include "contraflow/io.h"
#include "tests/io/text_fixtures.h"
#include "tests/model/small_models.h"

namespace contraflow::mapped_weights_test {
namespace {

namespace fs = std::filesystem;
using test::Agree;
using test::BatchOf;
using test::Differentiate;
using text_test::ExpectError;

constexpr const char* kUp = "layers.0.mlp.up_proj.weight";

class MappedWeightsTest : public text_test::FolderTest {
 protected:
  // The MLP is deeper than a block, and no width is a multiple of a strip or a group.
  MappedWeightsTest() {
    Config config = test::SmallFamilies().at("llama");
    config.layers = 1;
    config.intermediate = 1611;
    io::SaveModel(test::Scrambled(config), folder(), {.type = ElementType::kBF16});
  }

  fs::path file() const { return folder() / "model.safetensors"; }

  Model<> Adapted(Precision precision = Precision::kInt8) const {
    Model<> model = io::LoadModel(folder(), {.model = {.precision = precision, .lora = {3}}});
    for (Parameter& parameter : model.parameters()) {
      if (!parameter.frozen()) testing::FillNormal(parameter.value(), Random(0), 0.1f);
    }
    return model;
  }

  // A value that may be written is a copy, which is rounded in each product.
  Model<> Copied() const {
    Model<> model = Adapted();
    for (Parameter& parameter : model.parameters()) parameter.value();
    return model;
  }
};

TEST_F(MappedWeightsTest, WorkersLoadWhatOneThreadDoes) {
  Config config = test::SmallFamilies().at("llama");
  config.layers = 1;
  config.hidden = 64;
  config.vocabulary = 40000;  // which is read in several parts
  const fs::path wide = folder() / "wide";
  io::SaveModel(Model<>(config), wide, {.type = ElementType::kBF16});
  Context ctx({.threads = 3});
  for (const auto type : {WeightType(ElementType::kF32), WeightType(ElementType::kBF16),
                          WeightType(BlockType::kQ8_0)}) {
    io::LoadOptions options = {.model = {.lora = {600}}, .frozen = {.type = type, .mapped = false}};
    const Model<> alone = io::LoadModel(wide, options);
    options.model.weights = InitialWeights::kDeferred;
    Model<> shared = io::LoadModel(wide, options);
    io::LoadWeights(ctx, shared, wide, options);
    for (const Parameter& parameter : alone.parameters()) {
      EXPECT_TRUE(std::ranges::equal(
          detail::ParameterAccess::bytes(parameter),
          detail::ParameterAccess::bytes(shared.parameters().at(parameter.name()))))
          << parameter.name();
    }
    EXPECT_NEAR(shared.parameters()[0].weights().Get(39999, 63),
                Model<>(config).parameters()[0].weights().Get(39999, 63), 1e-3);
  }
}

TEST_F(MappedWeightsTest, AWorkersRefusalReachesTheCaller) {
  Model<> model = io::LoadModel(folder());
  model.parameters().at(kUp).value().Set(1600, 1, 1e6f);
  io::SaveModel(model, folder() / "large");
  const io::LoadOptions options = {.model = {.weights = InitialWeights::kDeferred},
                                   .freeze = {"*"},
                                   .frozen = {.type = ElementType::kF16}};
  Model<> narrow = io::LoadModel(folder() / "large", options);
  Context ctx({.threads = 3});
  ExpectError([&] { io::LoadWeights(ctx, narrow, folder() / "large", options); },
              "too large for f16");
}

size_t Roundings(const Profile& profile) {
  size_t calls = 0;
  for (const Profile::Entry& entry : profile.entries())
    calls += std::string(entry.op) == "RoundWeights" ? entry.calls : 0;
  return calls;
}

TEST_F(MappedWeightsTest, OnlyFrozenMatricesThatAreUsedAsStoredAreMapped) {
  if (!detail::kMapsFiles) GTEST_SKIP();
  const auto is_mapped = [&](const char* name, io::LoadOptions options) {
    options.frozen.mapped = options.frozen.mapped.value_or(true);
    return io::LoadModel(folder(), options).parameters().at(name).borrowed();
  };
  EXPECT_TRUE(is_mapped(kUp, {.freeze = {"*"}}));
  EXPECT_TRUE(is_mapped("embed_tokens.weight", {.model = {.lora = {3}}}));
  EXPECT_FALSE(is_mapped("norm.weight", {.freeze = {"*"}}));
  EXPECT_FALSE(is_mapped(kUp, {.freeze = {"embed_tokens"}}));
  EXPECT_FALSE(is_mapped(kUp, {.freeze = {"*"}, .frozen = {.type = ElementType::kF32}}));
  EXPECT_FALSE(is_mapped(kUp, {.freeze = {"*"}, .frozen = {.mapped = false}}));
}

TEST_F(MappedWeightsTest, AProgramOfTheFirstReleaseKeepsItsViewsAndMayRewriteTheFile) {
  Model<> model = Adapted(Precision::kBF16);
  Parameter& weight = model.parameters().at(kUp);
  const AnyConstView view = std::as_const(weight).value();
  Write("model.safetensors", "short");
  weight.value().Set(0, 0, 42);
  EXPECT_EQ(view.Get(0, 0), 42);
}

TEST_F(MappedWeightsTest, LoadingAgainRecoversFromAWrite) {
  if (!detail::kMapsFiles) GTEST_SKIP();
  Context ctx;
  Model<> model = io::LoadModel(folder(), {.freeze = {"*"}, .frozen = {.mapped = true}});
  const double loss = model.Evaluate(ctx, BatchOf()).sum;
  fs::last_write_time(file(), fs::last_write_time(file()) + std::chrono::seconds(1));
  ExpectError([&] { model.Evaluate(ctx, BatchOf()); }, "has been written to");
  io::LoadWeights(model, folder());
  EXPECT_EQ(model.Evaluate(ctx, BatchOf()).sum, loss);
}

TEST_F(MappedWeightsTest, KeptRoundingsChangeNoBitOnAnyTarget) {
  test::ForEachTarget([&](Context& ctx) {
    Model<> mapped = Adapted(), copied = Copied();
    const test::Outcome expected = Differentiate(ctx, copied, BatchOf());
    for (int pass = 0; pass < 2; ++pass)
      EXPECT_TRUE(Agree(Differentiate(ctx, mapped, BatchOf()), expected));
  });
}

TEST_F(MappedWeightsTest, WhatOneTargetKeptServesTheOthers) {
  Model<> mapped = Adapted(), copied = Copied();
  test::ForEachTarget([&](Context& ctx) {
    EXPECT_NEAR(mapped.Evaluate(ctx, BatchOf()).mean(), copied.Evaluate(ctx, BatchOf()).mean(),
                0.01);
  });
}

TEST_F(MappedWeightsTest, TrainingRoundsEachMatrixOnceForYAndOnceForDx) {
  if (!detail::kMapsFiles) GTEST_SKIP();
  Context ctx;
  Profile profile;
  ctx.set_profile(&profile);
  Model<> model = Adapted();
  Optimizer optimizer(model.parameters(), {});
  for (int step = 0; step < 3; ++step) {
    const Loss loss = model.LossAndGradient(ctx, BatchOf());
    optimizer.Step(ctx, 1e-3f, loss.tokens);
    // Nothing below the first layer is trained, so Q, K and V need no dx.
    EXPECT_EQ(Roundings(profile), 7 + 4);
  }
  EXPECT_TRUE(model.parameters().at(kUp).borrowed());
}

TEST_F(MappedWeightsTest, AChangedValueIsRoundedAnew) {
  Context ctx;
  Model<> mapped = Adapted(), copied = Copied();
  Differentiate(ctx, mapped, BatchOf());
  mapped.MergeLora(ctx);
  copied.MergeLora(ctx);
  EXPECT_TRUE(Agree(Differentiate(ctx, mapped, BatchOf()), Differentiate(ctx, copied, BatchOf())));
}

TEST_F(MappedWeightsTest, TheFileMayBeReplacedOrDeleted) {
  Context ctx;
  Model<> mapped = Adapted(), copied = Copied();
  io::SaveModel(Model<>(mapped.config()), folder());
  fs::remove(file());
  EXPECT_TRUE(Agree(Differentiate(ctx, mapped, BatchOf()), Differentiate(ctx, copied, BatchOf())));
}

TEST_F(MappedWeightsTest, WritingIntoTheFileIsNoticedAndTheAdapterCanStillBeSaved) {
  if (!detail::kMapsFiles) GTEST_SKIP();
  Context ctx;
  Model<> model = Adapted();
  model.LossAndGradient(ctx, BatchOf());
  fs::last_write_time(file(), fs::last_write_time(file()) + std::chrono::seconds(1));
  ExpectError([&] { model.LossAndGradient(ctx, BatchOf()); }, "has been written to");
  Write("model.safetensors", "short");
  ExpectError([&] { model.MergeLora(ctx); }, "has been written to");
  io::SaveAdapter(model, folder() / "adapter");
  EXPECT_TRUE(fs::exists(folder() / "adapter" / "adapter_model.safetensors"));
}

}  // namespace
}  // namespace contraflow::mapped_weights_test
