// The loss of a whole data set, and its gradient, with dropout off. Ranks share the batches.

#ifndef CONTRAFLOW_TRAIN_EVALUATE_H_
#define CONTRAFLOW_TRAIN_EVALUATE_H_

#include <algorithm>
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

namespace contraflow {
namespace detail {

// What the ranks add up after their batches.
struct Tally {
  Loss loss = {};
  size_t tokens = 0;  // counted or not

  Tally SummedOver(Communicator* communicator) const {
    if (communicator == nullptr) return *this;
    double sums[] = {loss.sum, static_cast<double>(loss.tokens), static_cast<double>(tokens)};
    communicator->Sum(sums);
    return {{sums[0], static_cast<size_t>(sums[1])}, static_cast<size_t>(sums[2])};
  }
};

// Ranks with different data would each take a share of their own, and the sum would mean nothing.
inline void RequireSameData(const BatchSource& data, Communicator& communicator) {
  const std::array<uint64_t, 2> own = {data.fingerprint(), data.batches_per_epoch()};
  std::array<uint64_t, 2> first = own;
  communicator.Broadcast(std::as_writable_bytes(std::span(first)));
  Require(SumOverRanks(&communicator, own == first ? 0 : 1) == 0,
          "ranks must agree, but they have different data");
}

template <class Pass>
Loss SumOverEpoch(BatchSource& data, Communicator* communicator, const Pass& pass) {
  if (communicator != nullptr) RequireSameData(data, *communicator);
  Batch batch;
  Loss loss;
  for (uint64_t i = RankOf(communicator); i < data.batches_per_epoch();
       i += RanksOf(communicator)) {
    data.Fill(i, batch);
    loss += pass(batch);
  }
  return Tally{loss}.SummedOver(communicator).loss;
}

}  // namespace detail

// Over the first epoch of `data`.
inline Loss Evaluate(Context& ctx, AnyModel& model, BatchSource& data,
                     Communicator* communicator = nullptr) {
  return detail::SumOverEpoch(data, communicator,
                              [&](const Batch& batch) { return model.Evaluate(ctx, batch); });
}

// The same, and replaces each trained parameter's gradient with that of the summed loss.
inline Loss LossAndGradient(Context& ctx, AnyModel& model, BatchSource& data,
                            Communicator* communicator = nullptr) {
  Parameters& parameters = model.parameters();
  parameters.ClearGradients();
  model.Reserve(ctx, data.limits());
  const Loss loss = detail::SumOverEpoch(
      data, communicator, [&](const Batch& batch) { return model.LossAndGradient(ctx, batch); });

  // A rank may have had no batch.
  for (Parameter& parameter : parameters) {
    if (parameter.NextGradient().mode != GradientMode::kOverwrite) continue;
    std::ranges::fill(parameter.gradient(), 0.0f);
  }
  if (communicator != nullptr) {
    detail::GradientExchange exchange(*communicator, parameters);
    for (Parameter& parameter : parameters) exchange.Add(parameter.gradient());
    exchange.Finish();
  }
  return loss;
}

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_EVALUATE_H_
