// The loss of a whole data set, and its gradient, with dropout off. Ranks share the batches.

#ifndef CONTRAFLOW_TRAIN_EVALUATE_H_
#define CONTRAFLOW_TRAIN_EVALUATE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/core/context.h"
#include "contraflow/core/error.h"
#include "contraflow/core/loss.h"
#include "contraflow/model/model.h"
#include "contraflow/train/batch_source.h"
#include "contraflow/train/communicator.h"
#include "contraflow/train/gradient_exchange.h"
#include "contraflow/train/next_token_objective.h"
#include "contraflow/train/objective.h"
#include "contraflow/train/tally.h"

namespace contraflow {
namespace detail {

// Ranks with different data would each take a share of their own, and the sum would mean nothing.
inline void RequireSameData(const Objective& objective, Communicator& communicator) {
  const std::array<uint64_t, 2> own = {objective.fingerprint(), objective.batches_per_epoch()};
  std::array<uint64_t, 2> first = own;
  communicator.Broadcast(std::as_writable_bytes(std::span(first)));
  Require(SumOverRanks(&communicator, own == first ? 0 : 1) == 0,
          "ranks must agree, but they have different data");
}

// `loss_of(index)` runs one batch.
template <class LossOf>
Loss SumOverEpoch(Objective& objective, Communicator* communicator, const LossOf& loss_of) {
  if (communicator != nullptr) RequireSameData(objective, *communicator);
  Tally tally(objective);
  for (uint64_t index = RankOf(communicator); index < objective.batches_per_epoch();
       index += RanksOf(communicator)) {
    tally.Add(loss_of(index));
  }
  tally.SumOver(communicator);
  return tally.loss();
}

inline Loss EpochLoss(Context& ctx, Objective& objective, Communicator* communicator) {
  return SumOverEpoch(objective, communicator,
                      [&](uint64_t index) { return objective.Evaluate(ctx, index); });
}

inline Loss EpochLossAndGradient(Context& ctx, Parameters& parameters, Objective& objective,
                                 Communicator* communicator) {
  parameters.ClearGradients();
  const Loss loss = SumOverEpoch(objective, communicator, [&](uint64_t index) {
    return objective.LossAndGradient(ctx, index, UnobservedPass());
  });
  for (Parameter& parameter : parameters) GiveZeroGradient(parameter);
  if (communicator != nullptr) GradientExchange(*communicator, parameters).Finish();
  return loss;
}

}  // namespace detail

// Over the first epoch of `data`.
inline Loss Evaluate(Context& ctx, AnyModel& model, BatchSource& data,
                     Communicator* communicator = nullptr) {
  NextTokenObjective objective(model, data);
  return detail::EpochLoss(ctx, objective, communicator);
}

// The same, and replaces each trained parameter's gradient with that of the summed loss.
inline Loss LossAndGradient(Context& ctx, AnyModel& model, BatchSource& data,
                            Communicator* communicator = nullptr) {
  model.Reserve(ctx, data.limits());
  NextTokenObjective objective(model, data);
  return detail::EpochLossAndGradient(ctx, model.parameters(), objective, communicator);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_EVALUATE_H_
