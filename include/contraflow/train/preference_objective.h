// Direct preference optimisation (Rafailov et al., 2023). In each batch, sequences 2k and 2k + 1
// are the chosen and the rejected answer of a pair. An answer's reward is beta times the amount by
// which its log-probability exceeds that under a reference model, and the loss of a pair is
// -log sigmoid(the chosen one's reward - the other's).

#ifndef CONTRAFLOW_TRAIN_PREFERENCE_OBJECTIVE_H_
#define CONTRAFLOW_TRAIN_PREFERENCE_OBJECTIVE_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "contraflow/core/random.h"
#include "contraflow/ops/sequence_loss.h"
#include "contraflow/train/evaluate.h"
#include "contraflow/train/hidden_state_objective.h"

namespace contraflow {

class PreferenceObjective final : public detail::HiddenStateObjective {
 public:
  // Both must outlive the objective. Call ScoreReference before any batch.
  PreferenceObjective(AnyModel& model, BatchSource& pairs, float beta = 0.1f)
      : HiddenStateObjective(model, pairs), beta_(beta) {
    detail::Require(IsFinite(beta) && beta > 0, "PreferenceObjective: beta must be positive");
  }

  // Notes what `reference` makes of the first `most_batches`, or with 0 of a whole epoch. It is not
  // needed again, and may be the model itself before training. Ranks share the work. If `go_on`
  // returns false on any of them, so does this, and nothing is noted.
  bool ScoreReference(Context& ctx, AnyModel& reference, uint64_t most_batches = 0,
                      Communicator* communicator = nullptr,
                      const std::function<bool(uint64_t done, uint64_t batches)>& go_on = {}) {
    if (communicator != nullptr) detail::RequireSameData(*this, *communicator);
    const uint64_t batches =
        std::min(batches_per_epoch(), most_batches != 0 ? most_batches : UINT64_MAX);
    const size_t ranks = detail::RanksOf(communicator);
    detail::Require(detail::SumOverRanks(communicator, static_cast<double>(batches)) ==
                        static_cast<double>(batches * ranks),
                    "ranks must agree, but they would score different numbers of pairs");
    std::vector<uint64_t> keys;
    std::vector<double> scores;
    for (uint64_t index = 0; index < batches; ++index) {
      const bool stops = index % ranks == 0 && go_on && !go_on(index, batches);
      if (index % ranks == 0 && detail::SumOverRanks(communicator, stops ? 1 : 0) != 0)
        return false;
      const Batch& batch = Filled(index);
      for (const Segment& rows : batch.segments()) keys.push_back(KeyOf(batch, rows));
      scores.resize(keys.size());
      if (index % ranks != detail::RankOf(communicator)) continue;
      double* score = scores.data() + (keys.size() - batch.segments().size());
      WithSequenceLosses(ctx, reference.head(), batch, HiddenStates(ctx, reference, batch),
                         [&](std::span<const Loss> losses) {
                           for (const Loss& loss : losses) *score++ = loss.sum;
                         });
    }
    if (communicator != nullptr) communicator->Sum(scores);
    for (size_t i = 0; i < keys.size(); ++i) reference_losses_.emplace(keys[i], scores[i]);
    return true;
  }

  // In the latest step or evaluation, the share of pairs whose chosen answer had the higher reward.
  double accuracy() const { return counts_[kPairs] == 0 ? 0 : counts_[kRight] / counts_[kPairs]; }

  std::span<double> figures() override { return counts_; }

  std::map<std::string, std::string> settings() const override {
    std::map<std::string, std::string> all = HiddenStateObjective::settings();
    all["beta"] = detail::ExactText(beta_);
    return all;
  }

 private:
  enum Count : uint8_t { kRight, kPairs };

  // A sequence is known by its contents, since it lies in another batch in each epoch.
  static uint64_t KeyOf(const Batch& batch, Segment rows) {
    uint64_t key = 0;
    for (size_t row = rows.begin; row < rows.end(); ++row) {
      for (const Token id : {batch.tokens()[row], batch.targets()[row]})
        key = detail::Mix64(key + detail::kGoldenStep + static_cast<uint32_t>(id));
    }
    return key;
  }

  template <class Use>
  static void WithSequenceLosses(Context& ctx, const OutputHead& head, const Batch& batch,
                                 AnyConstView hidden, const Use& use) {
    const detail::Temporaries temporaries(ctx);
    const detail::SequenceTerms terms(temporaries, batch.segments(), batch.targets());
    const std::span<float> of_rows = temporaries.TakeList(batch.size(), 0.0f);
    TokenLosses(ctx, head, hidden, batch.targets(), of_rows);
    terms.AddUp(of_rows);
    use(terms.losses);
  }

  double LogRatio(const Batch& batch, std::span<const Loss> losses, size_t sequence) const {
    const auto found = reference_losses_.find(KeyOf(batch, batch.segments()[sequence]));
    detail::Require(found != reference_losses_.end(),
                    "PreferenceObjective: ScoreReference has not covered this pair");
    return found->second - losses[sequence].sum;
  }

  // `slopes` may be empty.
  Loss LossOfPairs(const Batch& batch, std::span<const Loss> losses, std::span<float> slopes) {
    detail::Require(losses.size() % 2 == 0, "PreferenceObjective: a batch must hold whole pairs");
    Loss loss;
    for (size_t s = 0; s < losses.size(); s += 2) {
      const double margin = beta_ * (LogRatio(batch, losses, s) - LogRatio(batch, losses, s + 1));
      loss += {std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin))), 1};
      counts_[kRight] += margin > 0 ? 1 : 0;
      counts_[kPairs] += 1;
      if (slopes.empty()) continue;
      slopes[s] = static_cast<float>(beta_ / (1 + std::exp(margin)));
      slopes[s + 1] = -slopes[s];
    }
    return loss;
  }

  Loss LossOf(Context& ctx, const Batch& batch, AnyConstView hidden, const PassOptions& pass,
              AnyGradient d_hidden) override {
    Loss loss;
    const auto judge = [&](std::span<const Loss> losses, std::span<float> slopes = {}) {
      loss = LossOfPairs(batch, losses, slopes);
    };
    const OutputHead head = model().head(pass.dropout);
    if (d_hidden.wanted()) {
      SequenceLossVJP(ctx, head, hidden, batch.targets(), batch.segments(), judge,
                      model().NextHeadGradients(), d_hidden);
    } else {
      WithSequenceLosses(ctx, head, batch, hidden, judge);
    }
    return loss;
  }

  float beta_;
  std::unordered_map<uint64_t, double> reference_losses_;
  std::array<double, 2> counts_ = {};
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_PREFERENCE_OBJECTIVE_H_
