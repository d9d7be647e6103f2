// A model on a tape: its hidden states, and the ops on its head. The model must outlive the step.

#ifndef CONTRAFLOW_MODEL_ON_TAPE_H_
#define CONTRAFLOW_MODEL_ON_TAPE_H_

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "contraflow/autodiff/losses.h"
#include "contraflow/autodiff/record.h"
#include "contraflow/model/model.h"

namespace contraflow {

namespace detail {

// Even a frozen one is not const, because a pass uses its memory.
template <class M>
concept IsModel = std::is_base_of_v<AnyModel, M> && !std::is_const_v<M>;

// An AnyModel has no static extents.
template <class M>
using StaticModel = std::conditional_t<std::is_same_v<M, AnyModel>, Model<>, M>;

struct ModelAccess {
  static void Apply(AnyModel& model, Tape& tape, const Batch& batch, const AnyConstView* embeddings,
                    SavedModel& saved) {
    saved.layers.inputs.resize(model.config().layers);
    saved.layers.blocks.resize(model.config().layers);
    model.impl().Apply("HiddenStates", tape.ctx(), StateOf(tape).workspace, batch, embeddings,
                       tape.NextDropout(), saved);
  }
};

// Returns whether it has a trained parameter.
inline bool WatchModel(Tape& tape, const AnyModel& model) {
  bool trained = false;
  for (const Parameter& parameter : model.parameters())
    trained |= StateOf(tape).recording.Watch(parameter);
  return trained;
}

template <class M, class X>
constexpr void CheckHiddenWidth() {
  static_assert(MayEqual(X::kCols, StaticModel<M>::kHidden),
                "wrong shape: a model takes rows of config.hidden columns");
}

}  // namespace detail

// [tokens, hidden], after the final norm. The model keeps its own precision.
template <detail::IsModel M, size_t kHidden = detail::StaticModel<M>::kHidden>
Value<kDynamic, kHidden> HiddenStates(Tape& tape, M& model, const Batch& batch) {
  auto& saved = StateOf(tape).recording.NextLasting<AnyModel::Saved>();
  return detail::RecordOn<kDynamic, kHidden>(
      tape, {batch.size(), model.config().hidden, detail::WatchModel(tape, model)},
      [&](Context& ctx, AnyView y) {
        detail::ModelAccess::Apply(model, tape, batch, nullptr, saved);
        Copy(ctx, saved.hidden(), y);
      },
      [&tape, &model, &saved](Context& ctx, AnyConstView, AnyConstView dy) {
        model.ApplyVJP(ctx, StateOf(tape).workspace, saved, dy);
      },
      std::index_sequence<>());
}

// The same from `embeddings`, which replace the scaled lookup.
template <detail::IsModel M, size_t kRows, size_t kCols,
          size_t kHidden = detail::Known(detail::StaticModel<M>::kHidden, kCols)>
Value<kRows, kHidden> HiddenStates(M& model, const Batch& batch,
                                   const Value<kRows, kCols>& embeddings) {
  detail::CheckHiddenWidth<M, Value<kRows, kCols>>();
  Tape& tape = embeddings.tape();
  auto& saved = StateOf(tape).recording.NextLasting<AnyModel::Saved>();
  return Record<kRows, kHidden>(
      {batch.size(), model.config().hidden, detail::WatchModel(tape, model)},
      [&](Context& ctx, AnyConstView x, AnyView y) {
        detail::ModelAccess::Apply(model, tape, batch, &x, saved);
        Copy(ctx, saved.hidden(), y);
      },
      [&tape, &model, &saved](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy,
                              AnyGradient dx) {
        model.ApplyVJP(ctx, StateOf(tape).workspace, saved, dy, dx);
      },
      embeddings);
}

// These three go through the model's head, with its adapter and its softcap.

template <detail::IsModel M, size_t kRows, size_t kCols,
          size_t kVocabulary = detail::StaticModel<M>::kVocabulary>
Value<kRows, kVocabulary> HeadLogits(M& model, const Value<kRows, kCols>& hidden) {
  detail::CheckHiddenWidth<M, Value<kRows, kCols>>();
  const OutputHead head = model.head(hidden.tape().NextDropout());
  return Record<kRows, kVocabulary>(
      {hidden.rows(), model.config().vocabulary, detail::WatchModel(hidden.tape(), model)},
      [&](Context& ctx, AnyConstView x, AnyView logits) { HeadLogits(ctx, head, x, logits); },
      [&model, head](Context& ctx, AnyConstView x, AnyConstView logits, AnyConstView dlogits,
                     AnyGradient dx) {
        HeadLogitsVJP(ctx, head, x, logits, dlogits, model.NextHeadGradients(), dx);
      },
      hidden);
}

template <detail::IsModel M, size_t kRows, size_t kCols>
Value<kRows, 1> TokenLosses(M& model, const Value<kRows, kCols>& hidden,
                            std::span<const Token> targets) {
  detail::CheckHiddenWidth<M, Value<kRows, kCols>>();
  Tape& tape = hidden.tape();
  targets = tape.KeepList(targets);
  return Record<kRows, 1>(
      {hidden.rows(), 1, detail::WatchModel(tape, model)},
      [&](Context& ctx, AnyConstView x, AnyView y) {
        return TokenLosses(ctx, model.head(tape.NextDropout()), x, targets, detail::Elements(y));
      },
      [&model](Context& ctx, const SavedTokenLosses& saved, AnyConstView, AnyConstView,
               AnyConstView dy, AnyGradient dx) {
        TokenLossesVJP(ctx, saved, detail::Elements(dy), model.NextHeadGradients(), dx);
      },
      hidden);
}

template <detail::IsModel M, size_t kRows, size_t kCols>
TapeLoss HeadLoss(M& model, const Value<kRows, kCols>& hidden, std::span<const Token> targets,
                  std::span<const float> weights = {}) {
  return detail::SumOfTokenLosses(TokenLosses(model, hidden, targets), targets, weights);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_ON_TAPE_H_
