// Sorts whole sequences into classes, by a linear head on the hidden state of each one's last
// token. That token's target is the number of the class. The loss is the cross-entropy.

#ifndef CONTRAFLOW_TRAIN_CLASSIFICATION_OBJECTIVE_H_
#define CONTRAFLOW_TRAIN_CLASSIFICATION_OBJECTIVE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "contraflow/core/tensor.h"
#include "contraflow/ops/cross_entropy.h"
#include "contraflow/ops/embedding.h"
#include "contraflow/ops/matmul.h"
#include "contraflow/ops/softmax.h"
#include "contraflow/train/hidden_state_objective.h"

namespace contraflow {
namespace detail {

// The last row of each sequence, and its logits.
struct PooledRows {
  PooledRows(Context& ctx, const Temporaries& temporaries, const Parameter& head,
             const Batch& batch, AnyConstView hidden)
      : rows(temporaries.TakeList(batch.segments().size(), int32_t{0})),
        pooled(temporaries.TakeF32(rows.size(), hidden.cols())),
        logits(temporaries.TakeF32(rows.size(), head.rows())) {
    for (size_t s = 0; s < rows.size(); ++s)
      rows[s] = static_cast<int32_t>(batch.segments()[s].end() - 1);
    GatherRows(ctx, rows, hidden, pooled);
    MatMul(ctx, head.weights(), pooled, logits);
  }

  std::span<int32_t> rows;
  AnyView pooled, logits;
};

inline size_t LargestInRow(AnyConstView values, size_t row) {
  size_t best = 0;
  for (size_t col = 1; col < values.cols(); ++col) {
    if (values.Get(row, col) > values.Get(row, best)) best = col;
  }
  return best;
}

}  // namespace detail

// [sequences, classes], for `head` [classes, hidden].
inline Matrix<float> ClassProbabilities(Context& ctx, AnyModel& model, const Parameter& head,
                                        const Batch& batch) {
  const detail::Temporaries temporaries(ctx);
  const AnyConstView hidden = TransformerOf(model).Forward(ctx, batch, nullptr, {});
  Matrix<float> probabilities(batch.segments().size(), head.rows());
  Softmax(ctx, detail::PooledRows(ctx, temporaries, head, batch, hidden).logits, probabilities);
  return probabilities;
}

class ClassificationObjective final : public detail::HiddenStateObjective {
 public:
  // `head` is [classes, hidden], and one of the model's parameters. All must outlive the objective.
  ClassificationObjective(AnyModel& model, Parameter& head, BatchSource& data)
      : HiddenStateObjective(model, data), head_(head), counts_(kCounts * head.rows()) {}

  // Both are of the latest step or evaluation.
  double accuracy() const {
    double right = 0, all = 0;
    for (size_t c = 0; c < head_.rows(); ++c) {
      right += counts_[kCounts * c + kRight];
      all += counts_[kCounts * c + kActual];
    }
    return all == 0 ? 0 : right / all;
  }

  // The mean F1 of the classes that occur or are predicted, as in scikit-learn.
  double macro_f1() const {
    double sum = 0, classes = 0;
    for (size_t c = 0; c < head_.rows(); ++c) {
      const double* of_class = &counts_[kCounts * c];
      if (of_class[kActual] + of_class[kPredicted] == 0) continue;
      sum += 2 * of_class[kRight] / (of_class[kActual] + of_class[kPredicted]);
      classes += 1;
    }
    return classes == 0 ? 0 : sum / classes;
  }

  std::span<double> figures() override { return counts_; }

 private:
  enum Count : uint8_t { kRight, kActual, kPredicted, kCounts };

  Loss LossOf(Context& ctx, const Batch& batch, AnyConstView hidden, const PassOptions& /*pass*/,
              AnyGradient d_hidden) override {
    const detail::Temporaries temporaries(ctx);
    const auto [rows, pooled, logits] = detail::PooledRows(ctx, temporaries, head_, batch, hidden);
    const std::span<Token> classes = temporaries.TakeList(rows.size(), kIgnore);
    for (size_t s = 0; s < rows.size(); ++s)
      classes[s] = batch.targets()[static_cast<size_t>(rows[s])];
    detail::CheckIndices("ClassificationObjective", "class", classes, head_.rows());
    for (size_t s = 0; s < rows.size(); ++s) {
      const size_t predicted = detail::LargestInRow(logits, s);
      const auto actual = static_cast<size_t>(classes[s]);
      counts_[kCounts * actual + kRight] += predicted == actual ? 1 : 0;
      counts_[kCounts * actual + kActual] += 1;
      counts_[kCounts * predicted + kPredicted] += 1;
    }
    if (!d_hidden.wanted()) return CrossEntropy(ctx, logits, classes);

    const AnyView d_pooled = temporaries.TakeF32(pooled.rows(), pooled.cols());
    const Loss loss = CrossEntropyVJP(ctx, logits, classes, Overwrite(logits));
    MatMulVJP(ctx, head_.weights(), pooled, logits, head_.NextGradient(), Overwrite(d_pooled));
    GatherRowsVJP(ctx, rows, d_pooled, d_hidden);
    return loss;
  }

  Parameter& head_;
  std::vector<double> counts_;  // for each class
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_CLASSIFICATION_OBJECTIVE_H_
