// What the objectives share whose loss is a function of a model's hidden states.

#ifndef CONTRAFLOW_TRAIN_HIDDEN_STATE_OBJECTIVE_H_
#define CONTRAFLOW_TRAIN_HIDDEN_STATE_OBJECTIVE_H_

#include <cstddef>
#include <cstdint>

#include "contraflow/ops/temporaries.h"
#include "contraflow/train/next_token_objective.h"

namespace contraflow::detail {

class HiddenStateObjective : public NextTokenObjective {
 public:
  Loss LossAndGradient(Context& ctx, uint64_t index, const PassOptions& pass) final {
    const Batch& batch = Filled(index);
    const Temporaries temporaries(ctx);
    const AnyView d_hidden = temporaries.TakeF32(batch.size(), model().config().hidden);
    const Loss loss =
        LossOf(ctx, batch, HiddenStates(ctx, model(), batch, pass), pass, Overwrite(d_hidden));
    TransformerOf(model()).Backward(ctx, d_hidden, kSkip);
    return loss;
  }

  Loss Evaluate(Context& ctx, uint64_t index) final {
    const Batch& batch = Filled(index);
    return LossOf(ctx, batch, TransformerOf(model()).Infer(ctx, batch), {}, kSkip);
  }

  // What a step needs beyond the model's own memory plan, in bytes.
  virtual size_t ExtraBytes() const {
    return data().limits().tokens * model().config().hidden * sizeof(float);
  }

 protected:
  using NextTokenObjective::NextTokenObjective;

  // Valid until that model's next pass.
  static AnyConstView HiddenStates(Context& ctx, AnyModel& of, const Batch& batch,
                                   const PassOptions& pass = {}) {
    return TransformerOf(of).Forward(ctx, batch, nullptr, pass);
  }

 private:
  // If `d_hidden` is wanted, it also adds to the gradients of the head.
  virtual Loss LossOf(Context& ctx, const Batch& batch, AnyConstView hidden,
                      const PassOptions& pass, AnyGradient d_hidden) = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_TRAIN_HIDDEN_STATE_OBJECTIVE_H_
