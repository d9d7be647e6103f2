// Objectives of a user's own, for the tests of training, ranks and checkpoints.

#ifndef CONTRAFLOW_TESTS_TRAIN_OWN_OBJECTIVES_H_
#define CONTRAFLOW_TESTS_TRAIN_OWN_OBJECTIVES_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "contraflow/core/tensor.h"
#include "contraflow/layers/linear.h"
#include "contraflow/ops/cross_entropy.h"
#include "contraflow/train/trainer.h"
#include "tests/train/small_run.h"

namespace contraflow::train_test {

// Two layers with dropout, which learn the sign of a point's first coordinate.
struct SignNetwork {
  explicit SignNetwork(size_t width = 6, uint64_t seed = 0)
      : first(parameters, "first", {.in = 3, .out = width, .deviation = 0.5f, .dropout = 0.1f}),
        second(parameters, "second", {.in = width, .out = 2, .bias = true, .deviation = 0.5f}) {
    parameters.Initialize(seed);
  }

  Parameters parameters;
  Linear first, second;
};

class SignObjective final : public Objective {
 public:
  static constexpr size_t kPoints = 8;

  explicit SignObjective(SignNetwork& network, uint64_t data_seed = 0)
      : network_(network),
        data_seed_(data_seed),
        hidden_(kPoints, network.first.out()),
        d_hidden_(kPoints, network.first.out()) {}

  Loss LossAndGradient(Context& ctx, uint64_t index, const PassOptions& options) override {
    const Random random = Random(data_seed_).Fork(index);
    for (size_t i = 0; i < kPoints; ++i) {
      for (size_t j = 0; j < 3; ++j) points_(i, j) = random.Normal(3 * i + j);
      labels_[i] = points_(i, 0) > 0 ? 1 : 0;
    }
    workspace_.Clear();
    const Pass pass = {.ctx = ctx, .workspace = workspace_, .dropout = options.dropout};
    network_.first.Forward(pass, points_, hidden_);
    network_.second.Forward(pass, hidden_, logits_);
    for (size_t i = 0; i < kPoints; ++i)
      right += (logits_(i, 1) > logits_(i, 0)) == (labels_[i] == 1) ? 1 : 0;
    const Loss loss = CrossEntropyVJP(ctx, logits_, labels_, Overwrite(logits_));
    network_.second.Backward(pass, logits_, Overwrite(d_hidden_));
    network_.first.Backward(pass, d_hidden_, kSkip);
    return loss;
  }

  uint64_t batches_per_epoch() const override { return 5; }
  std::span<double> figures() override { return {&right, 1}; }
  uint64_t fingerprint() const override { return data_seed_; }
  std::map<std::string, std::string> settings() const override { return stated; }

  double right = 0;
  std::map<std::string, std::string> stated;

 private:
  SignNetwork& network_;
  uint64_t data_seed_;
  Workspace workspace_;
  Tensor<float, kPoints, 3> points_;
  Tensor<float, kPoints, 2> logits_;
  Matrix<float> hidden_, d_hidden_;
  std::vector<Token> labels_ = std::vector<Token>(kPoints);
};

enum class Reporting : uint8_t { kNever, kSome, kAll, kTooEarly, kTooEarlyOnce };
inline constexpr Reporting kReportings[] = {Reporting::kNever, Reporting::kSome, Reporting::kAll,
                                            Reporting::kTooEarly, Reporting::kTooEarlyOnce};

// Pulls parameters towards random points. Batches differ in which parameters they reach and in what
// order, some count nothing, and one parameter is never reached.
struct UnevenObjective final : Objective {
  explicit UnevenObjective(Reporting how) : reporting(how) {
    for (const char* name : {"unused", "rare", "frozen", "usual", "common"})
      parameters.Add({.name = name, .rows = 3, .cols = 7, .initializer = {.deviation = 1}});
    parameters.Initialize(0);
    parameters.Freeze("frozen");
  }

  Loss LossAndGradient(Context& /*ctx*/, uint64_t index, const PassOptions& pass) override {
    ++calls;
    if (index % 5 == 3) return {};
    Loss loss = {.tokens = 1 + index % 3};
    const auto pull = [&](const char* name, bool reports) {
      Parameter& parameter = parameters.at(name);
      detail::GiveZeroGradient(parameter);
      for (size_t i = 0; i < parameter.size(); ++i) {
        const float distance = parameter.value().Get(0, i) - Random(index).Normal(i);
        parameter.gradient()[i] += distance;
        loss.sum += distance * distance / 2;
      }
      if (reports) pass.on_gradient(parameter);
    };
    const bool all = reporting != Reporting::kNever && reporting != Reporting::kSome;
    if (index % 2 == 1) pull("usual", all);
    pull("common", reporting == Reporting::kTooEarly ||
                       (reporting == Reporting::kTooEarlyOnce && index == 11));
    if (index % 7 == 1) pull("rare", all);
    if (index % 2 == 0) pull("usual", all);
    pull("common", reporting != Reporting::kNever);
    return loss;
  }

  Reporting reporting;
  Parameters parameters;
  size_t calls = 0;
};

// Six steps of `batches` on each rank. Momentum and decay would move a parameter that was given a
// zero gradient in place of none.
inline std::vector<float> TrainUnevenly(Reporting reporting, size_t batches,
                                        Communicator* communicator) {
  Context ctx({.threads = 1});
  UnevenObjective objective(reporting);
  Trainer(ctx, objective.parameters, objective,
          {.steps = 6,
           .accumulate = batches,
           .learning_rate = {.peak = 0.3f},
           .optimizer = {.kind = OptimizerKind::kSgd},
           .communicator = communicator})
      .Run();
  return Weights(objective.parameters);
}

// A model that runs twice in each batch, and so reports each gradient too early, and a parameter in
// its list that it never reports.
inline std::vector<float> TrainOnPairs(size_t batches, Communicator* communicator) {
  Context ctx({.threads = 1});
  Model<> model(kSmallModel);
  Parameter& own = model.parameters().Add({.name = "own", .cols = 5});
  TokenBatches data(Cycle(59), 2, 7);
  NextTokenObjective text(model, data);
  const auto pair = [&](Context& context, uint64_t index, const PassOptions& pass) {
    Loss loss = text.LossAndGradient(context, 2 * index, pass);
    loss += text.LossAndGradient(context, 2 * index + 1, pass);
    detail::GiveZeroGradient(own);
    own.gradient()[index % 5] += 1;
    return loss;
  };
  Trainer(ctx, model.parameters(), pair,
          {.steps = 3,
           .accumulate = batches,
           .learning_rate = {.peak = 0.5f},
           .optimizer = {.kind = OptimizerKind::kSgd},
           .communicator = communicator})
      .Run();
  return Weights(model);
}

}  // namespace contraflow::train_test

#endif  // CONTRAFLOW_TESTS_TRAIN_OWN_OBJECTIVES_H_
