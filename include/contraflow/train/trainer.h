// The training loop. Batches, dropout and the learning rate are functions of the step's number, so
// that number, the weights and the optimizer's state are all there is to a run.

#ifndef CONTRAFLOW_TRAIN_TRAINER_H_
#define CONTRAFLOW_TRAIN_TRAINER_H_

#include <algorithm>
#include <atomic>
#include <bitset>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "contraflow/core/context.h"
#include "contraflow/core/error.h"
#include "contraflow/core/loss.h"
#include "contraflow/core/random.h"
#include "contraflow/model/model.h"
#include "contraflow/train/batch_source.h"
#include "contraflow/train/communicator.h"
#include "contraflow/train/evaluate.h"
#include "contraflow/train/gradient_exchange.h"
#include "contraflow/train/optimizer.h"
#include "contraflow/train/schedule.h"
#include "contraflow/train/token_batches.h"

namespace contraflow {

// What the pointers name must outlive the trainer.
struct TrainerOptions {
  uint64_t steps = 1000;
  size_t accumulate = 1;  // batches in a step, on each rank
  Schedule learning_rate = {};
  OptimizerOptions optimizer = {};
  uint64_t seed = 0;  // of dropout

  BatchSource* validation = nullptr;
  uint64_t validate_every = 0;      // 0: after the last step only
  uint64_t validation_batches = 0;  // 0: a whole epoch
  std::function<void(uint64_t done, uint64_t batches)> on_validation_batch = {};

  // N ranks see the batches and dropout masks of one process that accumulates N times as many.
  Communicator* communicator = nullptr;
};

// Losses and tokens are totals over all ranks.
struct StepReport {
  uint64_t step = 0;  // counts from 1
  Loss loss = {};
  Update update = {};
  float learning_rate = 0;
  size_t tokens = 0;   // that went through the model, counted or not
  double seconds = 0;  // without validation
  std::optional<Loss> validation = {};
};

// In bytes.
struct TrainingMemory {
  MemoryPlan model = {};
  size_t optimizer = 0;
  size_t network = 0;

  size_t total() const { return model.total() + optimizer + network; }
};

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
  // Allocates all that the run will need. Freeze parameters first.
  Trainer(Context& ctx, AnyModel& model, BatchSource& data, const TrainerOptions& options = {})
      : ctx_(ctx),
        model_(model),
        data_(data),
        options_(Checked(model, options)),
        optimizer_(model.parameters(), options.optimizer) {
    const BatchLimits limits = Limits(model, data, options);
    model.Reserve(ctx, limits);
    optimizer_.Reserve(ctx);
    batch_.Reserve(limits.tokens);
    if (options.communicator == nullptr) return;
    exchange_.emplace(*options.communicator, model.parameters());
    last_pass_.on_gradient = [this](Parameter& parameter) { exchange_->Add(parameter.gradient()); };
  }

  // What the model and such a trainer need together. Allocates none of it, and works on a model
  // with deferred weights.
  static TrainingMemory PlanMemory(const Context& ctx, AnyModel& model, const BatchSource& data,
                                   const TrainerOptions& options = {}) {
    const Parameters& parameters = model.parameters();
    return {model.PlanMemory(ctx, Limits(model, data, options)),
            Optimizer::Bytes(parameters, options.optimizer),
            options.communicator != nullptr ? detail::GradientExchange::Bytes(parameters) : 0};
  }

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
    detail::Tally tally;
    model_.parameters().ClearGradients();
    for (size_t i = 0; i < options_.accumulate; ++i) {
      const uint64_t index = (step_ * options_.accumulate + i) * ranks() + rank();
      data_.Fill(index, batch_);
      PassOptions& pass = i + 1 == options_.accumulate ? last_pass_ : earlier_pass_;
      pass.dropout = Random(options_.seed).Fork("dropout").Fork(index);
      tally.loss += model_.LossAndGradient(ctx_, batch_, pass);
      tally.tokens += batch_.size();
    }
    if (exchange_) exchange_->Finish();
    tally = tally.SummedOver(options_.communicator);
    const float rate = options_.learning_rate.Rate(step_ + 1, options_.steps);
    const Update update = optimizer_.Step(ctx_, rate, tally.loss.tokens);
    not_finite_ <<= 1;
    not_finite_[0] = update.outcome == StepOutcome::kNotFinite;
    return {++step_, tally.loss, update, rate, tally.tokens, stopwatch.seconds()};
  }

  // Absent without validation data, or if a stop request cuts it short.
  std::optional<Loss> Validate() {
    if (options_.validation == nullptr) return {};
    return Evaluate(*options_.validation, options_.validation_batches);
  }

  // The loss of the first `most_batches` of `data`, or with 0 of its first epoch. Absent if a stop
  // request cuts it short.
  std::optional<Loss> Evaluate(BatchSource& data, uint64_t most_batches) {
    uint64_t batches = data.batches_per_epoch();
    if (most_batches != 0) batches = std::min(batches, most_batches);
    detail::Tally tally;
    for (uint64_t first = 0; first < batches; first += ranks()) {
      if (StopAgreed()) return {};
      if (options_.on_validation_batch) options_.on_validation_batch(first, batches);
      if (first + rank() >= batches) continue;
      data.Fill(first + rank(), batch_);
      tally.loss += model_.Evaluate(ctx_, batch_);
    }
    return tally.SummedOver(options_.communicator).loss;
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
    for (size_t i = 0; i < model_.parameters().size(); ++i) {
      if (model_.parameters()[i].frozen()) continue;
      share(detail::TrainedValues(model_.parameters()[i]));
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
  AnyModel& model() { return model_; }
  Optimizer& optimizer() { return optimizer_; }
  const BatchSource& data() const { return data_; }
  const TrainerOptions& options() const { return options_; }

 private:
  static_assert(std::atomic<bool>::is_always_lock_free, "a signal handler needs that");

  static TrainerOptions Checked(const AnyModel& model, const TrainerOptions& options) {
    const Parameters& parameters = model.parameters();
    detail::Require(parameters.allocated(), "Trainer: the model's weights are not allocated");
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
    return options;
  }

  // A sequence that is too long for the model would otherwise end the run when its turn came.
  static BatchLimits Limits(const AnyModel& model, const BatchSource& data,
                            const TrainerOptions& options) {
    const BatchLimits own = data.limits();
    const BatchLimits other = options.validation != nullptr ? options.validation->limits() : own;
    const size_t length = std::max(own.sequence_length, other.sequence_length);
    const Config& config = model.config();
    detail::Require(!config.learned_positions || length <= config.max_positions,
                    "the data has sequences of ", length, " tokens, and the model has only ",
                    config.max_positions, " learned positions");
    return {std::max(own.tokens, other.tokens), length};
  }

  // Ranks must stop at the same step, so a request counts only once it has gone round.
  bool StopAgreed() {
    return detail::SumOverRanks(options_.communicator, stop_requested_ ? 1 : 0) != 0;
  }

  size_t rank() const { return detail::RankOf(options_.communicator); }
  size_t ranks() const { return detail::RanksOf(options_.communicator); }

  Context& ctx_;
  AnyModel& model_;
  BatchSource& data_;
  TrainerOptions options_;
  Optimizer optimizer_;
  std::optional<detail::GradientExchange> exchange_;
  PassOptions earlier_pass_;
  PassOptions last_pass_;  // of a step: only then are the gradients final
  Batch batch_;
  uint64_t step_ = 0;
  std::bitset<20> not_finite_;  // of the latest steps, the last one first
  std::atomic<bool> stop_requested_ = false;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_TRAINER_H_
