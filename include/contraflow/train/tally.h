// What the ranks add up after their batches of a step or an evaluation.

#ifndef CONTRAFLOW_TRAIN_TALLY_H_
#define CONTRAFLOW_TRAIN_TALLY_H_

#include <algorithm>
#include <cstddef>
#include <span>

#include "contraflow/core/loss.h"
#include "contraflow/train/communicator.h"
#include "contraflow/train/objective.h"

namespace contraflow::detail {

class Tally {
 public:
  explicit Tally(Objective& objective) : objective_(&objective) {
    std::ranges::fill(objective.figures(), 0.0);
  }

  // With what the objective has just returned.
  void Add(const Loss& loss) {
    loss_ += loss;
    tokens_ += objective_->tokens_in_batch();
  }

  void SumOver(Communicator* communicator) {
    if (communicator == nullptr) return;
    double sums[] = {loss_.sum, static_cast<double>(loss_.tokens), static_cast<double>(tokens_)};
    communicator->Sum(sums);
    loss_ = {.sum = sums[0], .tokens = static_cast<size_t>(sums[1])};
    tokens_ = static_cast<size_t>(sums[2]);
    if (const std::span<double> figures = objective_->figures(); !figures.empty())
      communicator->Sum(figures);
  }

  const Loss& loss() const { return loss_; }
  size_t tokens() const { return tokens_; }  // counted or not

 private:
  Objective* objective_;
  Loss loss_;
  size_t tokens_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_TRAIN_TALLY_H_
