// Attention's backward pass for one block of queries: the probabilities are rebuilt tile by tile
// from the saved log-sum-exp, and five products give all three gradients.

#if defined(CONTRAFLOW_SIMD_ATTENTION_ATTENTION_VJP_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ATTENTION_ATTENTION_VJP_INL_H_
#undef CONTRAFLOW_SIMD_ATTENTION_ATTENTION_VJP_INL_H_
#else
#define CONTRAFLOW_SIMD_ATTENTION_ATTENTION_VJP_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/attention.h"
#include "contraflow/simd/attention/attention_tile-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Scores become the probabilities that met V, and their gradients become those of the scores:
// dS = P (dP - delta), where delta = dout . out.
template <class D>
HWY_NOINLINE void SoftmaxTileVJP(D d, const TileMask mask, float cap, size_t keys, size_t queries,
                                 const float* log_sum_exps, const float* deltas, float* tile,
                                 float* dtile) {
  for (size_t query = 0; query < queries; query += hn::Lanes(d)) {
    const auto log_sum_exp = hn::LoadU(d, log_sum_exps + query),
               delta = hn::LoadU(d, deltas + query);
    for (size_t key = 0; key < keys; ++key) {
      const size_t at = key * kTileStride + query;
      auto score = hn::LoadU(d, tile + at), dp = hn::LoadU(d, dtile + at), slope = score;
      if (cap != 0) score = Softcapped(d, cap, score, slope);
      const auto p = Exp(d, hn::Sub(score, log_sum_exp));
      auto used = p;
      if (mask.drops()) {
        const auto factor = mask.Dropout(d, key, query);
        used = hn::Mul(p, factor);
        dp = hn::Mul(dp, factor);
      }
      auto dscore = hn::Mul(p, hn::Sub(dp, delta));
      if (cap != 0) dscore = hn::Mul(dscore, slope);
      if (mask.hides()) {
        const auto hidden = mask.Hidden(d, key, query);
        used = hn::IfThenZeroElse(hidden, used);
        dscore = hn::IfThenZeroElse(hidden, dscore);
      }
      hn::StoreU(used, d, tile + at);
      hn::StoreU(dscore, d, dtile + at);
    }
  }
}

// A block's queries or their upstream gradients, packed both ways round.
template <class Kernel>
struct BothWays {
  template <class D>
  BothWays(D d, const QueryHead& block, const AnyConstView& all, float* for_columns,
           float* for_rows, float* buffer)
      : source(block.Of(all)), columns(PackQueries<Kernel>(d, source, for_columns, buffer)) {
    const size_t width = PanelWidth<Kernel>(d);
    rows = {.data = for_rows, .depth_step = width, .panel_step = width * source.rows()};
    // Panels wider than the padding of a head would not fit; plain rows serve as well.
    if (width > 64)
      rows = {.data = for_rows, .depth_step = block.shape.head_stride(), .panel_step = width};
    Kernel::PackRight(d, source, rows);
  }

  // sums += scale tile this, for `tile` [keys, queries].
  template <class D>
  void AddWeighted(D d, float* tile, size_t keys, float scale, float* sums, size_t stride,
                   float* buffer, const AnyConstView& soon) const {
    const Broadcasts a =
        Kernel::PackLeft(d, FloatRows(tile, keys, source.rows(), kTileStride), buffer, kTileStride);
    const Block block = {.a = a,
                         .b = rows,
                         .rows = keys,
                         .cols = source.cols(),
                         .words = WordsFor<Kernel>(source.rows()),
                         .out = FloatRows(sums, keys, source.cols(), stride),
                         .start = sums,
                         .start_stride = stride,
                         .scale = scale};
    MultiplyAndFetch<Kernel>(d, block, soon);
  }

  AnyConstView source;
  Panels columns, rows;
};

template <class Kernel, class D>
HWY_NOINLINE void AttendBlockVJP(D d, const AttentionVJPArgs& args, const QueryHead& block,
                                 const AttentionSlice& slice,
                                 const AttentionVJPArgs::PerWorker& buffers) {
  const size_t size = args.head_size(), queries = block.queries.size(), stride = args.sum_stride();
  const size_t value_size = args.value_size();
  const float scale = args.options.scale;
  float *buffer = buffers.head_buffer, *tile_buffer = buffers.tile_buffer;
  float *dq = buffers.dq, *tile = buffers.tile, *dtile = buffers.dtile;
  float *log_sum_exps = buffers.log_sum_exps, *deltas = buffers.deltas;
  TileMask mask(block, buffers.mask);
  const BothWays<Kernel> q(d, block, args.q, buffers.q_columns, buffers.q_rows, buffer);
  const BothWays<Kernel> dout(d, block, args.dout, buffers.dout_columns, buffers.dout_rows, buffer);
  const AnyConstView out = block.Of(args.out);
  for (size_t i = 0; i < queries; ++i) {
    log_sum_exps[i] = args.log_sum_exp.Get(block.query_rows().begin + i, block.head);
    deltas[i] = Dot(d, Read(d, dout.source, {i, 0, value_size}, buffer),
                    Read(d, out, {i, 0, value_size}, dq), value_size);
  }

  bool started = false;
  ForKeyBlocks<Kernel>(block, [&](Range keys, Range next) HWY_ATTR {
    if (!mask.Select(d, keys)) return;
    const AnyConstView k = block.KeysOf(args.k, keys), v = block.KeysOf(args.v, keys);
    float* dk = slice.sums + (keys.begin - slice.keys.begin) * stride;
    float* dv = dk + args.dv_offset();
    MultiplyQueries<Kernel>(d, Kernel::PackLeft(d, k, buffer, args.head_stride()), q.columns,
                            keys.size(), queries, size, {.data = tile, .scale = scale}, v);
    MultiplyQueries<Kernel>(d, Kernel::PackLeft(d, v, buffer, args.head_stride()), dout.columns,
                            keys.size(), queries, value_size, {.data = dtile},
                            FloatRows(dv, keys.size(), value_size, stride));
    SoftmaxTileVJP(d, mask, args.options.softcap, keys.size(), queries, log_sum_exps, deltas, tile,
                   dtile);
    if (args.dv.wanted())
      dout.AddWeighted(d, tile, keys.size(), 1, dv, stride, tile_buffer,
                       FloatRows(dk, keys.size(), size, stride));
    if (args.dk.wanted()) q.AddWeighted(d, dtile, keys.size(), scale, dk, stride, tile_buffer, {});
    if (args.dq.wanted())
      MultiplyDownKeys<Kernel>(d, k, dtile, queries, {.data = dq, .scale = scale, .add = started},
                               buffer, tile_buffer, block.KeysOf(args.k, next));
    started = true;
  });
  if (!started) std::fill_n(dq, size * kTileStride, 0.0f);
  if (args.dq.wanted()) CommitColumns(d, block, dq, args.dq, buffer);
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ATTENTION_ATTENTION_VJP_INL_H_
