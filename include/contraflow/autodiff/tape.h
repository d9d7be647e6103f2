// Records a forward pass, and calls its VJPs in reverse. It owns the activations and their
// gradients.
//
//   tape.Clear();
//   const auto logits = classify(Gelu(lift(tape.Constant(x))));
//   const Loss loss = tape.Backward(CrossEntropy(logits, labels));

#ifndef CONTRAFLOW_AUTODIFF_TAPE_H_
#define CONTRAFLOW_AUTODIFF_TAPE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>

#include "contraflow/autodiff/recording.h"
#include "contraflow/autodiff/static_parameter.h"
#include "contraflow/autodiff/value.h"
#include "contraflow/core/precision.h"
#include "contraflow/core/random.h"
#include "contraflow/layers/workspace.h"
#include "contraflow/ops/elementwise.h"

namespace contraflow {

struct TapeOptions {
  // Of MatMul and of the layers, as in ModelOptions. The values between them stay f32.
  Precision precision = Precision::kF32;
};

namespace detail {

struct TapeState {
  void RequireOpen() const {
    Require(!spent, "Tape: Backward has used this step up; call Clear before the next");
  }

  ValueHandle Add(const Slot& slot) { return {life, recording.AddSlot(slot)}; }

  Slot& AddParameter(Parameter& parameter) {
    return recording.AddSlot({.value = std::as_const(parameter).value(),
                              .parameter = &parameter,
                              .wanted = recording.Watch(parameter)});
  }

  std::shared_ptr<TapeLife> life;
  Workspace workspace;  // for layers and models
  Recording recording;
  std::optional<Random> dropout;
  uint64_t dropout_sites = 0;
  bool spent = false;
};

}  // namespace detail

// It serves one thread at a time. The context, and all parameters and layers that a step uses, must
// outlive that step.
class Tape {
 public:
  explicit Tape(Context& ctx, const TapeOptions& options = {}) : ctx_(ctx), options_(options) {
    state_.life = std::make_shared<detail::TapeLife>(detail::TapeLife{this});
  }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape() { state_.life->tape = nullptr; }

  Context& ctx() const { return ctx_; }
  const TapeOptions& options() const { return options_; }

  // Begins a step, and ends all values of the last one. Without `dropout`, that is off.
  void Clear(const std::optional<Random>& dropout = {}) {
    ++state_.life->step;
    state_.recording.Clear();
    state_.workspace.Clear();
    state_.dropout = dropout;
    state_.dropout_sites = 0;
    state_.spent = false;
  }

  // A copy of a Tensor or a view, which gets no gradient.
  template <Input X>
  Value<X::kRows, X::kCols> Constant(const X& x) {
    return Value<X::kRows, X::kCols>(AddCopy(x, /*variable=*/false));
  }

  // The same, but with a gradient, which GradientOf gives after Backward.
  template <Input X>
  Value<X::kRows, X::kCols> Variable(const X& x) {
    return Value<X::kRows, X::kCols>(AddCopy(x, /*variable=*/true));
  }

  // A parameter as a value. It is not copied, so it must not change before Backward.
  Value<> Use(Parameter& parameter) {
    state_.RequireOpen();
    return Value<>({state_.life, state_.AddParameter(parameter)});
  }
  template <size_t kRows, size_t kCols>
  Value<kRows, kCols> Use(const StaticParameter<kRows, kCols>& parameter) {
    return Use(*parameter);
  }

  // Adds the gradient of the summed loss to that of each trained parameter. A step has one call.
  Loss Backward(const TapeLoss& loss) {
    constexpr float kOne = 1;
    Backward(loss, View<const float, 1, 1>(&kOne));
    return loss.loss();
  }

  // The same from any value, given its gradient.
  template <size_t kRows, size_t kCols, Input Upstream>
  void Backward(const Value<kRows, kCols>& y, const Upstream& dy) {
    static_assert(
        detail::MayEqual(kRows, Upstream::kRows) && detail::MayEqual(kCols, Upstream::kCols),
        "wrong shape: dy must have the extents of y");
    RunBackward(SlotOf(y), dy);
  }

  // Of a Variable, after Backward. It lasts until the tape is cleared.
  template <size_t kRows, size_t kCols>
  View<const float, kRows, kCols> GradientOf(const Value<kRows, kCols>& x) {
    detail::Slot& slot = SlotOf(x);
    detail::Require(
        slot.variable,
        "Tape::GradientOf: only a Variable keeps its gradient, and a parameter holds its own");
    detail::Require(state_.spent, "Tape::GradientOf: it needs Backward first");
    if (!slot.written)
      std::fill_n(state_.recording.NextGradient(slot).view.data(), slot.value.bytes(),
                  std::byte{0});
    return slot.gradient.As<float>();
  }

  // The rest is for recording ops of your own. What these return lasts until the tape is cleared.

  // Dense, in f32, with any contents.
  AnyView Keep(size_t rows, size_t cols) {
    return state_.recording.memory().TakeMatrix(rows, cols);
  }

  template <std::ranges::contiguous_range List, class T = std::ranges::range_value_t<List>>
  std::span<const T> KeepList(const List& given) {
    static_assert(std::is_trivially_copyable_v<T>);
    const std::span<const T> list(std::ranges::data(given), std::ranges::size(given));
    if (list.empty()) return {};
    T* copy = reinterpret_cast<T*>(state_.recording.memory().Take(list.size_bytes()));
    std::uninitialized_copy(list.begin(), list.end(), copy);
    return {copy, list.size()};
  }

  // Another generator for each call, or none if dropout is off.
  std::optional<Random> NextDropout() {
    if (!state_.dropout) return {};
    return state_.dropout->Fork(state_.dropout_sites++);
  }

  friend detail::TapeState& StateOf(Tape& tape) { return tape.state_; }

 private:
  template <size_t kRows, size_t kCols>
  detail::Slot& SlotOf(const Value<kRows, kCols>& value) const {
    detail::Require(&value.tape() == this, "Tape: this value belongs to another tape");
    return StateOf(value).slot();
  }

  // Templates, like the ops, so that a program without a tape compiles no kernel for it.
  detail::ValueHandle AddCopy(const Input auto& x, bool variable) {
    state_.RequireOpen();
    const AnyView copy = Keep(x.rows(), x.cols());
    Copy(ctx_, x, copy);
    return state_.Add({.value = copy, .wanted = variable, .variable = variable});
  }

  void RunBackward(detail::Slot& result, const Input auto& dy) {
    const AnyConstView y = result.value;
    CONTRAFLOW_CHECK_SHAPE("Tape::Backward", dy, y);
    state_.RequireOpen();
    state_.recording.RequireSameParameters();
    detail::Require(result.wanted,
                    "Tape::Backward: the result depends on no trained parameter or Variable");
    state_.spent = true;
    CopyVJP(ctx_, dy, state_.recording.NextGradient(result));
    state_.recording.RunInReverse();
    // Both stacks grow into one block when they are emptied. That belongs to this step.
    state_.workspace.Clear();
    if (StateOf(ctx_).temporaries.top() == 0) StateOf(ctx_).temporaries.Reset();
  }

  Context& ctx_;
  TapeOptions options_;
  detail::TapeState state_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_TAPE_H_
