// BERT's block, whose norms follow the sums. It takes the same arguments as model/block.h.
//
//   middle = norm(x + mixer(x))
//   y = norm(middle + mlp(middle))

#ifndef CONTRAFLOW_MODEL_NORM_LAST_BLOCK_H_
#define CONTRAFLOW_MODEL_NORM_LAST_BLOCK_H_

#include <cstddef>

#include "contraflow/model/block_layers.h"

namespace contraflow::detail {

// The stream in the type of the pass's activations, as a layer takes it.
inline AnyConstView AsActivations(const Pass& pass, const Frame& frame, AnyConstView stream,
                                  bool kept) {
  if (pass.activations == stream.type()) return stream;
  const AnyView copy = kept ? frame.Keep(stream.cols()) : frame.Borrow(stream.cols());
  Copy(pass.ctx, stream, copy);
  return copy;
}

inline SavedBlock NormLastForward(const Pass& pass, const BlockLayers& block, AnyConstView x,
                                  AnyView y, const BlockLinks& links) {
  const Frame frame(pass, x.rows());
  const size_t width = x.cols();
  SavedBlock s = {.kept_mixer_in = block.mixer.needs_input(),
                  .kept_mlp_in = block.mlp.needs_input()};
  const AnyView first_sum = frame.KeepF32(width), second_sum = frame.KeepF32(width);
  const bool keeps_middle = s.kept_mlp_in && pass.activations == ElementType::kF32;
  const AnyView middle = keeps_middle ? frame.KeepF32(width) : frame.BorrowF32(width);

  const ProfileStage mixer_stage(pass.ctx, block.mixer.stage());
  const AnyConstView mixer_in = AsActivations(pass, frame, x, s.kept_mixer_in);
  s.mixer = block.mixer.Apply(pass, mixer_in, first_sum, x, links.decoding, links.shared);
  s.mixer_norm = block.mixer_norm.Apply(pass, first_sum, middle);

  const ProfileStage mlp_stage(pass.ctx, "mlp");
  s.mlp =
      block.mlp.Apply(pass, AsActivations(pass, frame, middle, s.kept_mlp_in), second_sum, middle);
  s.mlp_norm = block.mlp_norm.Apply(pass, second_sum, y);
  return s;
}

inline void NormLastBackward(const Pass& pass, const BlockLayers& block, const SavedBlock& s,
                             AnyView d, bool wants_dx, const BlockLinks& links) {
  const ProfileStage mlp_stage(pass.ctx, "mlp");
  block.mlp_norm.ApplyVJP(pass, s.mlp_norm, d, Overwrite(d));
  block.mlp.ApplyVJP(pass, s.mlp, d, Accumulate(d));

  const ProfileStage mixer_stage(pass.ctx, block.mixer.stage());
  block.mixer_norm.ApplyVJP(pass, s.mixer_norm, d, Overwrite(d));
  block.mixer.ApplyVJP(pass, s.mixer, d, wants_dx ? Accumulate(d) : kSkip, links.shared);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_MODEL_NORM_LAST_BLOCK_H_
