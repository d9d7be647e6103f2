// Whole models in int8.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "contraflow/testing.h"
#include "tests/model/small_models.h"

namespace contraflow::test {
namespace {

double Cosine(const Outcome& a, const Outcome& b) {
  const auto dot = [](const Outcome& first, const Outcome& second) {
    double sum = 0;
    for (const auto& [name, values] : first)
      sum += name == "loss" ? 0 : testing::Project(values, second.at(name));
    return sum;
  };
  return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
}

// The f32 gradients stand in for exact ones, which other tests hold them to.
TEST(Int8Model, HasTheGradientOfF32OnEveryTarget) {
  Context exact;
  for (const auto& family : SmallFamilies()) {
    SCOPED_TRACE(family.first);
    double least = 1;
    for (const size_t rank : {size_t{0}, size_t{3}}) {
      Model<> wide = Scrambled(family.second, {.lora = {rank}});
      Model<> half = Scrambled(family.second, {.precision = Precision::kBF16, .lora = {rank}});
      Model<> narrow = Scrambled(family.second, {.precision = Precision::kInt8, .lora = {rank}});
      const Outcome truth = Differentiate(exact, wide, BatchOf());
      ForEachTarget([&](Context& ctx) {
        const Outcome outcome = Differentiate(ctx, narrow, BatchOf());
        EXPECT_FALSE(Agree(outcome, Differentiate(ctx, half, BatchOf()))) << "this is bf16";
        EXPECT_TRUE(Near(outcome.at("loss"), truth.at("loss"), 0.005));
        for (const auto& [name, values] : truth) {
          const Values error =
              testing::twin::Add(outcome.at(name), testing::twin::Scale(-1, values));
          EXPECT_LT(testing::Project(error, error), 0.2 * 0.2 * testing::Project(values, values))
              << name;
        }
        least = std::min(least, Cosine(outcome, truth));
      });
    }
    EXPECT_GT(least, 0.995);
    RecordProperty(family.first, detail::Concat(least));
  }
}

TEST(Int8Model, OneDocumentNeverTouchesAnother) {
  Context ctx;
  ForEachFamily([&](const Config& config) {
    Model<> model = Scrambled(config, {.precision = Precision::kInt8});
    const auto first_document = [&](uint64_t seed_of_second) {
      Batch batch;
      batch.Add(RandomTokens(9, 0));
      batch.Add(RandomTokens(30, seed_of_second));
      Matrix<float> embeddings(batch.size(), config.hidden), d(batch.size(), config.hidden);
      testing::FillNormal(embeddings, Random(seed_of_second), 100);
      testing::FillNormal(embeddings.view().Rows(0, 9), Random(0));
      const Values hidden = model.Forward(ctx, batch, embeddings);
      model.Backward(ctx, embeddings, Overwrite(d));
      return Outcome{{"hidden", hidden.Rows(0, 9)}, {"d", Values(d).Rows(0, 9)}};
    };
    EXPECT_TRUE(Agree(first_document(1), first_document(2)));
  });
}

TEST(Int8Model, TheTokensOfIgnoredPaddingChangeNoBit) {
  Context ctx;
  ForEachFamily([&](const Config& config) {
    Model<> model = Scrambled(config, {.precision = Precision::kInt8});
    const auto padded_with = [&](Token pad) {
      std::vector<Token> tokens = RandomTokens(13, 0), targets = RandomTokens(13, 1);
      tokens.resize(20, pad);
      targets.resize(20, kIgnore);
      Batch batch;
      batch.Add(tokens, targets);
      batch.Add(RandomTokens(7, 2));
      return Differentiate(ctx, model, batch);
    };
    EXPECT_TRUE(Agree(padded_with(3), padded_with(11)));
  });
}

}  // namespace
}  // namespace contraflow::test
