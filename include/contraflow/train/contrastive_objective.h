// Trains text embeddings on pairs that belong together. A batch holds each anchor and then its
// positive. The loss is the cross-entropy with which an anchor picks its own positive among all
// those of the batch, by their scaled cosines.

#ifndef CONTRAFLOW_TRAIN_CONTRASTIVE_OBJECTIVE_H_
#define CONTRAFLOW_TRAIN_CONTRASTIVE_OBJECTIVE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <span>
#include <string>

#include "contraflow/ops/cross_entropy.h"
#include "contraflow/ops/matmul.h"
#include "contraflow/train/classification_objective.h"
#include "contraflow/train/hidden_state_objective.h"
#include "contraflow/train/text_embeddings.h"

namespace contraflow {

class ContrastiveObjective final : public detail::HiddenStateObjective {
 public:
  // Both must outlive the objective.
  ContrastiveObjective(AnyModel& model, BatchSource& pairs,
                       TextPooling pooling = TextPooling::kMean, float scale = 20)
      : HiddenStateObjective(model, pairs), pooling_(pooling), scale_(scale) {
    detail::Require(IsFinite(scale) && scale > 0,
                    "ContrastiveObjective: the scale must be positive");
  }

  // The share of the anchors that picked their own, in the latest step or evaluation.
  double accuracy() const { return counts_[kAll] == 0 ? 0 : counts_[kRight] / counts_[kAll]; }

  std::span<double> figures() override { return counts_; }

  std::map<std::string, std::string> settings() const override {
    std::map<std::string, std::string> all = HiddenStateObjective::settings();
    all["scale"] = detail::ExactText(scale_);
    all["pooling"] = detail::ExactText(static_cast<size_t>(pooling_));
    return all;
  }

 private:
  enum Count : uint8_t { kRight, kAll, kCounts };

  static AnyView EverySecondRow(AnyView all, size_t first) {
    return {all.address(first), all.type(), all.rows() / 2, all.cols(), 2 * all.stride()};
  }

  Loss LossOf(Context& ctx, const Batch& batch, AnyConstView hidden, const PassOptions& /*pass*/,
              AnyGradient d_hidden) override {
    const size_t texts = batch.segments().size(), pairs = texts / 2;
    detail::Require(texts != 0 && texts % 2 == 0,
                    "ContrastiveObjective: a batch needs pairs of sequences, but has ", texts);
    const detail::Temporaries temporaries(ctx);
    const std::span<const Segment> rows = detail::PooledSegments(temporaries, batch, pooling_);
    const AnyView pooled = temporaries.TakeF32(texts, hidden.cols()),
                  units = temporaries.TakeF32(texts, hidden.cols());
    const AnyView anchors = EverySecondRow(units, 0), positives = EverySecondRow(units, 1);
    const AnyView scores = temporaries.TakeF32(pairs, pairs);
    const std::span<Token> own = temporaries.TakeList(pairs, Token{0});
    std::iota(own.begin(), own.end(), 0);
    SegmentMean(ctx, rows, hidden, pooled);
    L2Normalize(ctx, pooled, units);
    MatMul(ctx, positives, anchors, scores);
    Scale(ctx, scale_, scores, scores);
    for (size_t i = 0; i < pairs; ++i)
      counts_[kRight] += detail::LargestInRow(scores, i) == i ? 1 : 0;
    counts_[kAll] += static_cast<double>(pairs);
    if (!d_hidden.wanted()) return CrossEntropy(ctx, scores, own);

    const AnyView d = temporaries.TakeF32(texts, hidden.cols());
    const Loss loss = CrossEntropyVJP(ctx, scores, own, Overwrite(scores));
    ScaleVJP(ctx, scale_, scores, Overwrite(scores));
    MatMulVJP(ctx, positives, anchors, scores, Overwrite(EverySecondRow(d, 1)),
              Overwrite(EverySecondRow(d, 0)));
    L2NormalizeVJP(ctx, pooled, d, Overwrite(d));
    SegmentMeanVJP(ctx, rows, d, d_hidden);
    return loss;
  }

  TextPooling pooling_;
  float scale_;
  double counts_[kCounts] = {};
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_CONTRASTIVE_OBJECTIVE_H_
