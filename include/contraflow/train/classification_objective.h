// Sorts whole sequences into classes, by a linear head on the hidden state of each one's last
// token, or in an encoder of its first, after the pooler if there is one. The last token's target
// is the number of the class. The loss is the cross-entropy.

#ifndef CONTRAFLOW_TRAIN_CLASSIFICATION_OBJECTIVE_H_
#define CONTRAFLOW_TRAIN_CLASSIFICATION_OBJECTIVE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "contraflow/core/tensor.h"
#include "contraflow/ops/cross_entropy.h"
#include "contraflow/ops/embedding.h"
#include "contraflow/ops/matmul.h"
#include "contraflow/ops/softmax.h"
#include "contraflow/train/hidden_state_objective.h"
#include "contraflow/train/text_embeddings.h"

namespace contraflow {
namespace detail {

// The logits of each sequence, and the way back from them.
class ClassLogits {
 public:
  // The bias of "NAME.weight" is "NAME.bias", in a model with a pooler.
  static Parameter* BiasOf(AnyModel& model, const Parameter& head) {
    if (!model.config().pooler) return nullptr;
    return model.parameters().Find(head.name().substr(0, head.name().rfind('.')) + ".bias");
  }

  ClassLogits(const Pass& pass, const Temporaries& temporaries, AnyModel& model,
              const Parameter& head, const Parameter* bias, const Batch& batch, AnyConstView hidden)
      : pooler_(TransformerOf(model).pooler()),
        rows_(PooledSegments(
            temporaries, batch,
            model.config().bidirectional ? TextPooling::kFirst : TextPooling::kLast)),
        features_(temporaries.TakeF32(rows_.size(), hidden.cols())),
        logits_(temporaries.TakeF32(rows_.size(), head.rows())) {
    if (!rows_.empty()) SegmentMean(pass.ctx, rows_, hidden, features_);
    if (pooler_) {
      projected_ = temporaries.TakeF32(rows_.size(), hidden.cols());
      saved_ = pooler_->Apply(pass, features_, projected_);
      features_ = temporaries.TakeF32(rows_.size(), hidden.cols());
      Tanh(pass.ctx, projected_, features_);
      mask_ = DropoutSite("pooled", model.config().pooler_dropout).mask(pass.dropout);
      if (mask_.rate != 0) Dropout(pass.ctx, mask_, features_, features_);
    }
    Projections(pass.ctx, features_, {{.w = head.weights(), .bias = ValueOf(bias), .y = logits_}});
  }

  AnyView logits() const { return logits_; }

  // Once the logits have been replaced by their gradient.
  void Backward(const Pass& pass, const Temporaries& temporaries, Parameter& head, Parameter* bias,
                AnyGradient d_hidden) const {
    const AnyView d = temporaries.TakeF32(features_.rows(), features_.cols());
    ProjectionsVJP(pass.ctx, features_,
                   {{.w = head.weights(),
                     .dy = logits_,
                     .dw = head.NextGradient(),
                     .dbias = GradientOf(pass, bias)}},
                   Overwrite(d));
    if (pooler_) {
      if (mask_.rate != 0) DropoutVJP(pass.ctx, mask_, d, Overwrite(d));
      TanhVJP(pass.ctx, projected_, d, Overwrite(projected_));
      pooler_->ApplyVJP(pass, saved_, projected_, Overwrite(d));
    }
    SegmentMeanVJP(pass.ctx, rows_, d, d_hidden);
  }

 private:
  const std::optional<Linear>& pooler_;
  std::span<const Segment> rows_;
  AnyView features_, logits_, projected_;
  Linear::Saved saved_;
  DropoutMask mask_;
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
  const AnyConstView hidden = TransformerOf(model).Infer(ctx, batch);
  Matrix<float> probabilities(batch.segments().size(), head.rows());
  Workspace workspace;
  const detail::ClassLogits all({ctx, workspace}, temporaries, model, head,
                                detail::ClassLogits::BiasOf(model, head), batch, hidden);
  Softmax(ctx, all.logits(), probabilities);
  return probabilities;
}

class ClassificationObjective final : public detail::HiddenStateObjective {
 public:
  // `head` is [classes, hidden], and one of the model's parameters. After a pooler, the head
  // NAME.weight also takes the parameter NAME.bias, if there is one. All must outlive the
  // objective.
  ClassificationObjective(AnyModel& model, Parameter& head, BatchSource& data)
      : HiddenStateObjective(model, data),
        head_(head),
        bias_(detail::ClassLogits::BiasOf(model, head)),
        counts_(kCounts * head.rows()) {}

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

  Loss LossOf(Context& ctx, const Batch& batch, AnyConstView hidden, const PassOptions& options,
              AnyGradient d_hidden) override {
    const detail::Temporaries temporaries(ctx);
    workspace_.Clear();
    const Pass pass = {.ctx = ctx, .workspace = workspace_, .dropout = options.dropout};
    const detail::ClassLogits head(pass, temporaries, model(), head_, bias_, batch, hidden);
    const AnyView logits = head.logits();
    const std::span<const Segment> rows = batch.segments();
    const std::span<Token> classes = temporaries.TakeList(rows.size(), kIgnore);
    for (size_t s = 0; s < rows.size(); ++s) classes[s] = batch.targets()[rows[s].end() - 1];
    detail::CheckIndices("ClassificationObjective", "class", classes, head_.rows());
    for (size_t s = 0; s < rows.size(); ++s) {
      const size_t predicted = detail::LargestInRow(logits, s);
      const auto actual = static_cast<size_t>(classes[s]);
      counts_[kCounts * actual + kRight] += predicted == actual ? 1 : 0;
      counts_[kCounts * actual + kActual] += 1;
      counts_[kCounts * predicted + kPredicted] += 1;
    }
    if (!d_hidden.wanted()) return CrossEntropy(ctx, logits, classes);

    const Loss loss = CrossEntropyVJP(ctx, logits, classes, Overwrite(logits));
    head.Backward(pass, temporaries, head_, bias_, d_hidden);
    return loss;
  }

  Parameter& head_;
  Parameter* bias_;
  Workspace workspace_;         // of the pooler
  std::vector<double> counts_;  // for each class
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_CLASSIFICATION_OBJECTIVE_H_
