#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/ops/ops.h"
#include "tests/support/expect_promises.h"

namespace contraflow::test {
namespace {

// AttentionOptions with the shapes, and with the memory that the options point to.
struct AttentionSetting {
  size_t queries = 0;
  size_t keys = queries;
  size_t heads = 1;
  size_t kv_heads = heads;
  size_t size = 5;
  size_t value_size = size;
  bool causal = true;
  float scale = 0;
  size_t window = 0;
  float softcap = 0;
  float dropout = 0;
  bool masked = false;
  std::vector<Segment> segments = {};
  std::vector<Segment> key_segments = {};
  std::vector<uint8_t> mask = {};

  AttentionOptions options() const {
    AttentionOptions options = {heads,    causal,      scale, window, softcap, {dropout, Random(9)},
                                segments, key_segments};
    if (masked) options.mask = {mask.data(), {queries, keys}, keys + 1};
    return options;
  }

  std::string Describe() const {
    std::string text =
        Concat("Attention of ", queries, " x ", keys, ", heads ", heads, "/", kv_heads, " of ",
               size, value_size != size ? Concat(" and ", value_size) : "", ", causal ", causal,
               ", scale ", scale, ", window ", window, ", softcap ", softcap, ", dropout ", dropout,
               ", masked ", masked, ", segments");
    for (const auto* list : {&segments, &key_segments}) {
      for (const Segment& segment : *list) text += Concat(" ", segment.begin, "+", segment.length);
      text += ";";
    }
    return text;
  }
};

OpCase AttentionCase(AttentionSetting setting) {
  // Every fifth query is hidden from all keys.
  Dice dice(setting.queries);
  setting.mask.resize(setting.masked ? setting.queries * (setting.keys + 1) + 1 : 0);
  for (size_t i = 0; i < setting.mask.size(); ++i) {
    setting.mask[i] = i / (setting.keys + 1) % 5 == 3 ? 0 : dice.Among<uint8_t>({0, 1, 128, 255});
  }
  const auto s = std::make_shared<const AttentionSetting>(setting);
  const auto operand = [&](const char* name, size_t rows, size_t cols, const auto& segments) {
    return Operand{.name = name, .rows = rows, .cols = cols, .hidden = Padding(segments)};
  };
  const auto& key_segments = s->key_segments.empty() ? s->segments : s->key_segments;
  const size_t seen = s->window != 0 ? std::min(s->keys, 2 * s->window) : s->keys;
  return {.name = s->Describe(),
          .inputs = {operand("q", s->queries, s->heads * s->size, s->segments),
                     operand("k", s->keys, s->kv_heads * s->size, key_segments),
                     operand("v", s->keys, s->kv_heads * s->value_size, key_segments)},
          .outputs = {operand("out", s->queries, s->heads * s->value_size, s->segments),
                      {.name = "lse", .rows = s->queries, .cols = s->heads, .kind = Kind::kSaved}},
          .twin = [=](const auto& t) { return twin::Attention(t[0], t[1], t[2], s->options()); },
          .forward =
              [=](Context& ctx, Arguments& a) {
                Attention(ctx, a["q"], a["k"], a["v"], a["out"], a["lse"], s->options());
              },
          .backward =
              [=](Context& ctx, Arguments& a) {
                AttentionVJP(ctx, a["q"], a["k"], a["v"], a["out"], a["lse"], a["dout"], a.d("q"),
                             a.d("k"), a.d("v"), s->options());
              },
          .cost = s->queries * (s->keys + seen * s->heads * (2 * s->size + 40)) + 1,
          // Where each query sees one key, dq and dk cancel to nothing.
          .floor = seen <= 2 ? 1.0 : 0.0,
          .rounds_to_bf16 = true};
}

TEST(Attention, SharedKVHeads) {
  ExpectCorrect(AttentionCase({.queries = 21, .heads = 6, .kv_heads = 2, .size = 7}));
  ExpectCorrect(AttentionCase({.queries = 13, .heads = 3, .kv_heads = 1, .causal = false}));
}

TEST(Attention, HeadSizes) {
  for (const size_t size : {1u, 16u, 33u, 64u, 131u, 256u}) {
    ExpectCorrect(AttentionCase({.queries = 11, .heads = 2, .kv_heads = 1, .size = size}));
  }
}

TEST(Attention, ValuesOfAnotherSize) {
  for (const auto& [size, value_size] : {std::pair(7u, 3u), {5u, 40u}, {130u, 1u}, {16u, 129u}}) {
    ExpectCorrect(AttentionCase({.queries = 11,
                                 .keys = 14,
                                 .heads = 4,
                                 .kv_heads = 2,
                                 .size = size,
                                 .value_size = value_size}));
  }
  ExpectCorrect(AttentionCase(
      {.queries = 200, .heads = 2, .kv_heads = 1, .size = 3, .value_size = 18, .dropout = 0.2f}));
  ExpectPromises(
      AttentionCase({.queries = 6, .heads = 2, .kv_heads = 1, .size = 5, .value_size = 9}));
}

TEST(Attention, OtherLengthsOfQueriesAndKeys) {
  for (const bool causal : {true, false}) {
    ExpectCorrect(AttentionCase({.queries = 7, .keys = 107, .causal = causal}));
    ExpectCorrect(AttentionCase({.queries = 139, .keys = 7, .causal = causal}));
    ExpectCorrect(AttentionCase({.queries = 2, .keys = 1, .causal = causal}));
  }
  ExpectCorrect(AttentionCase({.queries = 9, .keys = 30, .key_segments = {{4, 20}}}));
}

TEST(Attention, Empty) {
  ExpectCorrect(AttentionCase({.queries = 0}));
  ExpectCorrect(AttentionCase({.queries = 0, .keys = 5}));
  ExpectCorrect(AttentionCase({.queries = 5, .keys = 0}));
  ExpectCorrect(AttentionCase({.queries = 1, .keys = 0}));
  ExpectCorrect(AttentionCase({.queries = 5, .segments = {{2, 0}}}));
}

// As in decoding.
TEST(Attention, FewQueriesAndManyKeys) {
  for (const size_t queries : {1u, 2u, 3u}) {
    AttentionSetting s = {.queries = queries, .keys = 301, .heads = 4, .kv_heads = 2, .size = 19};
    ExpectCorrect(AttentionCase(s));
    s.window = 110, s.softcap = 2, s.dropout = 0.2f, s.masked = true;
    ExpectCorrect(AttentionCase(s));
  }
  ExpectCorrect(AttentionCase({.queries = 4,
                               .keys = 300,
                               .heads = 2,
                               .kv_heads = 1,
                               .segments = {{0, 1}, {1, 2}, {3, 1}},
                               .key_segments = {{0, 17}, {100, 99}, {200, 1}}}));
}

// A tile holds up to 128 queries and 96 keys.
TEST(Attention, LoneQueries) {
  for (const size_t keys : {2u, 17u, 128u, 129u, 391u})
    ExpectCorrect(AttentionCase(
        {.queries = 1, .keys = keys, .heads = 6, .kv_heads = 3, .size = 19, .value_size = 33}));
  ExpectCorrect(AttentionCase({.queries = 1,
                               .keys = 300,
                               .heads = 2,
                               .kv_heads = 1,
                               .size = 64,
                               .window = 131,
                               .softcap = 1.5f}));
  // Beside a sequence of several queries, one with a single key, and padding.
  ExpectCorrect(AttentionCase({.queries = 8,
                               .keys = 320,
                               .heads = 4,
                               .kv_heads = 2,
                               .segments = {{0, 1}, {1, 3}, {5, 1}, {6, 1}},
                               .key_segments = {{0, 150}, {153, 9}, {170, 1}, {180, 139}}}));
  ExpectPromises(AttentionCase({.queries = 1, .keys = 131, .heads = 2, .size = 3}));
}

TEST(Attention, LongerThanATileAndAWindow) {
  ExpectCorrect(AttentionCase({.queries = 271, .heads = 2, .kv_heads = 1, .window = 37}));
  ExpectCorrect(AttentionCase({.queries = 259, .causal = false, .window = 29, .softcap = 3}));
  ExpectCorrect(AttentionCase({.queries = 131, .keys = 250, .dropout = 0.3f, .masked = true}));
  ExpectCorrect(AttentionCase({.queries = 192, .size = 16, .window = 97}));
}

TEST(Attention, LongSequenceWithOneKVHead) {
  ExpectCorrect(AttentionCase({.queries = 531, .size = 3}));
  ExpectCorrect(
      AttentionCase({.queries = 1091, .heads = 2, .kv_heads = 1, .size = 2, .window = 9}));
}

// The sums of dk and dv are carried from one wave of tasks to the next. Single tokens all but fill
// the first wave, so that the long sequence reaches into three.
TEST(Attention, LongEnoughForSeveralWaves) {
  std::vector<size_t> lengths(detail::AttentionVJPArgs::SlicesPerWave(1) - 1, 1);
  lengths.push_back(1091);
  const std::vector<Segment> segments = PackedSegments(lengths);
  ExpectCorrect(AttentionCase({.queries = segments.back().end(),
                               .heads = 16,
                               .kv_heads = 1,
                               .size = 1,
                               .window = 3,
                               .segments = segments}));
}

// From 2,048 keys on, blocks of queries are larger.
TEST(Attention, LongKeys) {
  ExpectCorrect(AttentionCase({.queries = 131, .keys = 2051, .size = 2}));
}

TEST(Attention, LargeBatchOfShortSequences) {
  Dice dice(6);
  const std::vector<Segment> segments = dice.Segments(150, 6, 1);
  ExpectCorrect(AttentionCase({.queries = segments.back().end(),
                               .heads = 2,
                               .size = 3,
                               .window = 5,
                               .segments = segments}));
}

// Scores in the dozens make the running maximum jump from tile to tile.
TEST(Attention, SharpScores) {
  ExpectCorrect(AttentionCase({.queries = 9, .keys = 301, .size = 4, .scale = 3}));
  ExpectCorrect(AttentionCase({.queries = 9, .keys = 101, .size = 4, .scale = -1.5f}));
}

TEST(Attention, EveryMixOfOptions) {
  Dice dice(7);
  for (unsigned mix = 0; mix < 128; ++mix) {
    const auto has = [mix](int bit) { return (mix >> bit & 1) != 0; };
    AttentionSetting s = {.kv_heads = dice.Between(1, 2),
                          .size = dice.Between(2, 9),
                          .causal = has(0),
                          .scale = dice.Among({0.0f, 0.6f}),
                          .window = has(1) ? dice.Between(3, 8) : 0,
                          .softcap = has(2) ? 1.5f : 0,
                          .dropout = has(3) ? 0.25f : 0,
                          .masked = has(4)};
    s.heads = s.kv_heads * dice.Between(1, 2);
    s.queries = dice.Between(5, 19);
    s.keys = has(5) ? dice.Between(5, 19) : s.queries;
    if (has(6)) {
      // A first sequence of some length, and two of any.
      const auto split = [&](size_t& rows) {
        std::vector<Segment> segments = {{0, rows}};
        for (const Segment& more : dice.Segments(2, 5, 2)) {
          segments.push_back({rows + more.begin, more.length});
        }
        rows = segments.back().end() + dice.Between(0, 2);
        return segments;
      };
      s.segments = split(s.queries);
      if (has(5)) s.key_segments = split(s.keys);
      if (!has(5)) s.keys = s.queries;
    }
    OpCase op = AttentionCase(s);
    op.cost *= 10;
    ExpectCorrect(op);
  }
}

TEST(Attention, Promises) {
  ExpectPromises(AttentionCase({.queries = 7, .heads = 2}));
  ExpectPromises(
      AttentionCase({.queries = 2, .keys = 19, .heads = 2, .kv_heads = 1, .softcap = 2}));
  ExpectPromises(AttentionCase({.queries = 12,
                                .heads = 2,
                                .kv_heads = 1,
                                .window = 4,
                                .softcap = 2,
                                .dropout = 0.2f,
                                .masked = true,
                                .segments = {{0, 6}, {7, 5}}}));
}

TEST(Attention, NaNStaysInItsDocument) {
  for (const bool causal : {true, false}) {
    const std::vector<Segment> segments = {{0, 5}, {5, 9}, {14, 2}, {16, 21}};
    const OpCase op = AttentionCase(
        {.queries = 37, .heads = 2, .kv_heads = 1, .causal = causal, .segments = segments});
    for (const Segment& segment : segments) ExpectSequencesApart(op, 37, segment);
  }
}

// A hidden key's score is NaN, by each way to hide it.
TEST(Attention, MaskedScoresDoNotReachTheOutput) {
  for (const size_t queries : {2u, 11u}) {
    for (const float poison : {kNaN, kInfinity}) {
      const AttentionSetting s = {.queries = queries, .keys = 23, .window = 6};
      const OpCase op = AttentionCase(s);
      Trial clean(op), dirty(op);
      dirty.Change("k", 22, 0, poison);
      dirty.Change("k", 23 - queries - 6, 0, poison);
      ForEachRig([&](Rig& rig) {
        EXPECT_TRUE(SameBits(dirty.Run(rig.alone).at("out").Rows(0, queries - 1),
                             clean.Run(rig.alone).at("out").Rows(0, queries - 1)));
      });
    }
    ForEachTarget([&](Context& ctx) {
      Matrix<float> q(queries, 1), k(2, 1), v(2, 1), out(queries, 1);
      Matrix<uint8_t> mask(queries, 2);
      for (size_t row = 0; row < queries; ++row) mask(row, 1) = 1;
      k(0, 0) = kNaN, v(0, 0) = 3, v(1, 0) = 5;
      Attention(ctx, q, k, v, out, {.causal = false, .softcap = 2, .mask = mask.view()});
      EXPECT_TRUE(Near(out, {queries, 1, std::vector<double>(queries, 5)}));
    });
  }
}

TEST(Attention, SavesTheLogSumExpOnlyIfAsked) {
  ForEachTarget([](Context& ctx) {
    Tensor<float, 3, 1> q, k, v, out, same, log_sum_exp;
    testing::FillNormal(q, Random(), 0, 2);
    testing::FillNormal(k, Random(), 0, 3);
    testing::FillNormal(v, Random());
    Attention(ctx, q, k, v, out, log_sum_exp, {});
    EXPECT_TRUE(Near(log_sum_exp, {3, 1, {6, 6 + std::log(2), 6 + std::log(3)}}));
    Attention(ctx, q, k, v, same, {});
    EXPECT_TRUE(SameBits(same, out));
  });
}

TEST(Attention, ScratchGrowsLinearlyWithTheLength) {
  const auto scratch = [](size_t length) {
    Context ctx({.threads = 2});
    StateOf(ctx).planning = true;
    const MatrixView<float> x(nullptr, length, 64), saved(nullptr, length, 1);
    Attention(ctx, x, x, x, x, saved, {});
    AttentionVJP(ctx, x, x, x, x, saved, x, Overwrite(x), Overwrite(x), Overwrite(x), {});
    return StateOf(ctx).scratch.shared + 2 * StateOf(ctx).scratch.per_worker;
  };
  EXPECT_LE(scratch(16'384), 16 * scratch(1024));
  EXPECT_LE(scratch(1 << 20), 1024 * scratch(1024));
}

TEST(Attention, RefusesOptionsThatDoNotFit) {
  Context ctx({.threads = 1});
  Matrix<float> q(4, 6), k(4, 4), out(4, 6);
  const Matrix<uint8_t> mask(4, 3);
  const Segment overlapping[] = {{0, 3}, {2, 2}}, outside[] = {{3, 2}}, two[] = {{0, 1}, {1, 1}};
  const auto refuses = [&](const AttentionOptions& options, const char* words) {
    return Refuses([&] { Attention(ctx, q, q, q, out, options); }, words);
  };
  EXPECT_TRUE(refuses({.heads = 0}, "whole heads"));
  EXPECT_TRUE(refuses({.heads = 4}, "whole heads"));
  EXPECT_TRUE(refuses({.softcap = -1}, "softcap"));
  EXPECT_TRUE(refuses({.softcap = kInfinity}, "softcap"));
  EXPECT_TRUE(refuses({.dropout = {1}}, "rate"));
  EXPECT_TRUE(refuses({.segments = overlapping}, "overlap"));
  EXPECT_TRUE(refuses({.segments = outside}, "does not fit"));
  EXPECT_TRUE(refuses({.key_segments = outside}, "does not fit"));
  EXPECT_TRUE(refuses({.key_segments = two}, "sequences of queries"));
  EXPECT_TRUE(refuses({.mask = mask.view()}, "mask is [4, 3]"));
  EXPECT_TRUE(Refuses([&] { Attention(ctx, q, k, k, out, {.heads = 3}); }, "divides"));
}

}  // namespace
}  // namespace contraflow::test
