// An objective that is only a forward pass.

#ifndef CONTRAFLOW_TRAIN_TAPE_OBJECTIVE_H_
#define CONTRAFLOW_TRAIN_TAPE_OBJECTIVE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "contraflow/autodiff/tape.h"
#include "contraflow/train/objective.h"

namespace contraflow {

// Derive from it to override the other members of Objective.
class TapeObjective : public Objective {
 public:
  // Records the loss of batch `index`. The tape has been cleared, and has the batch's dropout.
  using Forward = std::function<TapeLoss(Tape& tape, uint64_t index)>;

  // An objective for validation needs `batches_per_epoch`.
  explicit TapeObjective(Forward forward, const TapeOptions& options = {},
                         uint64_t batches_per_epoch = 0)
      : forward_(std::move(forward)), options_(options), batches_(batches_per_epoch) {
    detail::Require(forward_ != nullptr, "TapeObjective: the forward function is empty");
  }

  Loss LossAndGradient(Context& ctx, uint64_t index, const PassOptions& pass) override {
    Tape& tape = Cleared(ctx, pass.dropout);
    return tape.Backward(forward_(tape, index));
  }

  void RequireTrainedAmong(const Parameters& parameters) override {
    const Parameter* other =
        tape_ ? StateOf(*tape_).recording.FindTrainedOutside(parameters) : nullptr;
    if (other != nullptr)
      detail::Fail(
          "TapeObjective: ", other->name(),
          " is trained, but is not among the trainer's parameters; add it to those, or freeze it");
  }

  Loss Evaluate(Context& ctx, uint64_t index) override {
    return forward_(Cleared(ctx, {}), index).loss();
  }

  uint64_t batches_per_epoch() const override {
    detail::Require(batches_ != 0, "TapeObjective: to be evaluated, it needs batches_per_epoch");
    return batches_;
  }

  std::map<std::string, std::string> settings() const override {
    return {{"tape_precision", detail::PrecisionName(options_.precision)}};
  }

 private:
  Tape& Cleared(Context& ctx, const std::optional<Random>& dropout) {
    if (!tape_ || &tape_->ctx() != &ctx) tape_.emplace(ctx, options_);
    tape_->Clear(dropout);
    return *tape_;
  }

  Forward forward_;
  TapeOptions options_;
  uint64_t batches_;
  std::optional<Tape> tape_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_TAPE_OBJECTIVE_H_
