// An encoder-decoder that reverses sequences of digits. It has no backward code.

#ifndef CONTRAFLOW_EXAMPLES_REVERSER_H_
#define CONTRAFLOW_EXAMPLES_REVERSER_H_

#include <contraflow/tape.h>

#include <vector>

namespace cf = contraflow;

constexpr size_t kWidth = 32, kLongest = 8;
constexpr cf::Token kStart = 10, kEnd = 11;

// The decoder reads kStart and the reversed digits, and must give those digits and kEnd.
struct Examples {
  Examples(cf::Random random, size_t count) {
    for (size_t s = 0; s < count; ++s) {
      std::vector<cf::Token> digits(2 + random.Below(s, kLongest - 1));
      for (size_t i = 0; i < digits.size(); ++i)
        digits[i] = static_cast<cf::Token>(random.Fork(s).Below(i, 10));
      std::vector<cf::Token> given = {kStart}, wanted(digits.rbegin(), digits.rend());
      given.insert(given.end(), wanted.begin(), wanted.end());
      wanted.push_back(kEnd);
      digits.push_back(kEnd);
      source.Add(digits);
      target.Add(given, wanted);
    }
  }

  cf::Batch source, target;
};

struct Reverser {
  using Rows = cf::Value<cf::kDynamic, kWidth>;

  Rows Embed(cf::Tape& tape, const cf::Batch& batch) const {
    return cf::AddPositions(places, batch.positions(),
                            cf::Embedding(tape.Use(words), batch.tokens()));
  }

  Rows Encode(cf::Tape& tape, const cf::Batch& source) const {
    const Rows x = Embed(tape, source);
    return memory_norm(x + encoder(encoder_norm(x), {source.segments()}));
  }

  cf::Value<cf::kDynamic, kEnd + 1> Logits(cf::Tape& tape, const cf::Batch& source,
                                           const cf::Batch& target) const {
    const Rows memory = Encode(tape, source);
    Rows x = Embed(tape, target);
    x = x + decoder(decoder_norm(x), {target.segments()});
    x = x + cross(cross_norm(x), memory,
                  {.segments = target.segments(), .memory_segments = source.segments()});
    x = x + mlp(mlp_norm(x));
    return head(head_norm(x));
  }

  cf::Parameters p;
  cf::StaticParameter<kEnd + 1, kWidth> words{p, "words", {.deviation = 0.3f}};
  cf::StaticParameter<kLongest + 1, kWidth> places{p, "places", {.deviation = 0.3f}};
  cf::StaticSelfAttention<kWidth> encoder{
      p,
      "encoder",
      {.heads = 2, .kv_heads = 2, .head_size = 16, .causal = false, .deviation = 0.1f}};
  cf::StaticSelfAttention<kWidth> decoder{
      p, "decoder", {.heads = 2, .kv_heads = 2, .head_size = 16, .deviation = 0.1f}};
  cf::StaticCrossAttention<kWidth> cross{
      p, "cross", {.heads = 2, .head_size = 24, .value_size = 16, .deviation = 0.1f}};
  cf::StaticMlp<kWidth> mlp{p, "mlp", {.intermediate = 64}};
  cf::StaticLinear<kWidth, kEnd + 1> head{p, "head"};
  cf::StaticNorm<kWidth> encoder_norm{p, "encoder_norm"}, memory_norm{p, "memory_norm"},
      decoder_norm{p, "decoder_norm"}, cross_norm{p, "cross_norm"}, mlp_norm{p, "mlp_norm"},
      head_norm{p, "head_norm"};
};

#endif  // CONTRAFLOW_EXAMPLES_REVERSER_H_
