// Attention for encoder-decoder models. For the steps t of sequence s:
//   weights[t] = softmax over t of v . tanh(U x[t] + W state[s])
//   context[s] = sum of weights[t] x[t]
// The pass's segments say where the sequences lie in x. Padding is never read.

#ifndef CONTRAFLOW_LAYERS_ADDITIVE_ATTENTION_H_
#define CONTRAFLOW_LAYERS_ADDITIVE_ATTENTION_H_

#include <cmath>
#include <cstddef>
#include <span>
#include <string>

#include "contraflow/layers/linear.h"
#include "contraflow/ops/additive_pooling.h"
#include "contraflow/ops/elementwise.h"

namespace contraflow {

struct AdditiveAttentionOptions {
  size_t input_size = 0;
  size_t state_size = 0;
  size_t attention_size = 0;
  bool input_bias = false;
  bool state_bias = false;
};

namespace detail {

struct SavedAdditiveAttention {
  // Of each row. They last until the workspace is cleared.
  std::span<const float> weights() const { return {row_weights.As<float>().data(), x.rows()}; }

  SavedCall call;
  AnyConstView x, state;
  Projection keys = {}, queries = {};
  AnyView row_weights = {};
};

}  // namespace detail

class AdditiveAttention {
 public:
  using Saved = detail::SavedAdditiveAttention;

  // Adds the linear layers `name`.input_proj (U) and .state_proj (W), and .score.weight (v).
  AdditiveAttention(Parameters& parameters, const std::string& name,
                    const AdditiveAttentionOptions& options)
      : input_(parameters, name + ".input_proj",
               {.in = options.input_size,
                .out = options.attention_size,
                .bias = options.input_bias,
                .deviation = Deviation(options.input_size)}),
        state_(parameters, name + ".state_proj",
               {.in = options.state_size,
                .out = options.attention_size,
                .bias = options.state_bias,
                .deviation = Deviation(options.state_size)}),
        v_(&parameters.Add({name + ".score.weight",
                            1,
                            options.attention_size,
                            {.deviation = Deviation(options.attention_size)}})) {}

  void VisitParameters(const auto& visit) const {
    input_.VisitParameters(visit);
    state_.VisitParameters(visit);
    detail::VisitEach({v_}, visit);
  }

  // x is [rows, input], state [sequences, state] and context [sequences, input]. The result's
  // weights() gives the weight of each row.
  Saved Apply(const Pass& pass, AnyConstView x, AnyConstView state, AnyView context) const {
    const Frame steps(pass, x.rows()), sequences(pass, state.rows());
    const Segment whole = {0, x.rows()};
    Saved s = {{identity(), pass, x, context}, steps.WithoutPadding(x), state};
    s.keys = input_.Into(pass, steps.Keep(v_->cols()));
    s.queries = state_.Into(pass, sequences.Keep(v_->cols()));
    s.row_weights = steps.KeepPerRow();
    Projections(pass.ctx, s.x, {s.keys});
    Projections(pass.ctx, s.state, {s.queries});
    AdditivePooling(pass.ctx, Segments(pass, whole), ValueOf(v_), s.keys.y, s.queries.y, s.x,
                    s.row_weights, context);
    return s;
  }

  // `dweights` is for a loss that also looks at the weights.
  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dcontext, AnyGradient dx,
                AnyGradient dstate, std::span<const float> dweights = {}) const {
    Check(pass, s, dcontext, dx, dstate, dweights);
    const Frame steps(pass, s.x.rows()), sequences(pass, s.state.rows());
    const Segment whole = {0, s.x.rows()};
    const AnyView dkeys = steps.Borrow(v_->cols()), dqueries = sequences.Borrow(v_->cols());
    AdditivePoolingVJP(pass.ctx, Segments(pass, whole), ValueOf(v_), s.keys.y, s.queries.y, s.x,
                       s.row_weights, dcontext, GradientOf(pass, v_), Overwrite(dkeys),
                       Overwrite(dqueries), dx, dweights);
    ProjectionsVJP(pass.ctx, s.state, {state_.From(pass, s.queries, dqueries)}, dstate);
    ProjectionsVJP(pass.ctx, s.x, {input_.From(pass, s.keys, dkeys)},
                   dx.wanted() ? Accumulate(dx.view) : kSkip);
  }

  // The same two, with the layer holding what was saved. Forward returns the weights.
  std::span<const float> Forward(const Pass& pass, AnyConstView x, AnyConstView state,
                                 AnyView context) {
    last_ = {};
    last_ = Apply(pass, x, state, context);
    return last_.weights();
  }
  void Backward(const Pass& pass, AnyConstView dcontext, AnyGradient dx, AnyGradient dstate,
                std::span<const float> dweights = {}) {
    ApplyVJP(pass, last_, dcontext, dx, dstate, dweights);
    last_ = {};
  }

 private:
  LayerIdentity identity() const { return {.name = "AdditiveAttention", .key = v_}; }

  void Check(const Pass& pass, const Saved& s, AnyConstView dcontext, AnyGradient dx,
             AnyGradient dstate, std::span<const float> dweights) const {
    s.call.Check(identity(), pass, dcontext, dx);
    const char* op = identity().name;
    const AnyConstView state = s.state;
    CONTRAFLOW_CHECK_SHAPE(op, dstate, state);
    if (!dweights.empty()) detail::CheckCount(op, "dweights", dweights.size(), {"x", s.x});
    detail::CheckAliasing(pass.ctx, op, {{"dx", dx}, {"dstate", dstate}},
                          {{"x", s.x}, {"state", state}, {"dcontext", dcontext}});
  }

  static float Deviation(size_t fan_in) { return 1 / std::sqrt(static_cast<float>(fan_in)); }

  static std::span<const Segment> Segments(const Pass& pass, const Segment& whole) {
    return pass.segments.empty() ? std::span(&whole, 1) : pass.segments;
  }

  Linear input_, state_;
  Parameter* v_;
  Saved last_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_ADDITIVE_ATTENTION_H_
