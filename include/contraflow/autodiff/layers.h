// Layers on a tape. Any class with Apply and ApplyVJP will do, so a layer of your own does too. It
// must outlive the step.

#ifndef CONTRAFLOW_AUTODIFF_LAYERS_H_
#define CONTRAFLOW_AUTODIFF_LAYERS_H_

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include "contraflow/autodiff/record.h"
#include "contraflow/core/keeping_span.h"
#include "contraflow/layers/additive_attention.h"
#include "contraflow/layers/cross_attention.h"
#include "contraflow/layers/pass.h"

namespace contraflow {

// Where the sequences lie among a layer's rows. The tape copies these lists.
struct Sequences {
  detail::KeepingSpan<Segment> segments = {};   // empty: all rows are one
  detail::KeepingSpan<int32_t> positions = {};  // for RoPE; empty: each sequence counts from 0
  detail::KeepingSpan<Segment> memory_segments = {};  // for CrossAttention
};

namespace detail {

inline std::span<const int32_t> KeptPositions(Tape& tape, const contraflow::Sequences& sequences,
                                              size_t rows) {
  if (!sequences.positions.empty()) return tape.KeepList(sequences.positions);
  CheckSegments("Sequences", sequences.segments, rows);
  auto* positions =
      reinterpret_cast<int32_t*>(StateOf(tape).recording.memory().Take(rows * sizeof(int32_t)));
  std::iota(positions, positions + rows, 0);
  for (const Segment& segment : sequences.segments)
    std::iota(positions + segment.begin, positions + segment.end(), 0);
  return {positions, rows};
}

// Each use of a layer has dropout masks of its own.
inline Pass PassOn(Tape& tape, const contraflow::Sequences& sequences, size_t rows) {
  return {.ctx = tape.ctx(),
          .workspace = StateOf(tape).workspace,
          .segments = tape.KeepList(sequences.segments),
          .positions = KeptPositions(tape, sequences, rows),
          .dropout = tape.NextDropout(),
          .activations = ActivationType(tape.options().precision),
          .precision = tape.options().precision};
}

// Returns whether it has a trained parameter. A layer that does not list them is taken to have one.
template <class Layer>
bool WatchLayer(Tape& tape, const Layer& layer) {
  bool trained = false;
  const auto watch = [&](const Parameter& parameter) {
    trained |= StateOf(tape).recording.Watch(parameter);
  };
  if constexpr (requires { layer.VisitParameters(watch); }) {
    layer.VisitParameters(watch);
    return trained;
  }
  return true;
}

template <class Layer>
concept SaysItsWidth = requires(const Layer& layer) {
  layer.out();
};

}  // namespace detail

// The result is as wide as the layer's out() if it has that, and else as x.
template <class Layer, size_t kRows, size_t kIn,
          size_t kOut = detail::SaysItsWidth<Layer> ? kDynamic : kIn>
Value<kRows, kOut> Apply(const Layer& layer, const Value<kRows, kIn>& input,
                         const Sequences& sequences = {}) {
  Tape& tape = input.tape();
  const Pass pass = detail::PassOn(tape, sequences, input.rows());
  ResultSpec result = {input.rows(), input.cols(), detail::WatchLayer(tape, layer)};
  if constexpr (detail::SaysItsWidth<Layer>) result.cols = layer.out();
  return Record<kRows, kOut>(
      result, [&](Context&, AnyConstView x, AnyView y) { return layer.Apply(pass, x, y); },
      [&layer, pass](Context&, const auto& saved, AnyConstView, AnyConstView, AnyConstView dy,
                     AnyGradient dx) { layer.ApplyVJP(pass, saved, dy, dx); },
      input);
}

template <size_t kRows, size_t kCols, Taped Memory>
Value<kRows, kCols> Apply(const CrossAttention& layer, const Value<kRows, kCols>& input,
                          const Memory& memory, const Sequences& sequences = {}) {
  const Pass pass = detail::PassOn(input.tape(), sequences, input.rows());
  return Record<kRows, kCols>(
      {input.rows(), input.cols(), detail::WatchLayer(input.tape(), layer)},
      [&](Context&, AnyConstView x, AnyConstView m, AnyView y) {
        return layer.Apply(pass, x, {m, sequences.memory_segments}, y);
      },
      [&layer, pass](Context&, const auto& saved, AnyConstView, AnyConstView, AnyConstView,
                     AnyConstView dy, AnyGradient dx,
                     AnyGradient dm) { layer.ApplyVJP(pass, saved, dy, dx, dm); },
      input, memory);
}

// The result is the context of each sequence.
template <size_t kRows, size_t kCols, Taped State>
Value<State::kRows, kCols> Apply(const AdditiveAttention& layer, const Value<kRows, kCols>& input,
                                 const State& state, const Sequences& sequences = {}) {
  const Pass pass = detail::PassOn(input.tape(), sequences, input.rows());
  return Record<State::kRows, kCols>(
      {detail::ViewOf(state).rows(), input.cols(), detail::WatchLayer(input.tape(), layer)},
      [&](Context&, AnyConstView x, AnyConstView s, AnyView y) {
        return layer.Apply(pass, x, s, y);
      },
      [&layer, pass](Context&, const auto& saved, AnyConstView, AnyConstView, AnyConstView,
                     AnyConstView dy, AnyGradient dx,
                     AnyGradient ds) { layer.ApplyVJP(pass, saved, dy, dx, ds); },
      input, state);
}

// A temporary layer would be gone before its VJP.
template <class Layer, Taped X>
void Apply(const Layer&& layer, const X& input, const Sequences& sequences = {}) = delete;
template <class Layer, Taped X, Taped Other>
void Apply(const Layer&& layer, const X& input, const Other& other,
           const Sequences& sequences = {}) = delete;

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_LAYERS_H_
