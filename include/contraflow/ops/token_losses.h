// Each row's cross-entropy under an output head, for a loss that is not their plain sum. It works
// in chunks, as ops/head_loss.h does. An ignored row's loss is zero.
//
// The first chunk's logits stay in the context's scratch. If they are still there when the VJP
// comes, it does not compute them again. Its result has the same bits either way.

#ifndef CONTRAFLOW_OPS_TOKEN_LOSSES_H_
#define CONTRAFLOW_OPS_TOKEN_LOSSES_H_

#include <algorithm>
#include <span>

#include "contraflow/ops/head_loss.h"

namespace contraflow {
namespace detail {

struct TokenLossesCall {
  OutputHead head;
  AnyConstView x;
  std::span<const Token> targets;
  Epoch::Mark first_logits;
};

}  // namespace detail

// It borrows the head's weights, x and the targets, which must stay as they are until the VJP.
using SavedTokenLosses = detail::TokenLossesCall;

SavedTokenLosses TokenLosses(Runner auto&& ctx, const OutputHead& head, AnyConstView x,
                             std::span<const Token> targets, std::span<float> losses) {
  constexpr const char* kOp = "TokenLosses";
  Context& context = ctx;
  const detail::LossTargets checked =
      detail::CheckedHeadTargets(ctx, kOp, head, x, {targets, {}}, {}, kSkip);
  detail::CheckCount(kOp, "losses", losses.size(), {"x", x});
  detail::CheckAliasing(ctx, kOp, {{"losses", detail::AsRow(losses)}},
                        {{"w", head.w}, {"a", head.adapter.a}, {"b", head.adapter.b}, {"x", x}});
  std::ranges::fill(losses, 0.0f);
  const detail::Temporaries temporaries(ctx);
  Loss sum;
  Launch(ctx, kOp,
         detail::HeadLossArgs{.head = detail::EnterHead(ctx, temporaries, head, x, {}, kSkip),
                              .targets = checked,
                              .loss = &sum,
                              .row_losses = losses});
  return {head, x, targets, StateOf(context).shared_contents.Now()};
}

// `dlosses` has an element for each row. Those of ignored rows are not read.
void TokenLossesVJP(Runner auto&& ctx, const SavedTokenLosses& saved,
                    std::span<const float> dlosses, const HeadGradients& gradients,
                    AnyGradient dx) {
  constexpr const char* kOp = "TokenLossesVJP";
  Context& context = ctx;
  detail::CheckCount(kOp, "dlosses", dlosses.size(), {"x", saved.x});
  const detail::LossTargets targets = detail::CheckedHeadTargets(
      ctx, kOp, saved.head, saved.x, {saved.targets, {.weights = dlosses}}, gradients, dx);
  const detail::Temporaries temporaries(ctx);
  const detail::HeadArgs args =
      detail::EnterHead(ctx, temporaries, saved.head, saved.x, gradients, dx);
  const bool untouched = StateOf(context).shared_contents.IsAt(saved.first_logits);
  Loss sum;
  Launch(ctx, kOp,
         detail::HeadLossArgs{
             .head = args, .targets = targets, .loss = &sum, .first_logits_are_there = untouched});
  detail::LeaveHead(ctx, saved.head.adapter, args, targets, gradients.da);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_TOKEN_LOSSES_H_
