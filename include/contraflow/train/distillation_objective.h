// A student learns a teacher's distribution over each counted next token. The loss is the
// Kullback-Leibler divergence of the student's from the teacher's. Only some rows of their logits
// exist at a time.

#ifndef CONTRAFLOW_TRAIN_DISTILLATION_OBJECTIVE_H_
#define CONTRAFLOW_TRAIN_DISTILLATION_OBJECTIVE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/embedding.h"
#include "contraflow/ops/head_logits.h"
#include "contraflow/ops/pair_losses.h"
#include "contraflow/train/hidden_state_objective.h"

namespace contraflow {

class DistillationObjective final : public detail::HiddenStateObjective {
 public:
  // All must outlive the objective. Freeze the teacher, or its passes keep their activations. Both
  // models' logits are divided by `temperature`; the loss is not multiplied by its square.
  DistillationObjective(AnyModel& student, AnyModel& teacher, BatchSource& data,
                        float temperature = 1)
      : HiddenStateObjective(student, data), teacher_(teacher), temperature_(temperature) {
    detail::Require(&student != &teacher, "the teacher must be another model than the student");
    detail::Require(teacher.config().vocabulary == vocabulary(), "the teacher has a vocabulary of ",
                    teacher.config().vocabulary, ", and the student of ", vocabulary(),
                    "; they must be the same");
    detail::Require(IsFinite(temperature) && temperature > 0, "the temperature must be positive");
    detail::CheckedLimits(teacher, data.limits());
  }

  // The teacher's own memory is not part of it.
  size_t ExtraBytes() const override {
    const size_t tokens = data().limits().tokens;
    return 2 * HiddenStateObjective::ExtraBytes() +
           3 * std::min(tokens, ChunkRows()) * vocabulary() * sizeof(float);
  }

  std::map<std::string, std::string> settings() const override {
    std::map<std::string, std::string> all = HiddenStateObjective::settings();
    all["temperature"] = detail::ExactText(temperature_);
    return all;
  }

 private:
  size_t vocabulary() const { return model().config().vocabulary; }

  // Enough that a product does not merely wait for the head's weights.
  size_t ChunkRows() const {
    constexpr size_t kLogitsInChunk = size_t{1} << 24;
    return std::clamp<size_t>(kLogitsInChunk / vocabulary(), 1, 128);
  }

  Loss LossOf(Context& ctx, const Batch& batch, AnyConstView hidden, const PassOptions& pass,
              AnyGradient d_hidden) override {
    const AnyConstView taught = HiddenStates(ctx, teacher_, batch);
    const detail::Temporaries temporaries(ctx);
    std::span<int32_t> rows = temporaries.TakeList(batch.size(), int32_t{0});
    size_t counted = 0;
    for (size_t row = 0; row < batch.size(); ++row) {
      if (batch.targets()[row] != kIgnore) rows[counted++] = static_cast<int32_t>(row);
    }
    const AnyView d_counted = temporaries.TakeF32(counted, hidden.cols());
    Loss loss;
    for (size_t first = 0; first < counted; first += ChunkRows()) {
      const size_t count = std::min(ChunkRows(), counted - first);
      const OutputHead head =
          model().head(pass.dropout ? std::optional(pass.dropout->Fork(first)) : std::nullopt);
      loss += LossOfChunk(ctx, head, rows.subspan(first, count), hidden, taught,
                          d_hidden.wanted() ? Overwrite(d_counted.Rows(first, count)) : kSkip);
    }
    GatherRowsVJP(ctx, rows.first(counted), d_counted, d_hidden);
    return loss;
  }

  Loss LossOfChunk(Context& ctx, const OutputHead& head, std::span<const int32_t> rows,
                   AnyConstView hidden, AnyConstView taught, AnyGradient dx) {
    const detail::Temporaries temporaries(ctx);
    const auto take = [&](size_t cols) { return temporaries.TakeF32(rows.size(), cols); };
    const AnyView x = take(hidden.cols()), teacher_x = take(taught.cols());
    const AnyView logits = take(vocabulary()), cooled = take(vocabulary());
    const AnyView targets = take(vocabulary());
    GatherRows(ctx, rows, hidden, x);
    GatherRows(ctx, rows, taught, teacher_x);
    HeadLogits(ctx, head, x, logits);
    HeadLogits(ctx, teacher_.head(), teacher_x, targets);
    Scale(ctx, 1 / temperature_, logits, cooled);
    Scale(ctx, 1 / temperature_, targets, targets);
    if (!dx.wanted()) return KLDivergence(ctx, cooled, targets);

    const Loss loss = KLDivergenceVJP(ctx, cooled, targets, Overwrite(cooled), kSkip);
    ScaleVJP(ctx, 1 / temperature_, cooled, Overwrite(cooled));
    HeadLogitsVJP(ctx, head, x, logits, cooled, model().NextHeadGradients(), dx);
    return loss;
  }

  AnyModel& teacher_;
  float temperature_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_DISTILLATION_OBJECTIVE_H_
