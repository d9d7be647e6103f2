// What a Trainer is given, and what it tells.

#ifndef CONTRAFLOW_TRAIN_TRAINER_OPTIONS_H_
#define CONTRAFLOW_TRAIN_TRAINER_OPTIONS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "contraflow/core/loss.h"
#include "contraflow/model/options.h"
#include "contraflow/train/batch_source.h"
#include "contraflow/train/communicator.h"
#include "contraflow/train/objective.h"
#include "contraflow/train/optimizer.h"
#include "contraflow/train/schedule.h"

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

  // In place of `validation`, which serves only a trainer that is made from a model and its data.
  Objective* validation_objective = nullptr;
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

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_TRAINER_OPTIONS_H_
