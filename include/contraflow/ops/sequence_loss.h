// The gradient of a loss that is any function of some sequences' cross-entropies under an output
// head, such as a preference loss on a pair. It works in chunks, as ops/head_loss.h does.
//
// A sequence's slope is known only after all of its chunks. A trained head must then compute the
// logits again. A frozen one need not: its gradients are small enough to wait for their slopes.

#ifndef CONTRAFLOW_OPS_SEQUENCE_LOSS_H_
#define CONTRAFLOW_OPS_SEQUENCE_LOSS_H_

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <span>

#include "contraflow/core/segments.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/token_losses.h"

namespace contraflow {
namespace detail {

inline constexpr const char* kSequenceLossVJP = "SequenceLossVJP";

struct SequenceTerms {
  SequenceTerms(const Temporaries& temporaries, std::span<const Segment> all,
                std::span<const Token> ids)
      : segments(all),
        targets(temporaries.TakeList(ids.size(), kIgnore)),
        losses(temporaries.TakeList(all.size(), Loss())),
        slopes(temporaries.TakeList(all.size(), 0.0f)) {
    for (const Segment& rows : segments)
      std::ranges::copy(ids.subspan(rows.begin, rows.length), targets.data() + rows.begin);
  }

  // With the padding before it, and for the last one also that after it.
  Segment Padded(size_t s) const {
    const size_t begin = s == 0 ? 0 : segments[s - 1].end();
    return {begin, (s + 1 == segments.size() ? targets.size() : segments[s].end()) - begin};
  }

  void AddUp(std::span<const float> of_rows) const {
    for (size_t s = 0; s < segments.size(); ++s) {
      for (size_t row = segments[s].begin; row < segments[s].end(); ++row) {
        if (targets[row] != kIgnore) losses[s] += {.sum = of_rows[row], .tokens = 1};
      }
    }
  }

  void FindSlopes(const auto& find_slopes) const {
    find_slopes(std::span<const Loss>(losses), slopes);
    // The slope of an empty sequence's mean is not a number.
    for (size_t s = 0; s < slopes.size(); ++s) {
      if (losses[s].tokens == 0) slopes[s] = 0;
    }
  }

  std::span<const Segment> segments;
  std::span<Token> targets;  // ignored in padding
  std::span<Loss> losses;
  std::span<float> slopes;
};

inline AnyGradient GradientRows(AnyGradient gradient, Segment rows) {
  if (gradient.wanted()) gradient.view = gradient.view.Rows(rows.begin, rows.length);
  return gradient;
}

// Whether the logits would not stay for the VJP, each sequence makes products of a good size, and
// a db for each takes less memory than a chunk.
inline bool ScalingPays(const OutputHead& head, AnyConstView x, size_t sequences) {
  const size_t chunk = HeadArgs{.w = head.w, .x = x}.chunk_rows();
  return x.rows() > chunk && x.rows() >= sequences * chunk / 4 &&
         sequences * head.adapter.rank() <= chunk;
}

// Takes each sequence's gradients at a slope of 1, and scales them afterwards.
void SequenceVJPByScaling(Runner auto& ctx, const OutputHead& head, AnyConstView x,
                          const SequenceTerms& all, const auto& find_slopes,
                          const HeadGradients& gradients, AnyGradient dx) {
  const Temporaries temporaries(ctx);
  const HeadArgs whole = EnterHead(ctx, temporaries, head, x, gradients, dx);
  const size_t count = all.segments.size(), vocabulary = head.w.rows();
  const auto unscaled = [&](const AnyGradient& like, size_t copies) -> AnyGradient {
    if (!like.wanted()) return kSkip;
    return Overwrite(temporaries.TakeF32(copies * like.view.rows(), like.view.cols()));
  };
  const AnyGradient unit_dx = unscaled(dx, 1), unit_db = unscaled(gradients.db, count);
  const auto part_of = [&](size_t s) {
    const Segment rows = all.Padded(s);
    HeadArgs part = whole;
    part.x = whole.x.Rows(rows.begin, rows.length);
    if (head.adapter.rank() != 0) part.u = whole.u.Rows(rows.begin, rows.length);
    part.dx = GradientRows(unit_dx, rows);
    part.du = GradientRows(whole.du, rows);
    part.db = GradientRows(unit_db, {s * vocabulary, vocabulary});
    return part;
  };

  for (size_t s = 0; s < count; ++s) {
    const Segment rows = all.Padded(s);
    const LossTargets targets = {all.targets.subspan(rows.begin, rows.length),
                                 {.softcap = head.softcap}};
    Launch(ctx, kSequenceLossVJP,
           HeadLossArgs{.head = part_of(s), .targets = targets, .loss = &all.losses[s]});
  }
  all.FindSlopes(find_slopes);
  AnyGradient db = gradients.db;
  for (size_t s = 0; s < count; ++s) {
    const HeadArgs part = part_of(s);
    if (dx.wanted()) ScaleVJP(ctx, all.slopes[s], part.dx.view, GradientRows(dx, all.Padded(s)));
    if (part.du.wanted()) Scale(ctx, all.slopes[s], part.du.view, part.du.view);
    if (!db.wanted()) continue;
    ScaleVJP(ctx, all.slopes[s], part.db.view, db);
    db.mode = GradientMode::kAccumulate;
  }
  LeaveHead(ctx, head.adapter, whole, {all.targets, {}}, gradients.da);
}

void SequenceVJPByTokens(Runner auto& ctx, const OutputHead& head, AnyConstView x,
                         const SequenceTerms& all, const auto& find_slopes,
                         const HeadGradients& gradients, AnyGradient dx) {
  const Temporaries temporaries(ctx);
  const std::span<float> of_rows = temporaries.TakeList(x.rows(), 0.0f);
  const SavedTokenLosses saved = TokenLosses(ctx, head, x, all.targets, of_rows);
  all.AddUp(of_rows);
  all.FindSlopes(find_slopes);
  for (size_t s = 0; s < all.segments.size(); ++s)
    std::ranges::fill(of_rows.subspan(all.segments[s].begin, all.segments[s].length),
                      all.slopes[s]);
  TokenLossesVJP(ctx, saved, of_rows, gradients, dx);
}

}  // namespace detail

// Calls `find_slopes(losses, slopes)` once. It gets a Loss for each segment, and writes the
// derivative of your loss by each one's sum. Without segments, all rows are one sequence.
void SequenceLossVJP(
    Runner auto&& ctx, const OutputHead& head, AnyConstView x, std::span<const Token> targets,
    std::span<const Segment> segments,
    const std::invocable<std::span<const Loss>, std::span<float>> auto& find_slopes,
    const HeadGradients& gradients, AnyGradient dx) {
  const Segment whole = {0, x.rows()};
  if (segments.empty()) segments = {&whole, 1};
  detail::CheckSegments(detail::kSequenceLossVJP, segments, x.rows());
  detail::CheckCount(detail::kSequenceLossVJP, "targets", targets.size(), {"x", x});
  const detail::Temporaries temporaries(ctx);
  const detail::SequenceTerms all(temporaries, segments, targets);
  detail::CheckedHeadTargets(ctx, detail::kSequenceLossVJP, head, x, {all.targets, {}}, gradients,
                             dx);
  if (!gradients.dw.wanted() && detail::ScalingPays(head, x, segments.size())) {
    detail::SequenceVJPByScaling(ctx, head, x, all, find_slopes, gradients, dx);
  } else {
    detail::SequenceVJPByTokens(ctx, head, x, all, find_slopes, gradients, dx);
  }
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_SEQUENCE_LOSS_H_
