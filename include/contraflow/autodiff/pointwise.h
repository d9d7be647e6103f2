// The activations and dropout on a tape. Each takes the arguments of its op, without the context
// and the result.

#ifndef CONTRAFLOW_AUTODIFF_POINTWISE_H_
#define CONTRAFLOW_AUTODIFF_POINTWISE_H_

#include <optional>

#include "contraflow/autodiff/arithmetic.h"
#include "contraflow/autodiff/record.h"
#include "contraflow/ops/activation.h"
#include "contraflow/ops/dropout.h"
#include "contraflow/ops/own_op.h"
#include "contraflow/ops/softcap.h"

namespace contraflow {

template <Taped X>
detail::Like<X> Activate(Activation f, const X& input) {
  return detail::RecordLike<detail::Like<X>>(
      [=](Context& ctx, AnyConstView x, AnyView y) { Activate(ctx, f, x, y); },
      [=](Context& ctx, AnyConstView x, AnyConstView, AnyConstView dy, AnyGradient dx) {
        ActivateVJP(ctx, f, x, dy, dx);
      },
      input);
}

// `f` must outlive the step.
template <Taped X>
detail::Like<X> Activate(const OwnActivation& f, const X& input) {
  return detail::RecordLike<detail::Like<X>>(
      [&f](Context& ctx, AnyConstView x, AnyView y) { Activate(ctx, f, x, y); },
      [&f](Context& ctx, AnyConstView x, AnyConstView, AnyConstView dy, AnyGradient dx) {
        ActivateVJP(ctx, f, x, dy, dx);
      },
      input);
}
template <Taped X>
void Activate(const OwnActivation&& f, const X& input) = delete;

template <Taped A, Taped B>
detail::Like<A, B> GatedActivate(Activation f, const A& gate, const B& gated) {
  return detail::RecordLike<detail::Like<A, B>>(
      [=](Context& ctx, AnyConstView a, AnyConstView b, AnyView y) {
        GatedActivate(ctx, f, a, b, y);
      },
      [=](Context& ctx, AnyConstView a, AnyConstView b, AnyConstView, AnyConstView dy,
          AnyGradient da, AnyGradient db) { GatedActivateVJP(ctx, f, a, b, dy, da, db); },
      gate, gated);
}

template <Taped X>
detail::Like<X> Gelu(const X& x, GeluForm form = GeluForm::kTanh) {
  return Activate(detail::GeluOf(form), x);
}

template <Taped X>
detail::Like<X> Silu(const X& x) {
  return Activate(Activation::kSilu, x);
}

template <Taped X>
detail::Like<X> Tanh(const X& x) {
  return Activate(Activation::kTanh, x);
}

template <Taped X>
detail::Like<X> Sigmoid(const X& x) {
  return Activate(Activation::kSigmoid, x);
}

template <Taped X>
detail::Like<X> Relu(const X& x) {
  return Activate(Activation::kRelu, x);
}

template <Taped X>
detail::Like<X> ReluSquared(const X& x) {
  return Activate(Activation::kReluSquared, x);
}

template <Taped A, Taped B>
detail::Like<A, B> GatedGelu(const A& a, const B& b, GeluForm form = GeluForm::kTanh) {
  return GatedActivate(detail::GeluOf(form), a, b);
}

template <Taped A, Taped B>
detail::Like<A, B> GatedSilu(const A& a, const B& b) {
  return GatedActivate(Activation::kSilu, a, b);
}

template <Taped X>
detail::Like<X> Softcap(float cap, const X& input) {
  return detail::RecordLike<detail::Like<X>>(
      [=](Context& ctx, AnyConstView x, AnyView y) { Softcap(ctx, cap, x, y); },
      [=](Context& ctx, AnyConstView x, AnyConstView, AnyConstView dy, AnyGradient dx) {
        SoftcapVJP(ctx, cap, x, dy, dx);
      },
      input);
}

template <Taped X>
detail::Like<X> Dropout(const DropoutMask& mask, const X& input) {
  return detail::RecordLike<detail::Like<X>>(
      [=](Context& ctx, AnyConstView x, AnyView y) { Dropout(ctx, mask, x, y); },
      [=](Context& ctx, AnyConstView, AnyConstView, AnyConstView dy, AnyGradient dx) {
        DropoutVJP(ctx, mask, dy, dx);
      },
      input);
}

// With a mask of its own from the step's generator. Without a generator, it returns x.
template <size_t kRows, size_t kCols>
Value<kRows, kCols> Dropout(float rate, const Value<kRows, kCols>& x) {
  detail::CheckDropout("Dropout", {rate});
  const std::optional<Random> random = x.tape().NextDropout();
  return random && rate != 0 ? Dropout(DropoutMask{rate, *random}, x) : x;
}

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_POINTWISE_H_
