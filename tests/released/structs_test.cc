// The public structs and enums. Fields and enumerators may be appended; those here keep their
// names, types, places and defaults.

#include <gtest/gtest.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/training_job.h"
#include "contraflow/testing.h"
#include "contraflow/train/timing.h"
#include "tests/released/support.h"

namespace released::structs {
namespace {

template <class... Enumerators>
constexpr bool CountFromZero(Enumerators... enumerators) {
  int next = 0;
  return ((static_cast<int>(enumerators) == next++) && ...);
}

static_assert(CountFromZero(cf::Activation::kGeluTanh, cf::Activation::kGeluErf,
                            cf::Activation::kSilu, cf::Activation::kTanh,
                            cf::Activation::kSigmoid));
static_assert(CountFromZero(cf::Bf16Method::kAuto, cf::Bf16Method::kDot, cf::Bf16Method::kWiden));
static_assert(CountFromZero(cf::ElementType::kF32, cf::ElementType::kBF16, cf::ElementType::kF16));
static_assert(CountFromZero(cf::GradientMode::kSkip, cf::GradientMode::kOverwrite,
                            cf::GradientMode::kAccumulate));
static_assert(CountFromZero(cf::GeluForm::kTanh, cf::GeluForm::kErf));
static_assert(CountFromZero(cf::NormKind::kRMS, cf::NormKind::kRMSUnitOffset,
                            cf::NormKind::kLayer));
static_assert(CountFromZero(cf::Mixer::kGlobalAttention, cf::Mixer::kLocalAttention,
                            cf::Mixer::kRecurrent));
static_assert(CountFromZero(cf::EmbeddingScale::kNone, cf::EmbeddingScale::kSqrtHidden,
                            cf::EmbeddingScale::kSqrtHiddenInBf16));
static_assert(CountFromZero(cf::Precision::kF32, cf::Precision::kBF16));
static_assert(CountFromZero(cf::InitialWeights::kRandom, cf::InitialWeights::kDeferred));
static_assert(CountFromZero(cf::OptimizerKind::kAdamW, cf::OptimizerKind::kSgd));
static_assert(CountFromZero(cf::StepOutcome::kApplied, cf::StepOutcome::kNotFinite,
                            cf::StepOutcome::kNothingCounted));
static_assert(CountFromZero(cf::io::SpecialTokens::kInclude, cf::io::SpecialTokens::kOmit));
static_assert(CountFromZero(cf::testing::Method::kComplexStep,
                            cf::testing::Method::kCentralDifference));

// Equality, as far as it tells a default from another value. RELEASED_STRUCT specialises it.
template <class T>
bool Same(const T& a, const T& b) {
  if constexpr (requires { a.has_value(); }) {
    return a && b ? Same(*a, *b) : !a && !b;
  } else if constexpr (requires { a.target_type(); }) {
    return !a == !b;
  } else if constexpr (std::same_as<T, cf::Random>) {
    return a.Bits(0) == b.Bits(0);
  } else if constexpr (std::equality_comparable<T> &&
                       !std::same_as<T, std::vector<cf::testing::TensorReport>>) {
    return a == b;
  } else {
    return a.size() == b.size();
  }
}

void ExpectField(const char* name, bool has_default, bool has_place) {
  EXPECT_TRUE(has_default) << name << " has another default";
  EXPECT_TRUE(has_place) << name << " has another place";
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types, names and braced lists

// Applies `macro` to each of up to 48 lists in parentheses.
#define RELEASED_EACH(macro, ...) RELEASED_SCAN48(RELEASED_NEXT(macro, __VA_ARGS__))
#define RELEASED_NEXT(macro, first, ...) \
  macro first __VA_OPT__(RELEASED_AGAIN RELEASED_CALL(macro, __VA_ARGS__))
#define RELEASED_AGAIN() RELEASED_NEXT
#define RELEASED_CALL ()
#define RELEASED_SCAN48(...) RELEASED_SCAN16(RELEASED_SCAN16(RELEASED_SCAN16(__VA_ARGS__)))
#define RELEASED_SCAN16(...) \
  RELEASED_SCAN4(RELEASED_SCAN4(RELEASED_SCAN4(RELEASED_SCAN4(__VA_ARGS__))))
#define RELEASED_SCAN4(...) RELEASED_SCAN(RELEASED_SCAN(RELEASED_SCAN(__VA_ARGS__)))
#define RELEASED_SCAN(...) __VA_ARGS__

#define RELEASED_SAME(Type, name, initial, other) &&Same<Type>(a.name, b.name)
#define RELEASED_BY_NAME(Type, name, initial, other) .name = other,
#define RELEASED_BY_PLACE(Type, name, initial, other) other,
#define RELEASED_EXPECT(Type, name, initial, other)                                 \
  static_assert(std::convertible_to<decltype(&defaults.name), Type const*>, #name); \
  ExpectField(#name, Same<Type>(defaults.name, initial), Same<Type>(by_place.name, other));

// Each field is (type, name, default, another value). The struct is built from the other values
// twice: with designators, which must be in order, and without, where a new field would shift them.
#define RELEASED_STRUCT(scope, Struct, ...)                                         \
  template <>                                                                       \
  bool Same(const scope::Struct& a, const scope::Struct& b) {                       \
    return true RELEASED_EACH(RELEASED_SAME, __VA_ARGS__);                          \
  }                                                                                 \
  TEST(Structs, Struct) {                                                           \
    const scope::Struct defaults = {};                                              \
    const scope::Struct by_name = {RELEASED_EACH(RELEASED_BY_NAME, __VA_ARGS__)};   \
    const scope::Struct by_place = {RELEASED_EACH(RELEASED_BY_PLACE, __VA_ARGS__)}; \
    RELEASED_EACH(RELEASED_EXPECT, __VA_ARGS__)                                     \
    EXPECT_TRUE(Same(by_name, by_place));                                           \
  }

// NOLINTEND(bugprone-macro-parentheses)

using Names = std::vector<std::string>;
using Segments = std::span<const cf::Segment>;
using Count = std::optional<uint64_t>;
using Progress = std::function<void(uint64_t, uint64_t)>;
using OnStart = std::function<void(uint64_t, const Names&)>;

float floats[2];
const size_t kSizes[2] = {};
const cf::Segment kSegments[2] = {};
const cf::Tensor<uint8_t, 1, 2> kMask;
cf::Tensor<float, 1, 2> matrix;
const Names kNames = {"mlp"};
const auto kCallback = [](auto&&...) {};

// An address that is only compared.
template <class T>
T* Some() {
  static std::max_align_t place;
  return reinterpret_cast<T*>(&place);
}

// clang-format off
RELEASED_STRUCT(cf, ContextOptions,
  (size_t, threads, 0, 2), (std::string, target, "", "AVX2"),
  (cf::Executor*, executor, nullptr, Some<cf::Executor>()),
  (cf::Bf16Method, bf16_method, cf::Bf16Method::kAuto, cf::Bf16Method::kWiden))
RELEASED_STRUCT(cf, AnyGradient,
  (cf::AnyView, view, {}, matrix),
  (cf::GradientMode, mode, cf::GradientMode::kSkip, cf::GradientMode::kOverwrite))
RELEASED_STRUCT(cf, Loss,
  (double, sum, 0, 2), (size_t, tokens, 0, 3))
RELEASED_STRUCT(cf::Profile, Entry,
  (std::string_view, stage, "", "mlp"), (std::string_view, op, "", "Add"), (size_t, calls, 0, 4),
  (double, seconds, 0, 5), (double, flops, 0, 6), (double, bytes, 0, 7))
RELEASED_STRUCT(cf, DropoutMask,
  (float, rate, 0, 2), (cf::Random, random, cf::Random(0), cf::Random(1)))
RELEASED_STRUCT(cf, RopeFrequencies,
  (double, base, 10000, 2), (double, factor, 1, 3), (double, original_length, 0, 4),
  (double, low_turns, 1, 5), (double, high_turns, 4, 6))
RELEASED_STRUCT(cf, Segment,
  (size_t, begin, 0, 2), (size_t, length, 0, 3))
RELEASED_STRUCT(cf, AttentionOptions,
  (size_t, heads, 1, 2), (bool, causal, true, false), (float, scale, 0, 4), (size_t, window, 0, 5),
  (float, softcap, 0, 6), (cf::DropoutMask, dropout, {}, {0.5f}),
  (Segments, segments, {}, kSegments), (Segments, key_segments, {}, kSegments),
  (cf::MatrixView<const uint8_t>, mask, {}, kMask.view()))
RELEASED_STRUCT(cf, EmbeddingOptions,
  (float, scale, 1, 2), (cf::Token, padding_token, -1, 3))
RELEASED_STRUCT(cf, LayerNormOptions,
  (float, epsilon, 1e-5f, 2))
RELEASED_STRUCT(cf, RMSNormOptions,
  (float, epsilon, 1e-6f, 2), (bool, unit_offset, false, true))
RELEASED_STRUCT(cf, RopeOptions,
  (size_t, head_size, 0, 2), (size_t, rotated_size, 0, 3), (bool, interleaved, false, true),
  (cf::RopeFrequencies, frequencies, {}, {500}))
RELEASED_STRUCT(cf, SoftmaxOptions,
  (float, scale, 1, 2), (cf::MatrixView<const uint8_t>, mask, {}, kMask.view()),
  (std::span<const size_t>, lengths, {}, kSizes))
RELEASED_STRUCT(cf, CrossEntropyOptions,
  (std::span<const float>, weights, {}, floats), (cf::AnyConstView, soft_targets, {}, matrix),
  (float, softcap, 0, 4))
RELEASED_STRUCT(cf, SequenceOptions,
  (Segments, segments, {}, kSegments))
RELEASED_STRUCT(cf, CarriedState,
  (cf::MatrixView<float>, values, {}, matrix.view()),
  (std::span<const size_t>, lengths, {}, kSizes))
RELEASED_STRUCT(cf, RgLruOptions,
  (Segments, segments, {}, kSegments), (float, sqrt_slope_limit, 0, 3))
RELEASED_STRUCT(cf, UpdateSlot,
  (std::span<float>, value, {}, floats), (std::span<const float>, gradient, {}, floats),
  (std::span<float>, first_moment, {}, floats), (std::span<float>, second_moment, {}, floats),
  (float, learning_rate_multiplier, 1, 6), (float, decay_multiplier, 1, 7))
RELEASED_STRUCT(cf, AdamWStep,
  (float, learning_rate, 1e-3f, 2), (float, beta1, 0.9f, 3), (float, beta2, 0.999f, 4),
  (float, epsilon, 1e-8f, 5), (float, weight_decay, 0, 6), (uint64_t, step, 1, 7),
  (float, gradient_scale, 1, 8))
RELEASED_STRUCT(cf, SgdStep,
  (float, learning_rate, 1e-3f, 2), (float, momentum, 0, 3), (float, weight_decay, 0, 4),
  (float, gradient_scale, 1, 5))
RELEASED_STRUCT(cf, Initializer,
  (float, mean, 0, 2), (float, deviation, 0, 3), (float, spread, 0, 4))
RELEASED_STRUCT(cf, ParameterSpec,
  (std::string, name, "", "w"), (size_t, rows, 1, 3), (size_t, cols, 0, 4),
  (cf::Initializer, initializer, {}, {1}), (float, learning_rate_multiplier, 1, 6),
  (float, decay_multiplier, 1, 7))
RELEASED_STRUCT(cf, LoraOptions,
  (size_t, rank, 0, 2), (float, alpha, 0, 3), (float, dropout, 0, 4), (Names, targets, {}, kNames))
RELEASED_STRUCT(cf, LinearOptions,
  (size_t, in, 0, 2), (size_t, out, 0, 3), (bool, bias, false, true), (float, deviation, 0.02f, 5),
  (float, dropout, 0, 6), (cf::LoraOptions, lora, {}, {8}))
RELEASED_STRUCT(cf, NormOptions,
  (cf::NormKind, kind, cf::NormKind::kRMS, cf::NormKind::kLayer), (float, epsilon, 1e-6f, 3))
RELEASED_STRUCT(cf, MlpOptions,
  (size_t, hidden, 0, 2), (size_t, intermediate, 0, 3),
  (cf::Activation, activation, cf::Activation::kGeluTanh, cf::Activation::kSilu),
  (bool, gated, true, false), (bool, bias, false, true), (float, output_dropout, 0, 7),
  (float, deviation, 0.02f, 8), (float, output_deviation, 0.02f, 9),
  (cf::LoraOptions, lora, {}, {8}))
RELEASED_STRUCT(cf, SelfAttentionOptions,
  (size_t, hidden, 0, 2), (size_t, heads, 1, 3), (size_t, kv_heads, 1, 4),
  (size_t, head_size, 0, 5), (bool, causal, true, false), (float, scale, 0, 7),
  (size_t, window, 0, 8), (float, softcap, 0, 9),
  (std::optional<cf::RopeOptions>, rope, {}, cf::RopeOptions()),
  (std::optional<cf::NormOptions>, qk_norms, {}, cf::NormOptions()), (bool, fused_qkv, false, true),
  (bool, qkv_bias, false, true), (bool, output_bias, false, true),
  (float, attention_dropout, 0, 15), (float, output_dropout, 0, 16), (float, deviation, 0.02f, 17),
  (float, output_deviation, 0.02f, 18), (cf::LoraOptions, lora, {}, {8}))
RELEASED_STRUCT(cf, RecurrentBlockOptions,
  (size_t, hidden, 0, 2), (size_t, width, 0, 3), (size_t, blocks, 1, 4),
  (size_t, convolution_width, 4, 5),
  (cf::Activation, activation, cf::Activation::kGeluTanh, cf::Activation::kSilu),
  (float, sqrt_slope_limit, 0, 7), (float, output_dropout, 0, 8), (float, deviation, 0.02f, 9),
  (float, output_deviation, 0.02f, 10), (cf::LoraOptions, lora, {}, {8}))
RELEASED_STRUCT(cf, AdditiveAttentionOptions,
  (size_t, input_size, 0, 2), (size_t, state_size, 0, 3), (size_t, attention_size, 0, 4),
  (bool, input_bias, false, true), (bool, state_bias, false, true))
RELEASED_STRUCT(cf, Config,
  (size_t, vocabulary, 0, 2), (size_t, hidden, 0, 3), (size_t, intermediate, 0, 4),
  (size_t, layers, 0, 5), (size_t, heads, 0, 6), (size_t, kv_heads, 1, 7),
  (size_t, head_size, 0, 8), (size_t, max_positions, 8192, 9),
  (cf::EmbeddingScale, embedding_scale, cf::EmbeddingScale::kSqrtHidden, cf::EmbeddingScale::kNone),
  (bool, learned_positions, false, true), (cf::Token, padding_token, -1, 12),
  (bool, tied_head, true, false), (float, final_softcap, 0, 14),
  (cf::NormKind, norm, cf::NormKind::kRMSUnitOffset, cf::NormKind::kLayer),
  (float, norm_epsilon, 1e-6f, 16), (bool, post_norms, false, true), (bool, qk_norms, false, true),
  (cf::Activation, activation, cf::Activation::kGeluTanh, cf::Activation::kSilu),
  (bool, gated_mlp, true, false), (bool, mlp_bias, false, true),
  (cf::Mixers, mixers, {}, {cf::Mixer::kRecurrent}), (size_t, window, 0, 23),
  (cf::RopeFrequencies, rope, {}, {500}), (cf::RopeFrequencies, local_rope, {}, {600}),
  (size_t, rotated_size, 0, 26), (float, attention_scale, 0, 27), (float, attention_softcap, 0, 28),
  (bool, fused_qkv, false, true), (bool, qkv_bias, false, true),
  (bool, attention_output_bias, false, true), (size_t, recurrent_width, 0, 32),
  (size_t, convolution_width, 4, 33), (float, sqrt_slope_limit, 0, 34),
  (float, embedding_dropout, 0, 35), (float, attention_dropout, 0, 36),
  (float, residual_dropout, 0, 37), (float, initial_deviation, 0.02f, 38),
  (bool, depth_scaled_outputs, false, true))
RELEASED_STRUCT(cf, ModelOptions,
  (cf::Precision, precision, cf::Precision::kF32, cf::Precision::kBF16),
  (bool, recompute, false, true), (cf::LoraOptions, lora, {}, {8}),
  (cf::InitialWeights, weights, cf::InitialWeights::kRandom, cf::InitialWeights::kDeferred),
  (uint64_t, seed, 0, 6))
RELEASED_STRUCT(cf, PassOptions,
  (std::optional<cf::Random>, dropout, {}, cf::Random(1)),
  (std::span<const float>, token_weights, {}, floats), (cf::AnyConstView, soft_targets, {}, matrix),
  (std::function<void(cf::Parameter&)>, on_gradient, {}, kCallback))
RELEASED_STRUCT(cf, MemoryPlan,
  (size_t, weights, 0, 2), (size_t, gradients, 0, 3), (size_t, activations, 0, 4),
  (size_t, scratch, 0, 5))
RELEASED_STRUCT(cf, BatchLimits,
  (size_t, tokens, 0, 2), (size_t, sequence_length, 0, 3))
RELEASED_STRUCT(cf, CacheOptions,
  (size_t, sequences, 1, 2), (size_t, capacity, 0, 3),
  (cf::ElementType, type, cf::ElementType::kF32, cf::ElementType::kF16),
  (cf::ElementType, activations, cf::ElementType::kF32, cf::ElementType::kBF16))
RELEASED_STRUCT(cf, SamplingOptions,
  (size_t, max_tokens, 100, 2), (float, temperature, 1, 3), (size_t, top_k, 0, 4),
  (float, top_p, 1, 5), (uint64_t, seed, 0, 6), (Tokens, end_tokens, {}, Tokens{1}),
  (cf::ElementType, cache_type, cf::ElementType::kF32, cf::ElementType::kF16))
RELEASED_STRUCT(cf, OptimizerOptions,
  (cf::OptimizerKind, kind, cf::OptimizerKind::kAdamW, cf::OptimizerKind::kSgd),
  (float, momentum, 0.9f, 3), (float, beta2, 0.99f, 4), (float, epsilon, 1e-8f, 5),
  (float, weight_decay, 0.1f, 6), (float, clip, 1, 7))
RELEASED_STRUCT(cf, Update,
  (cf::StepOutcome, outcome, cf::StepOutcome::kApplied, cf::StepOutcome::kNotFinite),
  (double, gradient_norm, 0, 3))
RELEASED_STRUCT(cf, Schedule,
  (float, peak, 1e-3f, 2), (Count, warmup, {}, 3U), (float, final_share, 0.1f, 4))
RELEASED_STRUCT(cf, TrainerOptions,
  (uint64_t, steps, 1000, 2), (size_t, accumulate, 1, 3), (cf::Schedule, learning_rate, {}, {1}),
  (cf::OptimizerOptions, optimizer, {}, {cf::OptimizerKind::kSgd}), (uint64_t, seed, 0, 6),
  (cf::BatchSource*, validation, nullptr, Some<cf::BatchSource>()),
  (uint64_t, validate_every, 0, 8), (uint64_t, validation_batches, 0, 9),
  (Progress, on_validation_batch, {}, kCallback),
  (cf::Communicator*, communicator, nullptr, Some<cf::Communicator>()))
RELEASED_STRUCT(cf, StepReport,
  (uint64_t, step, 0, 2), (cf::Loss, loss, {}, {1}),
  (cf::Update, update, {}, {cf::StepOutcome::kNotFinite}), (float, learning_rate, 0, 5),
  (size_t, tokens, 0, 6), (double, seconds, 0, 7),
  (std::optional<cf::Loss>, validation, {}, cf::Loss()))
RELEASED_STRUCT(cf, TrainingMemory,
  (cf::MemoryPlan, model, {}, {1}), (size_t, optimizer, 0, 3), (size_t, network, 0, 4))
RELEASED_STRUCT(cf, TimingOptions,
  (size_t, sequences, 1, 2), (size_t, length, 128, 3), (size_t, steps, 5, 4),
  (size_t, warmup, 1, 5), (cf::Profile*, profile, nullptr, Some<cf::Profile>()))
RELEASED_STRUCT(cf, Timing,
  (std::vector<double>, seconds, {}, {0.5}), (size_t, tokens, 0, 3))
RELEASED_STRUCT(cf::io, LoadOptions,
  (cf::ModelOptions, model, {}, {cf::Precision::kBF16}), (Names, freeze, {}, kNames),
  (fs::path, adapter, {}, "adapter"), (bool, allow_random_weights, false, true))
RELEASED_STRUCT(cf::io, SaveOptions,
  (std::optional<cf::ElementType>, type, {}, cf::ElementType::kF16))
RELEASED_STRUCT(cf::io, BatchShape,
  (size_t, sequences, 1, 2), (size_t, length, 0, 3))
RELEASED_STRUCT(cf::io, MemoryRoom,
  (uint64_t, bytes, 0, 2), (std::string_view, bound, "", "limit"))
RELEASED_STRUCT(cf::io, JobOptions,
  (fs::path, model, {}, "model"), (fs::path, data, {}, "data"), (fs::path, out, {}, "out"),
  (fs::path, validation_data, {}, "validation"), (fs::path, adapter, {}, "adapter"),
  (cf::Precision, precision, cf::Precision::kF32, cf::Precision::kBF16),
  (bool, recompute, false, true), (cf::LoraOptions, lora, {}, {8}), (Names, freeze, {}, kNames),
  (size_t, batch, 4, 11), (size_t, length, 0, 12), (size_t, accumulate, 1, 13),
  (Count, steps, {}, 13U), (double, epochs, 1, 15), (uint64_t, seed, 0, 16),
  (std::optional<float>, learning_rate, {}, 0.5f), (Count, warmup, {}, 17U),
  (float, final_rate_share, 0.1f, 19),
  (cf::OptimizerOptions, optimizer, {}, {cf::OptimizerKind::kSgd}),
  (Count, validate_every, {}, 21U), (uint64_t, validation_batches, 0, 22),
  (uint64_t, save_every, 0, 23), (bool, resume, false, true), (bool, overwrite, false, true),
  (Count, memory_limit, {}, 26U),
  (cf::Communicator*, communicator, nullptr, Some<cf::Communicator>()))
RELEASED_STRUCT(cf::io, JobPlan,
  (uint64_t, steps, 0, 2), (double, epochs, 0, 3), (size_t, length, 0, 4),
  (float, learning_rate, 0, 5), (uint64_t, validate_every, 0, 6), (bool, validates, false, true),
  (bool, random_weights, false, true), (size_t, parameters, 0, 9),
  (size_t, trained_parameters, 0, 10), (size_t, examples_cut, 0, 11),
  (size_t, examples_skipped, 0, 12), (cf::TrainingMemory, memory, {}, {.optimizer = 1}))
RELEASED_STRUCT(cf::io, JobCallbacks,
  (OnStart, on_start, {}, kCallback),
  (std::function<void(const cf::StepReport&)>, on_step, {}, kCallback),
  (Progress, on_validation_batch, {}, kCallback))
RELEASED_STRUCT(cf::io, JobResult,
  (uint64_t, resumed_from_step, 0, 2), (uint64_t, step, 0, 3), (uint64_t, steps_not_applied, 0, 4),
  (double, tokens_per_second, 0, 5), (std::optional<double>, train_loss, {}, 0.5),
  (std::optional<double>, validation_loss, {}, 1.5))
RELEASED_STRUCT(cf::testing, CheckOptions,
  (double, tolerance, 1e-5, 2), (double, floor, 0, 3), (size_t, max_elements, 4096, 4),
  (double, step, 1e-5, 5), (uint64_t, seed, 0, 6))
RELEASED_STRUCT(cf::testing, CheckedTensor,
  (std::string, name, "", "w"), (cf::testing::Array<double>, value, {}, matrix),
  (cf::testing::Array<double>, gradient, {}, matrix))
RELEASED_STRUCT(cf::testing, TensorReport,
  (std::string, name, "", "w"), (bool, ok, true, false), (double, error, 0, 4),
  (bool, along_direction, false, true), (size_t, row, 0, 6), (size_t, col, 0, 7),
  (double, claimed, 0, 8), (double, numerical, 0, 9))
RELEASED_STRUCT(cf::testing, GradientReport,
  (std::vector<cf::testing::TensorReport>, tensors, {}, {cf::testing::TensorReport()}))
// clang-format on

}  // namespace
}  // namespace released::structs
