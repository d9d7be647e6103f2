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

class AdditiveAttention {
 public:
  // Adds the linear layers `name`.input_proj (U) and .state_proj (W), and .score.weight (v).
  AdditiveAttention(Parameters& parameters, const std::string& name,
                    const AdditiveAttentionOptions& options)
      : input_(parameters, name + ".input_proj",
               {options.input_size, options.attention_size, options.input_bias,
                Deviation(options.input_size)}),
        state_(parameters, name + ".state_proj",
               {options.state_size, options.attention_size, options.state_bias,
                Deviation(options.state_size)}),
        v_(&parameters.Add({name + ".score.weight",
                            1,
                            options.attention_size,
                            {.deviation = Deviation(options.attention_size)}})) {}

  // x is [rows, input], state [sequences, state] and context [sequences, input]. Returns the weight
  // of each row, which lasts until the workspace is cleared.
  std::span<const float> Forward(const Pass& pass, AnyConstView x, AnyConstView state,
                                 AnyView context) {
    const detail::Frame steps(pass, x.rows()), sequences(pass, state.rows());
    open_ = {};
    whole_ = {0, x.rows()};
    state_input_ = state;
    x_ = WithoutPadding(pass, steps, x);
    keys_ = steps.Keep(v_->cols());
    queries_ = sequences.Keep(v_->cols());
    weights_ = steps.KeepPerRow();
    input_.Forward(pass, x_, keys_);
    state_.Forward(pass, state, queries_);
    AdditivePooling(pass.ctx, Segments(pass), v_->value(), keys_, queries_, x_, weights_, context);
    open_ = {pass, x, context, /*needs_input=*/true};
    return {weights_.As<float>().data(), x.rows()};
  }

  // `dweights` is for a loss that also looks at the weights.
  void Backward(const Pass& pass, AnyConstView dcontext, AnyGradient dx, AnyGradient dstate,
                std::span<const float> dweights = {}) {
    constexpr const char* kOp = "AdditiveAttention::Backward";
    const AnyConstView state = state_input_;
    CONTRAFLOW_CHECK_SHAPE(kOp, dstate, state);
    if (!dweights.empty()) detail::CheckCount(kOp, "dweights", dweights.size(), {"x", x_});
    detail::CheckAliasing(pass.ctx, kOp, {{"dx", dx}, {"dstate", dstate}},
                          {{"x", x_}, {"state", state}, {"dcontext", dcontext}});
    open_.Close(pass, kOp, dcontext, dx, /*needs_input=*/true);
    const detail::Frame steps(pass, keys_.rows()), sequences(pass, queries_.rows());
    const AnyView dkeys = steps.Borrow(v_->cols()), dqueries = sequences.Borrow(v_->cols());
    AdditivePoolingVJP(pass.ctx, Segments(pass), v_->value(), keys_, queries_, x_, weights_,
                       dcontext, detail::GradientOf(pass, v_), Overwrite(dkeys),
                       Overwrite(dqueries), dx, dweights);
    state_.Backward(pass, dqueries, dstate);
    input_.Backward(pass, dkeys, detail::AddedTo(dx));
  }

 private:
  static float Deviation(size_t fan_in) { return 1 / std::sqrt(static_cast<float>(fan_in)); }

  std::span<const Segment> Segments(const Pass& pass) const {
    return pass.segments.empty() ? std::span(&whole_, 1) : pass.segments;
  }

  Linear input_, state_;
  Parameter* v_;
  Segment whole_;
  detail::OpenForward open_;
  AnyConstView x_, state_input_;
  AnyView keys_, queries_, weights_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_ADDITIVE_ATTENTION_H_
