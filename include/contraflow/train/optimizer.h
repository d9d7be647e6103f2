// Turns the gradients in a list of parameters into an update: normalise, clip, then AdamW or SGD.
//
//   Optimizer optimizer(model.parameters());
//   const Loss loss = model.LossAndGradient(ctx, batch);
//   optimizer.Step(ctx, /*learning_rate=*/1e-3f, loss.tokens);

#ifndef CONTRAFLOW_TRAIN_OPTIMIZER_H_
#define CONTRAFLOW_TRAIN_OPTIMIZER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "contraflow/core/buffer.h"
#include "contraflow/core/context.h"
#include "contraflow/core/element.h"
#include "contraflow/core/error.h"
#include "contraflow/core/workers.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/unwritten.h"
#include "contraflow/ops/optimizer.h"

namespace contraflow {

enum class OptimizerKind : uint8_t { kAdamW, kSgd };

struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::kAdamW;
  float momentum = 0.9f;  // AdamW's beta1
  float beta2 = 0.99f;
  float epsilon = 1e-8f;
  float weight_decay = 0.1f;  // decoupled in AdamW, added to the gradient in SGD
  float clip = 1;             // the largest global norm of the normalised gradient; 0: none
};

enum class StepOutcome : uint8_t { kApplied, kNotFinite, kNothingCounted };

struct Update {
  StepOutcome outcome = StepOutcome::kApplied;
  double gradient_norm = 0;  // after normalising, before clipping
};

namespace detail {

inline void RequireNotNegative(const char* name, float value) {
  Require(IsFinite(value) && value >= 0, name, " must be finite and not negative, but is ", value);
}

// A trained parameter's value as the flat f32 array that it is.
inline std::span<float> TrainedValues(Parameter& parameter) {
  return {parameter.value().As<float>().data(), parameter.size()};
}

}  // namespace detail

class Optimizer {
 public:
  // Keeps state for the parameters that are not frozen now. They must outlive the optimizer.
  explicit Optimizer(Parameters& parameters, const OptimizerOptions& options = {})
      : Optimizer(nullptr, parameters, options) {}
  // The context's threads first touch the state, which spreads it over a large machine's memory.
  Optimizer(Context& ctx, Parameters& parameters, const OptimizerOptions& options = {})
      : Optimizer(&ctx, parameters, options) {}

  // The size of the state. Works on parameters that are not allocated yet.
  static size_t Bytes(const Parameters& parameters, const OptimizerOptions& options = {}) {
    size_t floats = 0;
    for (const Parameter& parameter : parameters) floats += Stride(parameter);
    return detail::CheckedProduct(floats, MomentCount(options) * sizeof(float));
  }

  // After this, Step allocates nothing.
  void Reserve(Context& ctx) {
    slots_.clear();
    for (Parameter& parameter : parameters_) {
      if (!parameter.frozen()) slots_.push_back({{}, detail::TrainedValues(parameter)});
    }
    StateOf(ctx).Reserve(detail::SlotScratch(slots_), ctx.threads());
  }

  // Applies the gradients of a loss that was summed over `count` tokens or examples, and clears
  // them. Unless the outcome is kApplied, values and state stay as they were.
  Update Step(Context& ctx, float learning_rate, size_t count = 1) {
    detail::RequireNotNegative("the learning rate", learning_rate);
    const ProfileStage stage(ctx, "optimizer");
    CollectSlots();
    parameters_.ClearGradients();
    if (count == 0) return {StepOutcome::kNothingCounted};

    const double norm = std::sqrt(GradientSquaredNorm(ctx, slots_)) / static_cast<double>(count);
    if (!IsFinite(norm)) return {StepOutcome::kNotFinite, norm};
    const double clipping = options_.clip != 0 && norm > options_.clip ? options_.clip / norm : 1;
    const auto scale = static_cast<float>(clipping / static_cast<double>(count));

    ++updates_;
    if (options_.kind == OptimizerKind::kAdamW) {
      AdamWUpdate(ctx, slots_,
                  {.learning_rate = learning_rate,
                   .beta1 = options_.momentum,
                   .beta2 = options_.beta2,
                   .epsilon = options_.epsilon,
                   .weight_decay = options_.weight_decay,
                   .step = updates_,
                   .gradient_scale = scale});
    } else {
      SgdUpdate(ctx, slots_,
                {.learning_rate = learning_rate,
                 .momentum = options_.momentum,
                 .weight_decay = options_.weight_decay,
                 .gradient_scale = scale});
    }
    return {StepOutcome::kApplied, norm};
  }

  // The rest is the state, for saving and restoring. The number of steps that were applied:
  uint64_t updates() const { return updates_; }
  void set_updates(uint64_t updates) { updates_ = updates; }

  // Running mean 0 (of the gradient) or 1 (of its square) of a parameter; empty if none is kept.
  std::span<float> moment(size_t parameter, size_t order) {
    if (!HasState(parameter) || order >= MomentCount(options_)) return {};
    const size_t size = parameters_[parameter].size();
    return {starts_[parameter] + order * Padded(size), size};
  }

 private:
  Optimizer(Context* ctx, Parameters& parameters, const OptimizerOptions& options)
      : parameters_(parameters), options_(Checked(options)), state_(Bytes(parameters, options)) {
    detail::FillWithZeros(ctx, state_);
    auto* next = reinterpret_cast<float*>(state_.data());
    for (const Parameter& parameter : parameters) {
      starts_.push_back(next);
      trained_.push_back(!parameter.frozen());
      next += MomentCount(options) * Stride(parameter);
    }
    slots_.reserve(parameters.size());
  }

  static OptimizerOptions Checked(const OptimizerOptions& options) {
    for (const float beta : {options.momentum, options.beta2}) {
      detail::Require(IsFinite(beta) && beta >= 0 && beta < 1,
                      "momentum and beta2 must be in [0, 1), but one is ", beta);
    }
    detail::Require(IsFinite(options.epsilon) && options.epsilon > 0,
                    "epsilon must be positive, but is ", options.epsilon);
    detail::RequireNotNegative("the weight decay", options.weight_decay);
    detail::RequireNotNegative("the clipping norm", options.clip);
    return options;
  }

  static size_t MomentCount(const OptimizerOptions& options) {
    if (options.kind == OptimizerKind::kAdamW) return 2;
    return options.momentum != 0 ? 1 : 0;
  }

  static size_t Padded(size_t floats) {
    return detail::RoundUp(floats, detail::kCacheLine / sizeof(float));
  }
  static size_t Stride(const Parameter& parameter) {
    return parameter.frozen() ? 0 : Padded(parameter.size());
  }

  bool HasState(size_t parameter) const {
    return parameter < trained_.size() && trained_[parameter];
  }

  void CollectSlots() {
    slots_.clear();
    for (size_t i = 0; i < parameters_.size(); ++i) {
      Parameter& parameter = parameters_[i];
      // A frozen parameter shapes the gradients of the others. A borrowed or quantised one came
      // with its value, and must be neither copied nor brought into memory.
      if (parameter.has_gradient() ||
          (parameter.frozen() && !parameter.borrowed() && !parameter.quantized())) {
        detail::Require(!detail::IsUnwrittenValue(parameter.value()),
                        "Optimizer: ", parameter.name(),
                        " was never initialised or loaded; call Initialize first");
      }
      if (!parameter.has_gradient()) continue;
      detail::ParameterAccess::CountUpdate(parameter);
      detail::Require(HasState(i), "Optimizer: ", parameter.name(),
                      " was added or unfrozen after the optimizer was made");
      slots_.push_back({detail::TrainedValues(parameter), parameter.gradient(), moment(i, 0),
                        moment(i, 1), parameter.learning_rate_multiplier(),
                        parameter.decay_multiplier()});
    }
  }

  Parameters& parameters_;
  OptimizerOptions options_;
  detail::Buffer state_;
  std::vector<float*> starts_;
  std::vector<bool> trained_;
  std::vector<UpdateSlot> slots_;
  uint64_t updates_ = 0;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_OPTIMIZER_H_
