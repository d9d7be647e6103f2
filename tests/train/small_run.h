// A small model with data that it can learn, for the tests of training and of checkpoints.

#ifndef CONTRAFLOW_TESTS_TRAIN_SMALL_RUN_H_
#define CONTRAFLOW_TESTS_TRAIN_SMALL_RUN_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "contraflow/model/model.h"
#include "contraflow/train/trainer.h"

namespace contraflow::train_test {

inline constexpr Config kSmallModel = {.vocabulary = 11,
                                       .hidden = 10,
                                       .intermediate = 13,
                                       .layers = 2,
                                       .heads = 2,
                                       .head_size = 4,
                                       .residual_dropout = 0.1f,
                                       .initial_deviation = 0.2f};

// Each token follows from the one before it.
inline std::vector<Token> Cycle(size_t count) {
  std::vector<Token> tokens(count);
  for (size_t i = 0; i < count; ++i) tokens[i] = static_cast<Token>(3 * i % kSmallModel.vocabulary);
  return tokens;
}

inline std::vector<float> Weights(const Parameters& parameters) {
  std::vector<float> values;
  for (const Parameter& parameter : parameters) {
    for (size_t i = 0; i < parameter.size(); ++i) values.push_back(parameter.value().Get(0, i));
  }
  return values;
}

inline std::vector<float> Weights(const AnyModel& model) { return Weights(model.parameters()); }

// An epoch's last batch and one of its sequences are short, so token counts differ.
struct SmallRun {
  explicit SmallRun(const TrainerOptions& options, const ModelOptions& model_options = {},
                    const Config& config = kSmallModel, size_t sequences = 2)
      : model(config, model_options),
        data(Cycle(59), sequences, 7),
        trainer(ctx, model, data, options) {}

  Context ctx = Context({.threads = 1});
  Model<> model;
  TokenBatches data;
  Trainer trainer;
};

}  // namespace contraflow::train_test

#endif  // CONTRAFLOW_TESTS_TRAIN_SMALL_RUN_H_
