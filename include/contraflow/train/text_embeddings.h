// From the hidden states of each sequence to one vector.

#ifndef CONTRAFLOW_TRAIN_TEXT_EMBEDDINGS_H_
#define CONTRAFLOW_TRAIN_TEXT_EMBEDDINGS_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "contraflow/core/tensor.h"
#include "contraflow/model/model.h"
#include "contraflow/ops/l2_normalize.h"
#include "contraflow/ops/segment_pooling.h"
#include "contraflow/ops/temporaries.h"

namespace contraflow {

enum class TextPooling : uint8_t { kMean, kFirst, kLast };

struct TextEmbeddingOptions {
  TextPooling pooling = TextPooling::kMean;
  bool normalize = true;  // to a length of 1
};

namespace detail {

// The rows whose mean stands for each sequence.
inline std::span<const Segment> PooledSegments(const Temporaries& temporaries, const Batch& batch,
                                               TextPooling pooling) {
  if (pooling == TextPooling::kMean) return batch.segments();
  const std::span<Segment> rows = temporaries.TakeList(batch.segments().size(), Segment());
  for (size_t s = 0; s < rows.size(); ++s) {
    const Segment whole = batch.segments()[s];
    rows[s] = {pooling == TextPooling::kFirst ? whole.begin : whole.end() - 1, 1};
  }
  return rows;
}

}  // namespace detail

// [sequences, hidden]
inline Matrix<float> TextEmbeddings(Context& ctx, AnyModel& model, const Batch& batch,
                                    const TextEmbeddingOptions& options = {}) {
  Matrix<float> vectors(batch.segments().size(), model.config().hidden);
  if (batch.size() == 0) return vectors;
  const detail::Temporaries temporaries(ctx);
  const AnyConstView hidden = TransformerOf(model).Infer(ctx, batch);
  SegmentMean(ctx, detail::PooledSegments(temporaries, batch, options.pooling), hidden, vectors);
  if (options.normalize) L2Normalize(ctx, vectors, vectors);
  return vectors;
}

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_TEXT_EMBEDDINGS_H_
