// One block of the transformer: its forward pass, and under it the same list in reverse.
//
//   middle = x + post_norm(mixer(norm(x)))
//   y = middle + post_norm(mlp(norm(middle)))
//
// Each call is a layer's public Apply or ApplyVJP, and each of those is such a list of public ops,
// as layers/mlp.h shows. The stream, which is x, middle and y, is f32.

#ifndef CONTRAFLOW_MODEL_BLOCK_H_
#define CONTRAFLOW_MODEL_BLOCK_H_

#include <cstddef>

#include "contraflow/model/block_layers.h"

namespace contraflow::detail {

struct SavedBlock {
  bool kept_mixer_in = false, kept_mlp_in = false;
  Norm::Saved mixer_norm = {}, mixer_post_norm = {}, mlp_norm = {}, mlp_post_norm = {};
  AnyMixer::Saved mixer = {};
  Mlp::Saved mlp = {};
};

// y may lie on x, if no backward pass follows.
inline SavedBlock BlockForward(const Pass& pass, const BlockLayers& block, AnyConstView x,
                               AnyView y, const Decoding* decoding = nullptr) {
  const Frame frame(pass, x.rows());
  const size_t width = x.cols();
  // A frozen layer's input is not kept. Without post norms, a layer adds to the stream itself.
  SavedBlock s = {.kept_mixer_in = block.mixer.needs_input(),
                  .kept_mlp_in = block.mlp.needs_input()};
  const bool post_norms = block.has_post_norms();
  const AnyView passing = frame.Borrow(width), middle = frame.KeepF32(width);
  const AnyView mixer_in = s.kept_mixer_in ? frame.Keep(width) : passing;
  const AnyView mlp_in = s.kept_mlp_in ? frame.Keep(width) : passing;
  const AnyView mixer_out = post_norms ? frame.Keep(width) : middle;
  const AnyView mlp_out = post_norms ? frame.Keep(width) : y;

  const ProfileStage mixer_stage(pass.ctx, block.mixer.stage());
  s.mixer_norm = block.mixer_norm.Apply(pass, x, mixer_in);
  s.mixer = block.mixer.Apply(pass, mixer_in, mixer_out, post_norms ? AnyConstView() : x, decoding);
  if (post_norms) {
    s.mixer_post_norm = block.mixer_post_norm->Apply(pass, mixer_out, middle);
    Add(pass.ctx, x, middle, middle);
  }

  const ProfileStage mlp_stage(pass.ctx, "mlp");
  s.mlp_norm = block.mlp_norm.Apply(pass, middle, mlp_in);
  s.mlp = block.mlp.Apply(pass, mlp_in, mlp_out, post_norms ? AnyView() : middle);
  if (post_norms) {
    s.mlp_post_norm = block.mlp_post_norm->Apply(pass, mlp_out, y);
    Add(pass.ctx, middle, y, y);
  }
  return s;
}

// `d` comes in as the gradient of y. Each branch adds its share, so it becomes that of middle and,
// if `wants_dx`, that of x.
inline void BlockBackward(const Pass& pass, const BlockLayers& block, const SavedBlock& s,
                          AnyView d, bool wants_dx) {
  const Frame frame(pass, d.rows());
  const bool post_norms = block.has_post_norms();
  const AnyView d_in = frame.BorrowF32(d.cols());
  const AnyView d_out = post_norms ? frame.Borrow(d.cols()) : d;

  const ProfileStage mlp_stage(pass.ctx, "mlp");
  if (post_norms) block.mlp_post_norm->ApplyVJP(pass, s.mlp_post_norm, d, Overwrite(d_out));
  block.mlp.ApplyVJP(pass, s.mlp, d_out, Overwrite(d_in));
  block.mlp_norm.ApplyVJP(pass, s.mlp_norm, d_in, Accumulate(d));

  const ProfileStage mixer_stage(pass.ctx, block.mixer.stage());
  const bool reaches_norm = wants_dx || block.mixer_norm.trained();
  if (post_norms) block.mixer_post_norm->ApplyVJP(pass, s.mixer_post_norm, d, Overwrite(d_out));
  block.mixer.ApplyVJP(pass, s.mixer, d_out, reaches_norm ? Overwrite(d_in) : kSkip);
  if (!reaches_norm) return;
  block.mixer_norm.ApplyVJP(pass, s.mixer_norm, d_in, wants_dx ? Accumulate(d) : kSkip);
}

// False if a weight was unfrozen since, and needs an input that is gone.
inline bool KeptEnough(const BlockLayers& block, const SavedBlock& s) {
  return (s.kept_mixer_in || !block.mixer.needs_input()) &&
         (s.kept_mlp_in || !block.mlp.needs_input());
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_BLOCK_H_
