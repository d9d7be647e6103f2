// The training loop, for any list of parameters and any objective. Batches, dropout and the
// learning rate are functions of the step's number, so that number, the weights and the optimizer's
// state are all there is to a run.

#ifndef CONTRAFLOW_TRAIN_TRAINER_H_
#define CONTRAFLOW_TRAIN_TRAINER_H_

#include <algorithm>
#include <atomic>
#include <bitset>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "contraflow/core/context.h"
#include "contraflow/core/error.h"
#include "contraflow/core/loss.h"
#include "contraflow/core/random.h"
#include "contraflow/model/model.h"
#include "contraflow/train/batch_source.h"
#include "contraflow/train/communicator.h"
#include "contraflow/train/evaluate.h"
#include "contraflow/train/gradient_exchange.h"
#include "contraflow/train/next_token_objective.h"
#include "contraflow/train/objective.h"
#include "contraflow/train/optimizer.h"
#include "contraflow/train/schedule.h"
#include "contraflow/train/tally.h"
#include "contraflow/train/token_batches.h"
#include "contraflow/train/trainer_options.h"

namespace contraflow {

namespace detail {

inline constexpr uint64_t kMaxSteps = uint64_t{1} << 40;
inline constexpr size_t kMaxAccumulate = size_t{1} << 20;

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace detail

class Trainer {
 public:
  // Allocates all that the run will need. Freeze parameters first. The arguments must outlive it.
  Trainer(Context& ctx, Parameters& parameters, Objective& objective,
          const TrainerOptions& options = {})
      : Trainer(ctx, parameters, &objective, {}, options) {}

  Trainer(Context& ctx, Parameters& parameters, LossFunction loss,
          const TrainerOptions& options = {})
      : Trainer(ctx, parameters, nullptr,
                {.training = std::make_unique<detail::FunctionObjective>(std::move(loss))},
                options) {}

  // With the NextTokenObjective of `data`, and that of `options.validation`.
  Trainer(Context& ctx, AnyModel& model, BatchSource& data, const TrainerOptions& options = {})
      : Trainer(ctx, model.parameters(), nullptr, NextTokenParts(model, data, options), options) {}

  // What the model and such a trainer need together. Allocates none of it, and works on a model
  // with deferred weights.
  static TrainingMemory PlanMemory(const Context& ctx, AnyModel& model, const BatchSource& data,
                                   const TrainerOptions& options = {});

  // Takes steps until the last one, a stop request or diverged(), and returns the latest report.
  // After a stop, calling it again goes on.
  StepReport Run(const std::function<void(const StepReport&)>& on_step = {}) {
    StepReport report = {.step = step_};
    while (!finished() && !StopAgreed()) {
      report = Step();
      if (finished() || (options_.validate_every != 0 && step_ % options_.validate_every == 0)) {
        report.validation = Validate();
      }
      if (on_step) on_step(report);
      if (diverged()) break;
    }
    stop_requested_ = false;
    return report;
  }

  // Forward, backward and update, whatever `steps` says.
  StepReport Step() {
    const detail::Stopwatch stopwatch;
    detail::Tally tally = Accumulate();
    // A gradient that changed after it had left for the other ranks costs the step a second run.
    while (exchange_ && !exchange_->Finish()) tally = Accumulate();
    tally.SumOver(options_.communicator);
    const float rate = options_.learning_rate.Rate(step_ + 1, options_.steps);
    const Update update = optimizer_.Step(ctx_, rate, tally.loss().tokens);
    not_finite_ <<= 1;
    not_finite_[0] = update.outcome == StepOutcome::kNotFinite;
    return {.step = ++step_,
            .loss = tally.loss(),
            .update = update,
            .learning_rate = rate,
            .tokens = tally.tokens(),
            .seconds = stopwatch.seconds()};
  }

  // Absent without validation data, or if a stop request cuts it short.
  std::optional<Loss> Validate() {
    if (validation_ == nullptr) return {};
    return Evaluate(*validation_, options_.validation_batches);
  }

  // The loss of the first `most_batches` of `objective`, or with 0 of its first epoch. Absent if a
  // stop request cuts it short.
  std::optional<Loss> Evaluate(Objective& objective, uint64_t most_batches) {
    uint64_t batches = objective.batches_per_epoch();
    if (most_batches != 0) batches = std::min(batches, most_batches);
    detail::Tally tally(objective);
    for (uint64_t first = 0; first < batches; first += ranks()) {
      if (StopAgreed()) return {};
      if (options_.on_validation_batch) options_.on_validation_batch(first, batches);
      if (first + rank() < batches) tally.Add(objective.Evaluate(ctx_, first + rank()));
    }
    tally.SumOver(options_.communicator);
    return tally.loss();
  }

  // Run returns once a step is complete, on all ranks. Safe from any thread or a signal handler.
  void RequestStop() { stop_requested_ = true; }

  // Gives every rank the step, trained weights and optimizer state of rank 0. Needed unless all
  // start from the same files or seed.
  void Synchronize() {
    Communicator* communicator = options_.communicator;
    if (communicator == nullptr) return;
    const auto share = [&](auto values) {
      if (!values.empty()) communicator->Broadcast(std::as_writable_bytes(values));
    };
    uint64_t counts[] = {step_, optimizer_.updates()};
    share(std::span(counts));
    step_ = counts[0];
    optimizer_.set_updates(counts[1]);
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i].frozen()) continue;
      share(detail::TrainedValues(parameters_[i]));
      share(optimizer_.moment(i, 0));
      share(optimizer_.moment(i, 1));
    }
  }

  // The number of steps taken, applied or not.
  uint64_t step() const { return step_; }
  void set_step(uint64_t step) { step_ = step; }
  bool finished() const { return step_ >= options_.steps; }

  // Whether the gradient was not finite in the latest step, and in ten of the last twenty.
  bool diverged() const { return not_finite_[0] && 2 * not_finite_.count() >= not_finite_.size(); }

  Context& context() { return ctx_; }
  Parameters& parameters() { return parameters_; }
  Objective& objective() { return objective_; }
  Optimizer& optimizer() { return optimizer_; }
  const TrainerOptions& options() const { return options_; }

  // These three need a trainer that was made from a model and its data.
  AnyModel& model() { return *parts_.WithModel().model; }
  const BatchSource& data() const { return *parts_.WithModel().data; }
  std::optional<Loss> Evaluate(BatchSource& data, uint64_t most_batches) {
    NextTokenObjective objective(model(), data);
    return Evaluate(objective, most_batches);
  }

 private:
  static_assert(std::atomic<bool>::is_always_lock_free, "a signal handler needs that");

  // The objectives that a constructor has made on the caller's behalf, and what it made them from.
  struct Parts {
    const Parts& WithModel() const {
      detail::Require(model != nullptr, "Trainer: it was not made from a model and its data");
      return *this;
    }

    std::unique_ptr<Objective> training = {};
    std::unique_ptr<Objective> validation = {};
    AnyModel* model = nullptr;
    const BatchSource* data = nullptr;
  };

  static Parts NextTokenParts(AnyModel& model, BatchSource& data, const TrainerOptions& options);

  // Without an `objective`, it takes that of `parts`.
  Trainer(Context& ctx, Parameters& parameters, Objective* objective, Parts parts,
          const TrainerOptions& options)
      : ctx_(ctx),
        parameters_(parameters),
        parts_(std::move(parts)),
        objective_(objective != nullptr ? *objective : *parts_.training),
        validation_(parts_.validation ? parts_.validation.get() : options.validation_objective),
        options_(Checked(parameters, options)),
        optimizer_(ctx, parameters, options.optimizer) {
    detail::Require(options.validation == nullptr || parts_.validation != nullptr,
                    "Trainer: with an objective of your own, set validation_objective in place of "
                    "validation");
    objective_.Reserve(ctx);
    if (validation_ != nullptr) {
      validation_->batches_per_epoch();  // if it has none, that must not end the run later
      detail::Require(
          validation_ != &objective_ || objective_.figures().empty(),
          "Trainer: validation would overwrite the step's figures; give it an objective "
          "of its own");
      validation_->Reserve(ctx);
    }
    parameters.ReserveGradients(ctx);
    optimizer_.Reserve(ctx);
    if (options.communicator == nullptr) return;
    exchange_.emplace(*options.communicator, parameters);
    last_pass_.on_gradient = [this](Parameter& parameter) { exchange_->ReportFinal(parameter); };
  }

  static TrainerOptions Checked(const Parameters& parameters, const TrainerOptions& options) {
    detail::Require(parameters.allocated(), "Trainer: the weights are not allocated");
    detail::Require(!std::all_of(parameters.begin(), parameters.end(),
                                 [](const Parameter& parameter) { return parameter.frozen(); }),
                    "every parameter is frozen, so there is nothing to train");
    detail::Require(options.steps <= detail::kMaxSteps, "steps exceeds the limit of ",
                    detail::kMaxSteps);
    detail::Require(options.accumulate >= 1 && options.accumulate <= detail::kMaxAccumulate,
                    "accumulate must be from 1 to ", detail::kMaxAccumulate);
    detail::RequireNotNegative("the learning rate", options.learning_rate.peak);
    detail::RequireNotNegative("the learning rate's final share",
                               options.learning_rate.final_share);
    const double warmup_share = options.learning_rate.warmup_share.value_or(0);
    detail::Require(warmup_share >= 0 && warmup_share <= 1,
                    "the warm-up's share must be from 0 to 1");
    detail::Require(options.validation == nullptr || options.validation_objective == nullptr,
                    "Trainer: set validation or validation_objective, but not both");
    return options;
  }

  // Runs this rank's batches of the step, which replace the gradients.
  detail::Tally Accumulate() {
    if (exchange_) exchange_->Begin();
    parameters_.ClearGradients();
    detail::Tally tally(objective_);
    for (size_t i = 0; i < options_.accumulate; ++i) {
      const uint64_t index = (step_ * options_.accumulate + i) * ranks() + rank();
      PassOptions& pass = i + 1 == options_.accumulate ? last_pass_ : earlier_pass_;
      pass.dropout = Random(options_.seed).Fork("dropout").Fork(index);
      tally.Add(objective_.LossAndGradient(ctx_, index, pass));
      objective_.RequireTrainedAmong(parameters_);
    }
    return tally;
  }

  // Ranks must stop at the same step, so a request counts only once it has gone round.
  bool StopAgreed() {
    return detail::SumOverRanks(options_.communicator, stop_requested_ ? 1 : 0) != 0;
  }

  size_t rank() const { return detail::RankOf(options_.communicator); }
  size_t ranks() const { return detail::RanksOf(options_.communicator); }

  Context& ctx_;
  Parameters& parameters_;
  Parts parts_;
  Objective& objective_;
  Objective* validation_;
  TrainerOptions options_;
  Optimizer optimizer_;
  std::optional<detail::GradientExchange> exchange_;
  PassOptions earlier_pass_ = detail::UnobservedPass();
  PassOptions last_pass_ = detail::UnobservedPass();  // of a step: only then are gradients final
  uint64_t step_ = 0;
  std::bitset<20> not_finite_;  // of the latest steps, the last one first
  std::atomic<bool> stop_requested_ = false;
};

inline Trainer::Parts Trainer::NextTokenParts(AnyModel& model, BatchSource& data,
                                              const TrainerOptions& options) {
  Parts parts = {.training = std::make_unique<NextTokenObjective>(model, data),
                 .model = &model,
                 .data = &data};
  if (options.validation != nullptr)
    parts.validation = std::make_unique<NextTokenObjective>(model, *options.validation);
  return parts;
}

inline TrainingMemory Trainer::PlanMemory(const Context& ctx, AnyModel& model,
                                          const BatchSource& data, const TrainerOptions& options) {
  const BatchLimits own = data.limits();
  const BatchLimits other = options.validation != nullptr ? options.validation->limits() : own;
  const BatchLimits both = {
      .tokens = std::max(own.tokens, other.tokens),
      .sequence_length = std::max(own.sequence_length, other.sequence_length)};
  const Parameters& parameters = model.parameters();
  return {
      .model = model.PlanMemory(ctx, detail::CheckedLimits(model, both)),
      .optimizer = Optimizer::Bytes(parameters, options.optimizer),
      .network = options.communicator != nullptr ? detail::GradientExchange::Bytes(parameters) : 0};
}

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_TRAINER_H_
