// One block of the transformer: its forward pass, and under it the same list in reverse.
//
//   middle = x + post_norm(mixer(norm(x)))
//   y = middle + post_norm(mlp(norm(middle)))
//
// Some models scale both branches, add a third one (model/per_layer.h), or scale y.
// Each call is a layer's public Apply or ApplyVJP, and each of those is such a list of public ops,
// as layers/mlp.h shows. The stream, which is x, middle and y, is f32.

#ifndef CONTRAFLOW_MODEL_BLOCK_H_
#define CONTRAFLOW_MODEL_BLOCK_H_

#include <cstddef>
#include <optional>

#include "contraflow/model/block_layers.h"

namespace contraflow::detail {

// sum = stream + residual_multiplier * post_norm(branch)
inline Norm::Saved JoinBranch(const Pass& pass, const BlockLayers& block,
                              const std::optional<Norm>& post_norm, AnyConstView stream,
                              AnyConstView branch, AnyView sum) {
  const Norm::Saved saved = post_norm ? post_norm->Apply(pass, branch, sum) : Norm::Saved();
  if (block.residual_multiplier != 1)
    Scale(pass.ctx, block.residual_multiplier, post_norm ? AnyConstView(sum) : branch, sum);
  Add(pass.ctx, stream, sum, sum);
  return saved;
}

inline void JoinBranchVJP(const Pass& pass, const BlockLayers& block,
                          const std::optional<Norm>& post_norm, const Norm::Saved& saved,
                          AnyView dsum, AnyView dbranch) {
  const bool scales = block.residual_multiplier != 1;
  if (scales) ScaleVJP(pass.ctx, block.residual_multiplier, dsum, Overwrite(dbranch));
  if (post_norm) post_norm->ApplyVJP(pass, saved, scales ? dbranch : dsum, Overwrite(dbranch));
}

// y may lie on x, if no backward pass follows.
inline SavedBlock BlockForward(const Pass& pass, const BlockLayers& block, AnyConstView x,
                               AnyView y, const BlockLinks& links) {
  const Frame frame(pass, x.rows());
  const size_t width = x.cols();
  // A frozen layer's input is not kept.
  SavedBlock s = {.kept_mixer_in = block.mixer.needs_input(),
                  .kept_mlp_in = block.mlp.needs_input(),
                  .kept_unscaled = block.scalar && block.scalar->needs_input()};
  const bool direct = block.adds_directly();
  const AnyView passing = frame.Borrow(width), middle = frame.KeepF32(width);
  const AnyView mixer_in = s.kept_mixer_in ? frame.Keep(width) : passing;
  const AnyView mlp_in = s.kept_mlp_in ? frame.Keep(width) : passing;
  s.unscaled = s.kept_unscaled ? frame.KeepF32(width) : y;
  const AnyView after_mlp = block.per_layer ? frame.KeepF32(width) : s.unscaled;
  const AnyView mixer_out = direct ? middle : frame.Keep(width);
  const AnyView mlp_out = direct ? after_mlp : frame.Keep(width);

  const ProfileStage mixer_stage(pass.ctx, block.mixer.stage());
  s.mixer_norm = block.mixer_norm.Apply(pass, x, mixer_in);
  s.mixer = block.mixer.Apply(pass, mixer_in, mixer_out, direct ? x : AnyConstView(),
                              links.decoding, links.shared);
  if (!direct)
    s.mixer_post_norm = JoinBranch(pass, block, block.mixer_post_norm, x, mixer_out, middle);

  const ProfileStage mlp_stage(pass.ctx, "mlp");
  s.mlp_norm = block.mlp_norm.Apply(pass, middle, mlp_in);
  s.mlp = block.mlp.Apply(pass, mlp_in, mlp_out, direct ? middle : AnyView());
  if (!direct)
    s.mlp_post_norm = JoinBranch(pass, block, block.mlp_post_norm, middle, mlp_out, after_mlp);

  if (block.per_layer)
    s.per_layer = block.per_layer->Apply(pass, after_mlp, links.per_layer, s.unscaled);
  if (block.scalar) block.scalar->Apply(pass, s.unscaled, y);
  return s;
}

// `d` comes in as the gradient of y. Each branch adds its share, so it becomes that of middle and,
// if `wants_dx`, that of x.
inline void BlockBackward(const Pass& pass, const BlockLayers& block, const SavedBlock& s,
                          AnyView d, bool wants_dx, const BlockLinks& links) {
  const Frame frame(pass, d.rows());
  const bool direct = block.adds_directly();
  const AnyView d_in = frame.BorrowF32(d.cols());
  const AnyView d_out = direct ? d : frame.Borrow(d.cols());

  const ProfileStage mlp_stage(pass.ctx, "mlp");
  if (block.scalar) block.scalar->ApplyVJP(pass, s.unscaled, d);
  if (block.per_layer) block.per_layer->ApplyVJP(pass, s.per_layer, d, links.dper_layer);
  if (!direct) JoinBranchVJP(pass, block, block.mlp_post_norm, s.mlp_post_norm, d, d_out);
  block.mlp.ApplyVJP(pass, s.mlp, d_out, Overwrite(d_in));
  block.mlp_norm.ApplyVJP(pass, s.mlp_norm, d_in, Accumulate(d));

  const ProfileStage mixer_stage(pass.ctx, block.mixer.stage());
  const bool reaches_norm = wants_dx || block.mixer_norm.trained();
  if (!direct) JoinBranchVJP(pass, block, block.mixer_post_norm, s.mixer_post_norm, d, d_out);
  block.mixer.ApplyVJP(pass, s.mixer, d_out, reaches_norm ? Overwrite(d_in) : kSkip, links.shared);
  if (!reaches_norm) return;
  block.mixer_norm.ApplyVJP(pass, s.mixer_norm, d_in, wants_dx ? Accumulate(d) : kSkip);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_BLOCK_H_
