// A language model's usual objective: the cross-entropy of each counted target.

#ifndef CONTRAFLOW_TRAIN_NEXT_TOKEN_OBJECTIVE_H_
#define CONTRAFLOW_TRAIN_NEXT_TOKEN_OBJECTIVE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "contraflow/core/context.h"
#include "contraflow/core/error.h"
#include "contraflow/core/loss.h"
#include "contraflow/model/model.h"
#include "contraflow/train/batch_source.h"
#include "contraflow/train/exact_text.h"
#include "contraflow/train/objective.h"

namespace contraflow {
namespace detail {

// A sequence that is too long for the model would otherwise end the run when its turn came.
inline BatchLimits CheckedLimits(const AnyModel& model, BatchLimits limits) {
  const Config& config = model.config();
  Require(!config.learned_positions || limits.sequence_length <= config.max_positions,
          "the data has sequences of ", limits.sequence_length, " tokens, and the model has only ",
          config.max_positions, " learned positions");
  return limits;
}

}  // namespace detail

// The options that decide a model's results, for Objective::settings or a Checkpoint. Checkpoints
// store these names, so none may change.
inline std::map<std::string, std::string> ModelSettings(const AnyModel& model) {
  const LoraOptions& lora = model.options().lora;
  return {{"precision", detail::PrecisionName(model.options().precision)},
          {"lora_rank", detail::ExactText(lora.rank)},
          {"lora_scale", detail::ExactText(lora.rank != 0 ? lora.scale() : 1)},
          {"lora_dropout", detail::ExactText(lora.dropout)}};
}

class NextTokenObjective : public Objective {
 public:
  // Both must outlive the objective.
  NextTokenObjective(AnyModel& model, BatchSource& data) : model_(model), data_(data) {}

  Loss LossAndGradient(Context& ctx, uint64_t index, const PassOptions& pass) override {
    return model_.LossAndGradient(ctx, Filled(index), pass);
  }

  Loss Evaluate(Context& ctx, uint64_t index) override {
    return model_.Evaluate(ctx, Filled(index));
  }

  void Reserve(Context& ctx) override {
    const BatchLimits limits = detail::CheckedLimits(model_, data_.limits());
    model_.Reserve(ctx, limits);
    batch_.Reserve(limits.tokens);
  }

  uint64_t batches_per_epoch() const override { return data_.batches_per_epoch(); }
  size_t tokens_in_batch() const override { return batch_.size(); }
  uint64_t fingerprint() const override { return data_.fingerprint(); }
  std::map<std::string, std::string> settings() const override { return ModelSettings(model_); }

 protected:
  AnyModel& model() const { return model_; }
  const BatchSource& data() const { return data_; }

  const Batch& Filled(uint64_t index) {
    data_.Fill(index, batch_);
    return batch_;
  }

 private:
  AnyModel& model_;
  BatchSource& data_;
  Batch batch_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_NEXT_TOKEN_OBJECTIVE_H_
