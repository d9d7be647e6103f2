// Qwen3.5's linear attention:
//   q, k, v = f(convolution(in_proj_qkv(x)))
//   log_decay = -exp(A_log) softplus(in_proj_a(x)), and beta = sigmoid(in_proj_b(x))
//   y = out_proj(silu(in_proj_z(x)) * norm(GatedDeltaRule(q, k, v, log_decay, beta)))

#ifndef CONTRAFLOW_LAYERS_GATED_DELTA_NET_H_
#define CONTRAFLOW_LAYERS_GATED_DELTA_NET_H_

#include <cstddef>
#include <string>

#include "contraflow/layers/depthwise_filter.h"
#include "contraflow/layers/gated_delta_net_options.h"
#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/linear.h"
#include "contraflow/layers/norm.h"
#include "contraflow/ops/activation.h"
#include "contraflow/ops/elementary.h"
#include "contraflow/ops/gated_delta_rule.h"
#include "contraflow/ops/segment_pooling.h"

namespace contraflow {

namespace detail {

struct SavedGatedDeltaNet {
  SavedCall call;
  AnyConstView x;
  Projection qkv = {}, z = {}, b = {}, a = {}, out = {};
  AnyView mixed = {};
  AnyView rates = {}, log_decay = {}, beta = {};  // in f32, as are a and b
};

}  // namespace detail

class GatedDeltaNet : public detail::RemembersForward<GatedDeltaNet, detail::SavedGatedDeltaNet> {
 public:
  using Saved = detail::SavedGatedDeltaNet;

  // Adds the linear layers `name`.in_proj_qkv, .in_proj_z, .in_proj_b, .in_proj_a, which has a
  // bias, and .out_proj; the filter .conv; .A_log; and .norm, which the heads share.
  GatedDeltaNet(Parameters& parameters, const std::string& name,
                const GatedDeltaNetOptions& options)
      : options_(Checked(options)),
        qkv_(parameters, name + ".in_proj_qkv", Widening(2 * key_width() + value_width())),
        z_(parameters, name + ".in_proj_z", Widening(value_width())),
        b_(parameters, name + ".in_proj_b", Widening(options.heads)),
        a_(parameters, name + ".in_proj_a", Widening(options.heads, /*bias=*/true)),
        filter_(parameters, name + ".conv", options.convolution_width, qkv_.out(), /*bias=*/false),
        // The rates start between 1 and 16.
        log_rates_(&parameters.Add({.name = name + ".A_log",
                                    .cols = options.heads,
                                    .initializer = {.mean = 1.386f, .spread = 1.386f},
                                    .decay_multiplier = 0})),
        norm_(parameters, name + ".norm", options.value_size, {.epsilon = options.norm_epsilon}),
        out_(parameters, name + ".out_proj",
             {.in = value_width(),
              .out = options.hidden,
              .deviation = options.output_deviation,
              .dropout = options.output_dropout,
              .lora = options.lora}) {}

  bool needs_input() const {
    return qkv_.needs_input() || z_.needs_input() || b_.needs_input() || a_.needs_input();
  }

  void VisitParameters(const auto& visit) const {
    for (const Linear* linear : {&qkv_, &z_, &b_, &a_}) linear->VisitParameters(visit);
    filter_.VisitParameters(visit);
    detail::VisitEach({log_rates_}, visit);
    norm_.VisitParameters(visit);
    out_.VisitParameters(visit);
  }

  // Adds `residual` to the result, if it is given.
  Saved Apply(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual = {}) const {
    return Run(pass, x, y, residual, {}, {});
  }

  // The convolution, the activations and the norm are computed again, which saves most of the
  // memory.
  void ApplyVJP(const Pass& pass, const Saved& s, AnyConstView dy, AnyGradient dx) const {
    s.call.Check(identity(), pass, dy, dx);
    Context& ctx = pass.ctx;
    const Frame frame(pass, s.x.rows());
    const AnyView normed = frame.Borrow(value_width(), {.dense = true});
    const AnyView d = frame.Borrow(value_width(), {.dense = true}),
                  dz = frame.Borrow(value_width());
    const AnyView activated = frame.Borrow(qkv_.out()), dactivated = frame.Borrow(qkv_.out());
    const AnyView da = frame.BorrowF32(options_.heads), db = frame.BorrowF32(options_.heads);

    const Norm::Saved norm = norm_.Apply(pass, RowPerHead(s.mixed), RowPerHead(normed));
    const AnyView gated = dz;  // in memory that is not needed yet
    if (out_.needs_input()) GatedSilu(ctx, s.z.y, normed, gated);
    ProjectionsVJP(ctx, gated, {out_.From(pass, s.out, frame.WithoutPadding(dy))}, Overwrite(d));
    GatedSiluVJP(ctx, s.z.y, normed, d, Overwrite(dz), Overwrite(d));
    norm_.ApplyVJP(pass, norm, RowPerHead(d), Overwrite(RowPerHead(d)));

    const AnyView convolved = frame.Borrow(qkv_.out());
    filter_.Apply(pass, s.qkv.y, convolved, {});
    Activate(ctx, options_.activation, convolved, activated);
    const auto [q, k, v] = Split(activated);
    const auto [dq, dk, dv] = Split(dactivated);
    GatedDeltaRuleVJP(ctx, q, k, v, s.log_decay, s.beta, d, Overwrite(dq), Overwrite(dk),
                      Overwrite(dv), Overwrite(da), Overwrite(db), Rule(pass));
    GatesVJP(pass, frame, s, da, db);
    ActivateVJP(ctx, options_.activation, convolved, dactivated, Overwrite(dactivated));
    const AnyView dqkv = activated;
    filter_.ApplyVJP(pass, s.qkv.y, dactivated, Overwrite(dqkv));
    ProjectionsVJP(ctx, s.x,
                   {qkv_.From(pass, s.qkv, dqkv), z_.From(pass, s.z, dz), b_.From(pass, s.b, db),
                    a_.From(pass, s.a, da)},
                   dx);
  }

  // Goes on from the cached state.
  friend void Decode(const GatedDeltaNet& layer, const Pass& pass, const detail::DecodingStep& step,
                     detail::RecurrentCache& cache, AnyConstView x, AnyView y,
                     AnyConstView residual) {
    layer.Run(pass, x, y, residual, {cache.recent_inputs.view(), step.lengths},
              {cache.state.view(), step.lengths});
  }

 private:
  struct Parts {
    AnyView q, k, v;
  };

  Saved Run(const Pass& pass, AnyConstView x, AnyView y, AnyConstView residual,
            const CarriedState& recent_inputs, const CarriedState& state) const {
    Context& ctx = pass.ctx;
    const Frame frame(pass, x.rows());
    const AnyView activated = frame.Borrow(qkv_.out());
    const AnyView gated = frame.Borrow(value_width(), {.dense = true});
    Saved s = {{identity(), pass, x, y}, frame.WithoutPadding(x)};
    s.qkv = qkv_.Into(pass, frame.Keep(qkv_.out()));
    s.z = z_.Into(pass, frame.Keep(value_width()));
    s.b = b_.Into(pass, frame.KeepF32(options_.heads));
    s.a = a_.Into(pass, frame.KeepF32(options_.heads));
    s.out = out_.Into(pass, y, residual);
    s.mixed = frame.Keep(value_width(), {.dense = true});

    Projections(ctx, s.x, {s.qkv, s.z, s.b, s.a});
    filter_.Apply(pass, s.qkv.y, activated, recent_inputs);
    Activate(ctx, options_.activation, activated, activated);
    Gates(pass, frame, s);
    const auto [q, k, v] = Split(activated);
    GatedDeltaRule(ctx, q, k, v, s.log_decay, s.beta, s.mixed, Rule(pass), state);
    norm_.Apply(pass, RowPerHead(s.mixed), RowPerHead(gated));
    GatedSilu(ctx, s.z.y, gated, gated);
    Projections(ctx, gated, {s.out});
    return s;
  }

  // -softplus(a) is LogSigmoid(-a), so a is saved with the other sign.
  void Gates(const Pass& pass, const Frame& frame, Saved& s) const {
    Context& ctx = pass.ctx;
    for (AnyView* kept : {&s.rates, &s.log_decay, &s.beta}) *kept = frame.KeepF32(options_.heads);
    Sigmoid(ctx, s.b.y, s.beta);
    BroadcastRows(ctx, {}, ValueOf(log_rates_), s.rates);
    Exp(ctx, s.rates, s.rates);
    Scale(ctx, -1, s.a.y, s.a.y);
    LogSigmoid(ctx, s.a.y, s.log_decay);
    Multiply(ctx, s.rates, s.log_decay, s.log_decay);
  }

  // In place, from the gradients of log_decay and beta to those of a and b.
  void GatesVJP(const Pass& pass, const Frame& frame, const Saved& s, AnyView da,
                AnyView db) const {
    Context& ctx = pass.ctx;
    const AnyView dlog_rates = frame.BorrowF32(options_.heads);
    Multiply(ctx, s.log_decay, da, dlog_rates);
    BroadcastRowsVJP(ctx, {}, dlog_rates, GradientOf(pass, log_rates_));
    Multiply(ctx, s.rates, da, da);
    LogSigmoidVJP(ctx, s.a.y, da, Overwrite(da));
    ScaleVJP(ctx, -1, da, Overwrite(da));
    SigmoidVJP(ctx, s.b.y, db, Overwrite(db));
  }

  size_t key_width() const { return options_.key_heads * options_.key_size; }
  size_t value_width() const { return options_.heads * options_.value_size; }
  AnyView RowPerHead(AnyView heads) const { return heads.WithColumns(options_.value_size); }

  Parts Split(AnyView all) const {
    return {all.Columns(0, key_width()), all.Columns(key_width(), key_width()),
            all.Columns(2 * key_width(), value_width())};
  }

  GatedDeltaOptions Rule(const Pass& pass) const {
    return {.key_heads = options_.key_heads, .segments = pass.segments};
  }

  LayerIdentity identity() const {
    return {.name = "GatedDeltaNet", .key = log_rates_, .needs_input = needs_input()};
  }

  LinearOptions Widening(size_t out, bool bias = false) const {
    return {.in = options_.hidden,
            .out = out,
            .bias = bias,
            .deviation = options_.deviation,
            .lora = options_.lora};
  }

  static GatedDeltaNetOptions Checked(const GatedDeltaNetOptions& options) {
    detail::Require(options.key_size > 0 && options.value_size > 0 &&
                        options.convolution_width > 0 && options.heads > 0 &&
                        options.key_heads > 0 && options.heads % options.key_heads == 0,
                    "GatedDeltaNet: the sizes must be positive, and heads a multiple of key_heads");
    return options;
  }

  GatedDeltaNetOptions options_;
  Linear qkv_, z_, b_, a_;
  detail::DepthwiseFilter filter_;
  Parameter* log_rates_;
  Norm norm_;
  Linear out_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_GATED_DELTA_NET_H_
