// What a Trainer minimises: a loss over numbered batches. A batch is a function of its index alone,
// so the data position of a checkpoint is one number, and ranks share the data without talking.

#ifndef CONTRAFLOW_TRAIN_OBJECTIVE_H_
#define CONTRAFLOW_TRAIN_OBJECTIVE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "contraflow/core/context.h"
#include "contraflow/core/error.h"
#include "contraflow/core/loss.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/model/options.h"

namespace contraflow {
namespace detail {

// With a listener that does nothing, so that an objective may always call it.
inline PassOptions UnobservedPass() {
  return {.on_gradient = [](Parameter& /*parameter*/) {}};
}

}  // namespace detail

// One loss on one set of data. Only LossAndGradient is required.
class Objective {
 public:
  virtual ~Objective() = default;

  // Returns the summed loss of batch `index`, and adds that sum's gradient to the parameters'.
  // Loss::tokens counts whatever the mean is taken over, such as examples or pairs.
  //
  // `pass` has the batch's dropout. Hand it to a Model as it is. Calling its on_gradient for other
  // parameters is optional, and lets their gradients travel to the other ranks early; do not read
  // them after that. If one changes after all, the trainer asks for the step's batches again.
  virtual Loss LossAndGradient(Context& ctx, uint64_t index, const PassOptions& pass) = 0;

  // Called after each training batch with the trainer's list. It may refuse a batch that has
  // reached a trained parameter outside that list, which nothing would ever update.
  virtual void RequireTrainedAmong(const Parameters& /*parameters*/) {}

  // The loss alone, with dropout off. Override it to spare the backward pass.
  virtual Loss Evaluate(Context& ctx, uint64_t index) {
    return LossAndGradient(ctx, index, detail::UnobservedPass());
  }

  // The number of batches that an evaluation covers. Training never asks.
  virtual uint64_t batches_per_epoch() const {
    detail::Fail("Objective: to be evaluated, it must override batches_per_epoch");
  }

  // Sums of the objective's own, such as a count of right answers. The trainer zeroes them before a
  // step or an evaluation, and then adds them up over the ranks.
  virtual std::span<double> figures() { return {}; }

  // How many tokens the latest batch held, counted or not, for StepReport::tokens.
  virtual size_t tokens_in_batch() const { return 0; }

  // Called before the first step, to allocate what the batches will need.
  virtual void Reserve(Context& /*ctx*/) {}

  // Changes whenever the stream of batches would, so that resuming can notice other data.
  virtual uint64_t fingerprint() const { return 0; }

  // Whatever else must stay the same for a run to resume, by name.
  virtual std::map<std::string, std::string> settings() const { return {}; }
};

// Objective::LossAndGradient as a function, for an objective that needs nothing else.
using LossFunction = std::function<Loss(Context& ctx, uint64_t index, const PassOptions& pass)>;

namespace detail {

class FunctionObjective final : public Objective {
 public:
  explicit FunctionObjective(LossFunction function) : function_(std::move(function)) {
    Require(function_ != nullptr, "Trainer: the loss function is empty");
  }

  Loss LossAndGradient(Context& ctx, uint64_t index, const PassOptions& pass) override {
    return function_(ctx, index, pass);
  }

 private:
  LossFunction function_;
};

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_OBJECTIVE_H_
