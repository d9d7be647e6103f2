// One GPT-2 block, forward and backward: written by hand, and on a tape. Both use the same
// parameters.

#ifndef CONTRAFLOW_BENCH_SMALL_GPT2_BLOCK_H_
#define CONTRAFLOW_BENCH_SMALL_GPT2_BLOCK_H_

#include <cstddef>

#include "contraflow/tape.h"
#include "contraflow/testing/array.h"

namespace bench {

namespace cf = contraflow;

class Gpt2Block {
 public:
  Gpt2Block() {
    p_.Initialize(0);
    cf::testing::FillNormal(a_.x, cf::Random(1));
    cf::testing::FillNormal(dy_, cf::Random(2));
  }

  void OnTape(cf::Tape& tape) {
    p_.ClearGradients();
    tape.Clear();
    const auto x = tape.Variable(a_.x);
    const auto qkv = MatMul(qkv_, qkv_bias_, LayerNorm(gain1_, bias1_, x));
    const auto mixed = Attention(cf::SliceColumns<C>(qkv, 0), cf::SliceColumns<C>(qkv, C),
                                 cf::SliceColumns<C>(qkv, 2 * C), kAttention);
    const auto middle = x + MatMul(out_, out_bias_, mixed);
    const auto up = MatMul(up_, up_bias_, LayerNorm(gain2_, bias2_, middle));
    tape.Backward(middle + MatMul(down_, down_bias_, Gelu(up)), dy_);
  }

  void ByHand(cf::Context& ctx) {
    p_.ClearGradients();
    Forward(ctx, a_);
    Backward(ctx, a_, d_);
  }

 private:
  static constexpr size_t T = 256, C = 768;
  static inline const cf::AttentionOptions kAttention = {.heads = 12};
  static constexpr cf::Initializer kWeight = {.deviation = 0.02f}, kGain = {.mean = 1};

  struct Activations {
    cf::Tensor<float, T, C> x, norm1, mixed, middle, norm2, y;
    cf::Tensor<float, T, 3 * C> qkv;
    cf::Tensor<float, T, 4 * C> up, gelu;
    cf::Tensor<float, T> mean1, scale1, mean2, scale2;
    cf::Tensor<float, T, 12> log_sum_exp;
    cf::View<float, T, C> q = qkv.view().Columns<C>(0), k = qkv.view().Columns<C>(C),
                          v = qkv.view().Columns<C>(2 * C);
  };

  void Forward(cf::Context& ctx, Activations& a) const {
    cf::LayerNorm(ctx, gain1_->value(), bias1_->value(), a.x, a.norm1, a.mean1, a.scale1);
    cf::MatMul(ctx, qkv_->value(), qkv_bias_->value(), a.norm1, a.qkv);
    cf::Attention(ctx, a.q, a.k, a.v, a.mixed, a.log_sum_exp, kAttention);
    cf::MatMul(ctx, out_->value(), out_bias_->value(), a.mixed, a.middle);
    cf::Add(ctx, a.x, a.middle, a.middle);
    cf::LayerNorm(ctx, gain2_->value(), bias2_->value(), a.middle, a.norm2, a.mean2, a.scale2);
    cf::MatMul(ctx, up_->value(), up_bias_->value(), a.norm2, a.up);
    cf::Gelu(ctx, a.up, a.gelu);
    cf::MatMul(ctx, down_->value(), down_bias_->value(), a.gelu, a.y);
    cf::Add(ctx, a.middle, a.y, a.y);
  }

  void Backward(cf::Context& ctx, const Activations& a, Activations& d) const {
    using cf::Accumulate, cf::Overwrite;
    const auto linear = [&](const auto& w, const auto& bias, const auto& x, const auto& dy,
                            auto& dx) {
      cf::MatMulVJP(ctx, w->value(), x, dy, w->NextGradient(), bias->NextGradient(), Overwrite(dx));
    };
    cf::CopyVJP(ctx, dy_, Overwrite(d.x));
    linear(down_, down_bias_, a.gelu, d.x, d.gelu);
    cf::GeluVJP(ctx, a.up, d.gelu, Overwrite(d.up));
    linear(up_, up_bias_, a.norm2, d.up, d.norm2);
    cf::LayerNormVJP(ctx, gain2_->value(), a.middle, a.mean2, a.scale2, d.norm2,
                     gain2_->NextGradient(), bias2_->NextGradient(), Accumulate(d.x));
    linear(out_, out_bias_, a.mixed, d.x, d.mixed);
    cf::AttentionVJP(ctx, a.q, a.k, a.v, a.mixed, a.log_sum_exp, d.mixed, Overwrite(d.q),
                     Overwrite(d.k), Overwrite(d.v), kAttention);
    linear(qkv_, qkv_bias_, a.norm1, d.qkv, d.norm1);
    cf::LayerNormVJP(ctx, gain1_->value(), a.x, a.mean1, a.scale1, d.norm1, gain1_->NextGradient(),
                     bias1_->NextGradient(), Accumulate(d.x));
  }

  cf::Parameters p_;
  cf::StaticParameter<1, C> gain1_{p_, "gain1", kGain}, bias1_{p_, "bias1", {}},
      gain2_{p_, "gain2", kGain}, bias2_{p_, "bias2", {}}, out_bias_{p_, "out_bias", {}},
      down_bias_{p_, "down_bias", {}};
  cf::StaticParameter<1, 3 * C> qkv_bias_{p_, "qkv_bias", {}};
  cf::StaticParameter<1, 4 * C> up_bias_{p_, "up_bias", {}};
  cf::StaticParameter<3 * C, C> qkv_{p_, "qkv", kWeight};
  cf::StaticParameter<C, C> out_{p_, "out", kWeight};
  cf::StaticParameter<4 * C, C> up_{p_, "up", kWeight};
  cf::StaticParameter<C, 4 * C> down_{p_, "down", kWeight};
  Activations a_, d_;
  cf::Tensor<float, T, C> dy_;
};

}  // namespace bench

#endif  // CONTRAFLOW_BENCH_SMALL_GPT2_BLOCK_H_
