// Times a model on random tokens: whole training steps, or cached decoding.

#ifndef CONTRAFLOW_TRAIN_TIMING_H_
#define CONTRAFLOW_TRAIN_TIMING_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "contraflow/core/context.h"
#include "contraflow/core/profile.h"
#include "contraflow/core/tensor.h"
#include "contraflow/model/model.h"
#include "contraflow/train/trainer.h"

namespace contraflow {

struct TimingOptions {
  size_t sequences = 1;
  size_t length = 128;  // of each sequence; when decoding, of its prompt
  size_t steps = 5;
  size_t warmup = 1;           // steps before those, which are not timed
  Profile* profile = nullptr;  // gets the timed steps
};

struct Timing {
  std::vector<double> seconds;  // of each step
  size_t tokens = 0;            // in a step

  double total() const { return std::accumulate(seconds.begin(), seconds.end(), 0.0); }

  double median() const {
    std::vector<double> sorted = seconds;
    std::sort(sorted.begin(), sorted.end());
    return sorted.empty() ? 0 : (sorted[sorted.size() / 2] + sorted[(sorted.size() - 1) / 2]) / 2;
  }
};

namespace detail {

// Full batches of fresh random tokens, all of them counted.
class RandomBatches final : public BatchSource {
 public:
  RandomBatches(const Config& config, const TimingOptions& options)
      : vocabulary_(config.vocabulary),
        limits_{CheckedProduct(options.sequences, options.length), options.length} {
    Require(limits_.tokens != 0, "timing needs at least one sequence of one token");
  }

  void Fill(uint64_t index, Batch& batch) override {
    const size_t length = limits_.sequence_length;
    const Random random = Random().Fork(index);
    tokens_.resize(limits_.tokens + 1);
    for (size_t i = 0; i < tokens_.size(); ++i) {
      tokens_[i] = static_cast<Token>(random.Below(i, vocabulary_));
    }
    batch.Clear();
    for (size_t begin = 0; begin < limits_.tokens; begin += length) {
      batch.Add({&tokens_[begin], length}, {&tokens_[begin + 1], length});
    }
  }

  uint64_t batches_per_epoch() const override { return 1; }
  BatchLimits limits() const override { return limits_; }

 private:
  size_t vocabulary_;
  BatchLimits limits_;
  std::vector<Token> tokens_;
};

// Lends a profile to a context, until it is destroyed.
class ProfileLoan {
 public:
  ProfileLoan(Context& ctx, Profile* profile) : ctx_(ctx), earlier_(StateOf(ctx).profile) {
    ctx.set_profile(profile);
  }
  ~ProfileLoan() { ctx_.set_profile(earlier_); }
  ProfileLoan(const ProfileLoan&) = delete;
  ProfileLoan& operator=(const ProfileLoan&) = delete;

 private:
  Context& ctx_;
  Profile* earlier_;
};

template <class Step>
std::vector<double> TimeEach(Context& ctx, const TimingOptions& options, const Step& step) {
  for (size_t i = 0; i < options.warmup; ++i) step();
  const ProfileLoan loan(ctx, options.profile);
  std::vector<double> seconds;
  for (size_t i = 0; i < options.steps; ++i) {
    const Stopwatch stopwatch;
    step();
    seconds.push_back(stopwatch.seconds());
  }
  return seconds;
}

}  // namespace detail

// The useful floating-point operations of a training step: for each token, 6 for each trained
// weight of a matrix product and 4 for each frozen one; and 12 x head size for each query-key pair
// that the mask lets through. Recomputation does not count.
inline double StepFlops(const AnyModel& model, size_t sequences, size_t length) {
  const Config& config = model.config();
  std::set<std::string_view> products = {"*_proj*.weight", "per_layer_input_gate", "lm_head"};
  if (config.tied_head) products.insert("embed_tokens");
  double flops = 0;
  for (size_t layer = 0; layer < config.layers; ++layer) {
    detail::VisitMixer(config, layer, [&]<class Kind>(Kind kind) {
      products.insert(std::begin(Kind::kProductWeights), std::end(Kind::kProductWeights));
      flops += kind.MixingFlops(config, length);
    });
  }
  for (const Parameter& parameter : model.parameters()) {
    const auto named = [&](std::string_view pattern) {
      return NameMatches(pattern, parameter.name());
    };
    if (std::ranges::any_of(products, named))
      flops += (parameter.frozen() ? 4 : 6) * static_cast<double>(parameter.size() * length);
  }
  return flops * static_cast<double>(sequences);
}

// What TimeTraining needs, the weights included.
inline TrainingMemory PlanTimedTraining(const Context& ctx, AnyModel& model,
                                        const TimingOptions& options) {
  return Trainer::PlanMemory(ctx, model, detail::RandomBatches(model.config(), options));
}

// Forward, backward, clipping and AdamW, as a Trainer does them. Changes the weights.
inline Timing TimeTraining(Context& ctx, AnyModel& model, const TimingOptions& options) {
  detail::RandomBatches data(model.config(), options);
  Trainer trainer(ctx, model, data, {.learning_rate = {.peak = 1e-4f, .warmup = 0}});
  const auto step = [&] {
    detail::Require(trainer.Step().update.outcome == StepOutcome::kApplied,
                    "the gradient is not finite, so a step would be timed without its update");
  };
  return {detail::TimeEach(ctx, options, step), data.limits().tokens};
}

// A step gives each sequence one more token. The prompts are not timed.
inline Timing TimeDecoding(Context& ctx, AnyModel& model, const TimingOptions& options) {
  Batch prompts;
  detail::RandomBatches(model.config(), options).Fill(0, prompts);
  Cache cache(model.config(), {.sequences = options.sequences,
                               .capacity = options.length + options.warmup + options.steps});
  Tensor<float, kDynamic, kDynamic> logits(options.sequences, model.config().vocabulary);
  std::vector<std::span<const Token>> inputs;
  for (const Segment& prompt : prompts.segments()) {
    inputs.push_back(prompts.tokens().subspan(prompt.begin, prompt.length));
  }
  model.Decode(ctx, cache, inputs, logits);
  for (std::span<const Token>& input : inputs) input = input.last(1);
  return {detail::TimeEach(ctx, options, [&] { model.Decode(ctx, cache, inputs, logits); }),
          options.sequences};
}

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_TIMING_H_
