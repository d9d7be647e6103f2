// Frozen parameters, adapters, and the order in which gradients become final.

#include <gtest/gtest.h>

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "tests/model/small_models.h"

namespace contraflow::test {
namespace {

// What a frozen weight no longer saves must not be missed by any other gradient.
TEST(ModelFreezing, AnyOneParameterTrainsAloneOrIsLeftOut) {
  Context ctx({.threads = 1});
  const Batch batch = BatchOf({7, 3});
  ForEachFamily([&](const Config& config) {
    for (const bool adapted : {false, true}) {
      Model<> model = Scrambled(config, {.recompute = adapted, .lora = {adapted ? 2u : 0u}});
      Parameters& parameters = model.parameters();
      parameters.Unfreeze("*");
      const Outcome all = Differentiate(ctx, model, batch);
      for (Parameter& parameter : parameters) {
        const std::string& name = parameter.name();
        Outcome others = all;
        others.erase(name);
        for (Parameter& other : parameters) other.Unfreeze();
        parameter.Freeze();
        ASSERT_TRUE(Agree(Differentiate(ctx, model, batch), others, 1e-5)) << "without " << name;

        for (Parameter& other : parameters) other.Freeze();
        parameter.Unfreeze();
        ASSERT_TRUE(Agree(Differentiate(ctx, model, batch),
                          {{"loss", all.at("loss")}, {name, all.at(name)}}, 1e-5))
            << "only " << name;
      }
    }
  });
}

double BackwardFlops(Context& ctx, AnyModel& model) {
  Profile profile;
  ctx.set_profile(&profile);
  model.LossAndGradient(ctx, BatchOf());
  ctx.set_profile(nullptr);
  double flops = 0;
  for (const Profile::Entry& entry : profile.entries()) {
    if (entry.op.ends_with("VJP") && entry.op != "HeadLossVJP") flops += entry.flops;
  }
  return flops;
}

TEST(ModelFreezing, TheBackwardPassStopsAtTheLowestTrainedLayer) {
  Context ctx;
  Config config = Small("llama");
  Model<> shallow(config);
  config.layers = 6;
  Model<> deep(config);
  for (Model<>* model : {&shallow, &deep}) model->parameters().Freeze("*");
  shallow.parameters().Unfreeze("layers.1");
  deep.parameters().Unfreeze("layers.5");
  const double one_layer = BackwardFlops(ctx, shallow);
  EXPECT_GT(one_layer, 0);
  EXPECT_EQ(BackwardFlops(ctx, deep), one_layer);

  Parameter& weight = deep.parameters().at("layers.5.mlp.down_proj.weight");
  weight.Freeze();
  EXPECT_EQ(one_layer - BackwardFlops(ctx, deep),
            static_cast<double>(2 * weight.size() * BatchOf().size()));
}

TEST(ModelFreezing, FrozenWeightsWorkInTheirStoredType) {
  Context ctx;
  ForEachFamily([&](const Config& config) {
    for (const ElementType type : {ElementType::kBF16, ElementType::kF16}) {
      Model<> model = Scrambled(config, {.lora = {.rank = 2}});
      const auto store_as = [&](ElementType stored) {
        for (Parameter& parameter : model.parameters()) {
          if (parameter.frozen()) parameter.Freeze(stored);
        }
        return Differentiate(ctx, model, BatchOf());
      };
      const Outcome narrow = store_as(type);
      EXPECT_EQ(model.parameters().at("norm.weight").value().type(), type);
      EXPECT_TRUE(Agree(narrow, store_as(ElementType::kF32), 1e-5));
    }
  });
}

TEST(ModelLora, StartsAsTheBaseModelWithOnlyAdaptersTrained) {
  Context ctx;
  ForEachFamily([&](const Config& config) {
    Model<> base(config), adapted(config, {.lora = {.rank = 3}});
    EXPECT_NEAR(adapted.Evaluate(ctx, BatchOf()).sum, base.Evaluate(ctx, BatchOf()).sum, 1e-4);
    size_t projections = 0;
    for (const Parameter& parameter : base.parameters()) {
      projections += NameMatches("*_proj.weight", parameter.name()) ||
                     NameMatches("in_proj_*.weight", parameter.name());
    }
    EXPECT_EQ(adapted.parameters().size(), base.parameters().size() + 2 * projections);
    const Outcome outcome = Differentiate(ctx, adapted, BatchOf());
    for (const Parameter& parameter : adapted.parameters()) {
      const std::string& name = parameter.name();
      EXPECT_EQ(parameter.frozen(), !NameMatches("lora_*", name)) << name;
      EXPECT_TRUE(!NameMatches("lora_B", name) || Largest(outcome.at(name)) > 0) << name;
    }
  });
}

TEST(ModelLora, MergingKeepsTheFunctionAndMovesItIntoTheWeights) {
  Context ctx;
  ForEachFamily([&](const Config& config) {
    Model<> adapted = Scrambled(config, {.lora = {.rank = 3, .alpha = 2}});
    const double loss = adapted.Evaluate(ctx, BatchOf()).sum;
    adapted.MergeLora(ctx);
    EXPECT_NEAR(adapted.Evaluate(ctx, BatchOf()).sum, loss, 1e-5 * loss);
    Model<> plain(config);
    for (Parameter& parameter : plain.parameters()) {
      Copy(ctx, adapted.parameters().at(parameter.name()).value(), parameter.value());
    }
    EXPECT_NEAR(plain.Evaluate(ctx, BatchOf()).sum, loss, 1e-5 * loss);
  });
}

TEST(ModelOnGradient, ReportsEachTrainedParameterOnceWhenItIsFinal) {
  Context ctx;
  ForEachFamily([&](const Config& config) {
    Model<> model = Scrambled(config, {.lora = {.rank = 2}});
    model.parameters().Unfreeze("*");
    model.parameters().Freeze("layers.1.mlp");
    const auto order_for = [&](const Batch& batch) {
      std::vector<std::string> order;
      Outcome reported;
      const auto note = [&](Parameter& parameter) {
        order.push_back(parameter.name());
        reported[parameter.name()] =
            MatrixView<float>(parameter.gradient().data(), parameter.rows(), parameter.cols());
      };
      Differentiate(ctx, model, batch, {.on_gradient = note});
      EXPECT_TRUE(Agree(reported, GradientsOf(model.parameters())));
      EXPECT_EQ(order.size(), reported.size());
      return order;
    };
    const std::vector<std::string> order = order_for(BatchOf());
    ASSERT_FALSE(order.empty());
    EXPECT_EQ(order.back(), "embed_tokens.weight");
    EXPECT_EQ(order_for(BatchOf({2})), order);
    EXPECT_EQ(order_for(Batch()), order) << "a rank with no data must still take part";
  });
}

TEST(ModelOnGradient, ReportsALayerBeforeTheOneBelowItIsDone) {
  Context ctx;
  Model<> model(Small("gemma"));
  const Parameter& below = model.parameters().at("layers.0.mixer_norm.weight");
  size_t early = 0;
  const auto count = [&](Parameter& parameter) {
    early += NameMatches("layers.1", parameter.name()) && !below.has_gradient();
  };
  model.LossAndGradient(ctx, BatchOf(), {.on_gradient = count});
  EXPECT_EQ(early, 9u);
}

}  // namespace
}  // namespace contraflow::test
