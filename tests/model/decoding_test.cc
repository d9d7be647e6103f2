// Cached decoding and sampling.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "contraflow/model/generate.h"
#include "tests/model/small_models.h"

namespace contraflow::test {
namespace {

using Tokens = std::vector<Token>;

// Row t holds the logits after token t.
Values FullPass(Context& ctx, Model<>& model, const Tokens& tokens) {
  Batch batch;
  batch.Add(tokens);
  Matrix<float> logits(tokens.size(), model.config().vocabulary);
  model.Logits(ctx, model.Forward(ctx, batch), logits);
  return logits;
}

// Three sequences at different positions. A step says how many tokens each one gets.
void ExpectDecodingEqualsFullPass(Context& ctx, Model<>& model, CacheOptions options,
                                  double tolerance) {
  constexpr size_t kSteps[][3] = {{9, 1, 0}, {1, 1, 3}, {1, 0, 1}, {1, 1, 1}, {1, 7, 2},
                                  {1, 1, 1}, {0, 1, 1}, {1, 1, 1}, {1, 1, 1}};
  options.sequences = 3;
  options.capacity = 16;
  Cache cache(model.config(), options);
  const Tokens texts[] = {RandomTokens(16, 0), RandomTokens(16, 1), RandomTokens(16, 2)};
  // With LongRoPE, later tokens change what earlier ones compute, so each prefix has its own pass.
  const auto expected = [&](size_t s, size_t length) {
    if (length == 0) return Values(1, model.config().vocabulary);
    return FullPass(ctx, model, Tokens(texts[s].data(), texts[s].data() + length))
        .Rows(length - 1, 1);
  };

  Matrix<float> logits(3, model.config().vocabulary);
  for (const auto& counts : kSteps) {
    std::span<const Token> fed[3];
    for (size_t s = 0; s < 3; ++s) fed[s] = std::span(texts[s]).subspan(cache.length(s), counts[s]);
    model.Decode(ctx, cache, fed, logits);
    for (size_t s = 0; s < 3; ++s) {
      const size_t length = cache.length(s);
      ASSERT_TRUE(Near(logits[s], expected(s, length), tolerance))
          << "sequence " << s << " after " << length << " tokens";
    }
  }
  EXPECT_EQ(cache.length(0), 16u);

  cache.Clear(0);
  const std::span<const Token> restart[] = {std::span(texts[2]).first(2), {}, {}};
  model.Decode(ctx, cache, restart, logits);
  EXPECT_TRUE(Near(logits[0], expected(2, 2), tolerance)) << "in a cleared slot";
}

TEST(Decoding, EqualsTheFullPassInEveryFamily) {
  ForEachFamily([](const Config& config) {
    for (const size_t rank : {size_t{0}, size_t{3}}) {
      Model<> model = Scrambled(WithDropout(config), {.lora = {.rank = rank, .dropout = 0.1f}});
      ForEachTarget([&](Context& ctx) { ExpectDecodingEqualsFullPass(ctx, model, {}, 1e-5); });
    }
  });
}

TEST(Decoding, WithNarrowCachesActivationsAndWeights) {
  ForEachFamily([](const Config& config) {
    Model<> model = Scrambled(config);
    for (Parameter& parameter : model.parameters()) parameter.Freeze(ElementType::kF16);
    ForEachTarget([&](Context& ctx) {
      constexpr ElementType kF32 = ElementType::kF32;
      for (const ElementType type : {ElementType::kBF16, ElementType::kF16}) {
        SCOPED_TRACE(NameOf(type));
        const double tolerance = type == ElementType::kBF16 ? 0.07 : 0.01;
        ExpectDecodingEqualsFullPass(ctx, model, {.type = type, .activations = kF32}, tolerance);
        ExpectDecodingEqualsFullPass(ctx, model, {.type = kF32, .activations = type}, tolerance);
        ExpectDecodingEqualsFullPass(ctx, model, {.type = type, .activations = type}, tolerance);
      }
    });
  });
}

// Steps of up to three tokens are not rounded to int8, so they differ from the full pass.
TEST(Decoding, InInt8) {
  ForEachFamily([](const Config& config) {
    Model<> model = Scrambled(config, {.precision = Precision::kInt8, .lora = {.rank = 3}});
    ForEachTarget([&](Context& ctx) {
      ExpectDecodingEqualsFullPass(ctx, model, {.activations = ElementType::kBF16}, 0.1);
    });
  });
}

TEST(Decoding, AfterALongPromptAtAnyThreadCount) {
  Context one({.threads = 1}), five({.threads = 5});
  const Tokens text = RandomTokens(400, 0);
  ForEachFamily([&](Config config) {
    config.window = 110;
    Model<> model = Scrambled(config);
    const auto decode = [&](Context& ctx) -> Values {
      Cache cache(config, {.capacity = text.size()});
      Matrix<float> logits(1, config.vocabulary);
      for (const size_t count : std::vector<size_t>{250, 1, 148, 1}) {
        const std::span<const Token> fed[] = {std::span(text).subspan(cache.length(0), count)};
        model.Decode(ctx, cache, fed, logits);
      }
      return logits;
    };
    EXPECT_TRUE(Near(decode(one), FullPass(one, model, text).Rows(399, 1), kModelTolerance));
    EXPECT_TRUE(SameBits(decode(five), decode(one)));
  });
}

TEST(Decoding, ALocalLayerKeepsOnlyItsWindowAndOneThatBorrowsKeysNothing) {
  const auto growth = [](const char* family) {
    return Cache(Small(family), {.capacity = 2000}).bytes() -
           Cache(Small(family), {.capacity = 1000}).bytes();
  };
  EXPECT_EQ(growth("mistral"), 0u);
  EXPECT_GT(growth("gemma2"), 0u);
  EXPECT_EQ(2 * growth("gemma2"), growth("gemma"));

  Config shallow = Small("gemma4");
  shallow.layers = 2;
  shallow.shared_kv_layers = 0;
  EXPECT_EQ(Cache(Small("gemma4"), {.capacity = 1000}).bytes(),
            Cache(shallow, {.capacity = 1000}).bytes());
}

TEST(Decoding, ARefusedCallLeavesTheCacheAsItWas) {
  Context ctx;
  const Config config = Small("recurrent_gemma");
  Model<> model = Scrambled(config);
  Cache cache(config, {.sequences = 2, .capacity = 6});
  Cache foreign(Small("gemma"), {.sequences = 2, .capacity = 6});
  Matrix<float> logits(2, config.vocabulary), narrow(2, config.vocabulary - 1);
  const auto decode = [&](Cache& into, const std::vector<Tokens>& texts, AnyView out) {
    model.Decode(ctx, into, std::vector<std::span<const Token>>(texts.begin(), texts.end()), out);
  };
  decode(cache, {{1, 2, 3}, {4}}, logits);
  EXPECT_TRUE(Refuses([&] { decode(cache, {{5}, {37}}, logits); }, "37"));
  EXPECT_TRUE(Refuses([&] { decode(cache, {{5}, Tokens(6)}, logits); }, "6"));
  EXPECT_TRUE(Refuses([&] { decode(cache, {{5}}, logits); }, "sequences"));
  EXPECT_TRUE(Refuses([&] { decode(cache, {{5}, {5}}, narrow); }, "logits"));
  EXPECT_TRUE(Refuses([&] { decode(foreign, {{5}, {5}}, logits); }, "cache"));
  decode(cache, {{6}, {}}, logits);
  EXPECT_TRUE(Near(logits[0], FullPass(ctx, model, {1, 2, 3, 6}).Rows(3, 1)));
}

TEST(Generate, GreedyTakesTheLikeliestTokenOfTheFullPass) {
  Context ctx;
  ForEachFamily([&](const Config& config) {
    Model<> model = Scrambled(config);
    const Tokens prompt = RandomTokens(4, 0);
    const Tokens output = Generate(ctx, model, prompt, {.max_tokens = 9, .temperature = 0});
    ASSERT_EQ(output.size(), 9u);
    Tokens text = prompt;
    for (const Token token : output) {
      const Values last = FullPass(ctx, model, text).Rows(text.size() - 1, 1);
      EXPECT_EQ(token, std::max_element(last.begin(), last.end()) - last.begin());
      text.push_back(token);
    }
    EXPECT_EQ(Generate(ctx, model, prompt, {.max_tokens = 9, .temperature = 2, .top_k = 1}),
              output);
  });
}

TEST(Generate, FollowsItsSeedAndStopsWhenTold) {
  Context ctx;
  Model<> model = Scrambled(Small("llama"));
  const Tokens prompt = {3, 1};
  SamplingOptions options = {.max_tokens = 12, .temperature = 1, .seed = 5};
  const Tokens output = Generate(ctx, model, prompt, options);
  Tokens streamed;
  const auto take_three = [&](Token token) {
    return streamed.push_back(token), streamed.size() < 3;
  };
  EXPECT_EQ(Generate(ctx, model, prompt, options, take_three), Tokens(&output[0], &output[3]));
  EXPECT_EQ(streamed, Tokens(&output[0], &output[3]));

  options.end_tokens = {output[6]};
  const auto end = std::find(output.begin(), output.end(), output[6]) + 1;
  EXPECT_EQ(Generate(ctx, model, prompt, options), Tokens(output.begin(), end));
  EXPECT_NE(Generate(ctx, model, prompt, {.max_tokens = 12, .temperature = 1, .seed = 6}), output);
  EXPECT_EQ(Generate(ctx, model, prompt, {.max_tokens = 0}), Tokens());
  EXPECT_TRUE(Refuses([&] { Generate(ctx, model, Tokens(), options); }, "prompt"));
}

// The share of each first token over many seeds, where the model gives 0.1, 0.4, 0.2 and 0.3.
Values SampledShares(SamplingOptions options) {
  constexpr size_t kDraws = 2000;
  Config config = Small("llama");
  config.vocabulary = 4;
  config.hidden = 1;
  config.layers = 0;
  Model<> model(config);
  model.parameters().at("embed_tokens.weight").value().Set(0, 0, 1);
  size_t row = 0;
  for (const float p : {0.1f, 0.4f, 0.2f, 0.3f}) {
    model.parameters().at("lm_head.weight").value().Set(row++, 0, std::log(p));
  }
  Context ctx({.threads = 1});
  Values shares(1, 4);
  options.max_tokens = 1;
  for (options.seed = 0; options.seed < kDraws; ++options.seed) {
    shares[static_cast<size_t>(Generate(ctx, model, Tokens{0}, options).at(0))] += 1.0 / kDraws;
  }
  return shares;
}

TEST(Generate, SamplesFromTheTemperedAndTruncatedDistribution) {
  const auto expect_shares = [](const SamplingOptions& options, const std::vector<double>& odds) {
    const Values shares = SampledShares(options);
    const double total = odds[0] + odds[1] + odds[2] + odds[3];
    for (size_t i = 0; i < 4; ++i)
      EXPECT_NEAR(shares[i], odds[i] / total, odds[i] == 0 ? 0 : 0.035);
  };
  expect_shares({.temperature = 1}, {1, 4, 2, 3});
  expect_shares({.temperature = 0.5f}, {1, 16, 4, 9});
  expect_shares({.temperature = 1, .top_k = 2}, {0, 4, 0, 3});
  expect_shares({.temperature = 1, .top_k = 99}, {1, 4, 2, 3});
  expect_shares({.temperature = 1, .top_p = 0.75f}, {0, 4, 2, 3});
  // As in transformers, top-p sees what top-k left: 7/9 of that is enough.
  expect_shares({.temperature = 1, .top_k = 3, .top_p = 0.75f}, {0, 4, 0, 3});
  expect_shares({.temperature = 1e-30f}, {0, 1, 0, 0});
}

}  // namespace
}  // namespace contraflow::test
