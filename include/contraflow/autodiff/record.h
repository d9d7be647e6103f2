// How an op joins a tape: its forward pass runs now, and its VJP is kept for Backward. Our ops and
// users' own take this one way.
//
// Our ops check static extents once, and their lambdas then take plain views. The op under them
// would otherwise report the same mistake again.

#ifndef CONTRAFLOW_AUTODIFF_RECORD_H_
#define CONTRAFLOW_AUTODIFF_RECORD_H_

#include <array>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "contraflow/autodiff/tape.h"
#include "contraflow/layers/unwritten.h"

namespace contraflow {

namespace detail {

template <class T>
concept IsValue = std::is_base_of_v<Value<T::kRows, T::kCols>, T>;

// A view that keeps the static extents of its value, so that ops can take their small kernels.
template <size_t kStaticRows, size_t kStaticCols>
struct StaticView : AnyConstView {
  static constexpr size_t kRows = kStaticRows;
  static constexpr size_t kCols = kStaticCols;
};

}  // namespace detail

// What the ops on a tape take. Of an op's operands, at least one must be a Value.
template <class T>
concept Taped = detail::IsValue<T> || std::is_same_v<T, StaticParameter<T::kRows, T::kCols>>;

struct ResultSpec {
  size_t rows = 0;
  size_t cols = 0;
  bool trains = false;  // whether the VJP also writes gradients of parameters that are no operands
};

namespace detail {

template <Taped First, Taped... Rest>
Tape& TapeOf(const First& first, const Rest&... rest) {
  static_assert(
      (IsValue<First> || ... || IsValue<Rest>),
      "an op on a tape needs a Value among its operands; make one with tape.Use(parameter)");
  if constexpr (IsValue<First>) {
    return first.tape();
  } else if constexpr ((IsValue<Rest> || ...)) {
    return TapeOf(rest...);
  } else {
    Unreachable();
  }
}

template <Taped T>
AnyConstView ViewOf(const T& operand) {
  if constexpr (IsValue<T>) {
    return operand.view();
  } else {
    return std::as_const(*operand).value();
  }
}

template <Taped T>
Slot& SlotOn(Tape& tape, const T& operand) {
  if constexpr (IsValue<T>) {
    Require(&operand.tape() == &tape, "Tape: the operands of an op belong to different tapes");
    return StateOf(operand).slot();
  } else {
    return StateOf(tape).AddParameter(*operand);
  }
}

template <Taped T>
Value<T::kRows, T::kCols> ValueOn(Tape& tape, const T& operand) {
  return Value<T::kRows, T::kCols>({StateOf(tape).life, SlotOn(tape, operand)});
}

// The places for the gradients of one VJP. Ops refuse two outputs in one place, so an operand that
// comes again gets a matrix of its own, which is added afterwards.
template <size_t kCount>
class OperandGradients {
 public:
  OperandGradients(Recording& recording, const std::array<Slot*, kCount>& slots)
      : recording_(recording), slots_(slots) {
    for (size_t i = 0; i < kCount; ++i) {
      const AnyConstView& value = slots[i]->value;
      places_[i] = Repeats(i) ? Overwrite(recording.memory().TakeMatrix(value.rows(), value.cols()))
                              : recording.NextGradient(*slots[i]);
      if (IsFresh(i)) MarkGradientUnwritten(places_[i].view);
    }
  }

  template <class T>
  Gradient<T::kRows, T::kCols> For(size_t i) const {
    return {places_[i].view, places_[i].mode};
  }

  // A gradient that the VJP has left alone is zero.
  void Finish(Context& ctx) const {
    for (size_t i = 0; i != kCount; ++i) {
      if (IsFresh(i)) ZeroGradientIfUnwritten(places_[i].view);
      if (!Repeats(i)) continue;
      CopyVJP(ctx, places_[i].view, recording_.NextGradient(*slots_[i]));
      recording_.memory().GiveBack(places_[i].view);
    }
  }

 private:
  bool IsFresh(size_t i) const { return places_[i].mode == GradientMode::kOverwrite; }

  bool Repeats(size_t i) const {
    const Slot& slot = *slots_[i];
    for (size_t before = 0; slot.wanted && before < i; ++before) {
      if (slots_[before] == &slot ||
          (slot.parameter != nullptr && slots_[before]->parameter == slot.parameter))
        return true;
    }
    return false;
  }

  Recording& recording_;
  const std::array<Slot*, kCount>& slots_;
  std::array<AnyGradient, kCount> places_;
};

template <size_t kRows, size_t kCols, class Forward, class Backward, size_t... kI,
          Taped... Operands>
Value<kRows, kCols> RecordOn(Tape& tape, const ResultSpec& spec, const Forward& forward,
                             const Backward& backward, std::index_sequence<kI...> /*indices*/,
                             const Operands&... operands) {
  using Result = StaticView<kRows, kCols>;
  TapeState& state = StateOf(tape);
  state.RequireOpen();
  const std::array<Slot*, sizeof...(kI)> slots = {&SlotOn(tape, operands)...};
  const AnyView y = tape.Keep(spec.rows, spec.cols);
  RequireExtents("Tape: a result", y, kRows, kCols);
  Slot& result =
      state.recording.AddSlot({.value = y, .wanted = (spec.trains || ... || slots[kI]->wanted)});

  const auto run_forward = [&] {
    return forward(tape.ctx(), StaticView<Operands::kRows, Operands::kCols>{slots[kI]->value}...,
                   y);
  };
  const auto keep_vjp = [&](const auto&... saved) {
    if (!result.wanted) return;
    state.recording.AddVJP(result, [&tape, &result, slots, backward, saved...] {
      const OperandGradients gradients(StateOf(tape).recording, slots);
      backward(
          tape.ctx(), saved..., StaticView<Operands::kRows, Operands::kCols>{slots[kI]->value}...,
          Result{result.value}, Result{result.gradient}, gradients.template For<Operands>(kI)...);
      gradients.Finish(tape.ctx());
    });
  };
  if constexpr (std::is_void_v<decltype(run_forward())>) {
    run_forward();
    keep_vjp();
  } else {
    keep_vjp(run_forward());
  }
  return Value<kRows, kCols>({state.life, result});
}

}  // namespace detail

// Makes a value with these static extents, and calls
//
//   forward(ctx, operands..., y)                                now, and
//   backward(ctx, [saved,] operands..., y, dy, gradients...)    from Backward, if it is needed.
//
// `saved` is what `forward` returned, if anything. Each gradient may be kSkip, and one that is
// not written counts as zero. `backward` is copied, and must not refer to local variables: the
// tape's Keep and KeepList give it memory that lasts.
template <size_t kRows = kDynamic, size_t kCols = kDynamic, class Forward, class Backward,
          Taped... Operands>
Value<kRows, kCols> Record(const ResultSpec& spec, const Forward& forward, const Backward& backward,
                           const Operands&... operands) {
  return detail::RecordOn<kRows, kCols>(detail::TapeOf(operands...), spec, forward, backward,
                                        std::index_sequence_for<Operands...>(), operands...);
}

namespace detail {

// The value that has the shape of all of `T`.
template <class T, class... Others>
struct CommonShape {
  static constexpr size_t kRows = T::kRows, kCols = T::kCols;
};
template <class T, class Next, class... Others>
struct CommonShape<T, Next, Others...> {
  using Rest = CommonShape<Next, Others...>;
  static_assert(MayEqual(T::kRows, Rest::kRows) && MayEqual(T::kCols, Rest::kCols),
                "wrong shape: the operands of this op must have the same extents");
  static constexpr size_t kRows = Known(T::kRows, Rest::kRows),
                          kCols = Known(T::kCols, Rest::kCols);
};
// The extents are read here, so that an operator simply does not match a type that has none.
template <class... T>
using Like = Value<CommonShape<Value<T::kRows, T::kCols>...>::kRows,
                   CommonShape<Value<T::kRows, T::kCols>...>::kCols>;

inline ResultSpec ShapeOf(const Taped auto& operand) {
  return {ViewOf(operand).rows(), ViewOf(operand).cols()};
}

inline std::span<float> Elements(AnyView dense) { return {dense.As<float>().data(), dense.size()}; }
inline std::span<const float> Elements(AnyConstView dense) {
  return {dense.As<float>().data(), dense.size()};
}

// For a result with the shape of the first operand.
template <class Result, Taped First>
Result RecordLike(const auto& forward, const auto& backward, const First& first,
                  const Taped auto&... rest) {
  return contraflow::Record<Result::kRows, Result::kCols>(ShapeOf(first), forward, backward, first,
                                                          rest...);
}

}  // namespace detail

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_RECORD_H_
