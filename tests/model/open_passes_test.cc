// A model's open ends: several passes at once, losses of one's own, and weights that it borrows.

#include <gtest/gtest.h>

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tests/model/small_models.h"

namespace contraflow::test {
namespace {

void ForEachModelWithAHeadAdapter(const std::function<void(Model<>&)>& check) {
  ForEachFamily([&](const Config& config) {
    for (const bool recompute : {false, true}) {
      Model<> model = Scrambled(
          WithDropout(config),
          {.recompute = recompute, .lora = {.rank = 2, .targets = {"lm_head", "*up_proj"}}});
      model.parameters().Unfreeze("*");
      check(model);
    }
  });
}

// gradient_test.cc holds LossAndGradient to the twin.
TEST(OpenPasses, TwoAtOnceGiveTheGradientsOfOneAfterTheOther) {
  const Batch batches[] = {BatchOf(), BatchOf({5, 18})};
  ForEachModelWithAHeadAdapter([&](Model<>& model) {
    ForEachTarget([&](Context& ctx) {
      model.parameters().ClearGradients();
      for (const size_t i : {0U, 1U})
        model.LossAndGradient(ctx, batches[i], {.dropout = Random(i)});
      const Outcome expected = GradientsOf(model.parameters());

      model.parameters().ClearGradients();
      Workspace workspace;
      const AnyModel::Saved saved[] = {model.Apply(ctx, workspace, batches[0], Random(0)),
                                       model.Apply(ctx, workspace, batches[1], Random(1))};
      model.Evaluate(ctx, batches[1]);
      for (const size_t i : {0U, 1U}) {
        Matrix<float> d_hidden(batches[i].size(), model.config().hidden);
        HeadLossVJP(ctx, model.head(), saved[i].hidden(), batches[i].targets(),
                    model.NextHeadGradients(), Overwrite(d_hidden));
        model.ApplyVJP(ctx, workspace, saved[i], d_hidden);
      }
      EXPECT_TRUE(Agree(GradientsOf(model.parameters()), expected, kModelTolerance));
    });
  });
}

TEST(OpenPasses, ALossOnSomeLogitsAtATimeKeepsTheSoftcapAndTheAdapter) {
  Context ctx;
  const Batch batch = BatchOf();
  ForEachModelWithAHeadAdapter([&](Model<>& model) {
    Outcome expected = Differentiate(ctx, model, batch);
    expected.erase("loss");
    model.parameters().ClearGradients();
    const auto hidden = model.Forward(ctx, batch);
    Matrix<float> d_hidden(batch.size(), model.config().hidden);
    for (const auto [begin, length] : batch.segments()) {
      Matrix<float> logits(length, model.config().vocabulary), d_logits = logits;
      model.Logits(ctx, hidden.Rows(begin, length), logits);
      CrossEntropyVJP(ctx, logits, batch.targets().subspan(begin, length), Overwrite(d_logits));
      model.LogitsVJP(ctx, hidden.Rows(begin, length), logits, d_logits,
                      Overwrite(d_hidden.view().Rows(begin, length)));
    }
    model.Backward(ctx, d_hidden);
    EXPECT_TRUE(Agree(GradientsOf(model.parameters()), expected, kModelTolerance));
  });
}

TEST(OpenPasses, AreRefusedByAnotherModelOrWhenUsedUp) {
  Context ctx;
  Model<> model = Scrambled(Small("gemma")), other = Scrambled(Small("gemma"));
  Workspace workspace, elsewhere;
  const Batch batch = BatchOf();
  const Matrix<float> d(batch.size(), model.config().hidden);
  const AnyModel::Saved saved = model.Apply(ctx, workspace, batch);
  const AnyModel::Saved unused = model.Apply(ctx, workspace, batch);
  EXPECT_TRUE(Refuses([&] { other.ApplyVJP(ctx, workspace, saved, d); }, "another model"));
  EXPECT_TRUE(Refuses([&] { model.ApplyVJP(ctx, elsewhere, saved, d); }, "same workspace"));
  EXPECT_TRUE(GradientsOf(model.parameters()).empty());
  model.ApplyVJP(ctx, workspace, saved, d);
  EXPECT_TRUE(Refuses([&] { model.ApplyVJP(ctx, workspace, saved, d); }, "used this one up"));
  workspace.Clear();
  EXPECT_TRUE(Refuses([&] { model.ApplyVJP(ctx, workspace, unused, d); }, "cleared"));
}

TEST(BorrowedWeights, GiveTheSameBitsAndAreNeverCopiedOrWritten) {
  Context ctx;
  ForEachFamily([&](const Config& config) {
    const ModelOptions options = {.lora = {.rank = 2}};
    const auto lender = std::make_shared<Model<>>(Scrambled(config, options));
    const Outcome expected = Differentiate(ctx, *lender, BatchOf());
    Model<> model = Scrambled(config, options);
    for (const Parameter& parameter : std::as_const(*lender).parameters()) {
      if (parameter.frozen())
        model.parameters().at(parameter.name()).Borrow(parameter.value(), lender);
    }
    model.Reserve(ctx, {.tokens = 32});
    EXPECT_TRUE(Agree(Differentiate(ctx, model, BatchOf()), expected));
    for (const Parameter& parameter : model.parameters())
      EXPECT_EQ(parameter.borrowed(), parameter.frozen()) << parameter.name();

    model.MergeLora(ctx);
    model.parameters().Unfreeze("*");
    model.parameters().Initialize(1);
    EXPECT_EQ(lender.use_count(), 1);
    EXPECT_TRUE(Agree(Differentiate(ctx, *lender, BatchOf()), expected));
  });
}

TEST(BorrowedWeights, MustBeDenseAndOfTheParametersShape) {
  Parameters parameters;
  Parameter& w = parameters.Add({"w", 2, 3});
  const Matrix<bf16> wide(2, 4);
  EXPECT_TRUE(Refuses([&] { w.Borrow(wide, nullptr); }, "[2, 4], not [2, 3]"));
  EXPECT_TRUE(Refuses([&] { w.Borrow(wide.view().Columns(0, 3), nullptr); }, "gaps"));
  EXPECT_TRUE(Refuses([&] { w.Borrow(w.value(), nullptr); }, "its own"));
  EXPECT_FALSE(w.frozen());
}

}  // namespace
}  // namespace contraflow::test
