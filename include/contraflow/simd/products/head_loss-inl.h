// The output head and its loss. Counted rows are gathered into chunks; a chunk's logits become
// their own gradients in place, and feed both backward products.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_HEAD_LOSS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_HEAD_LOSS_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_HEAD_LOSS_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_HEAD_LOSS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <span>

#include "contraflow/simd/args/head.h"
#include "contraflow/simd/products/products-inl.h"
#include "contraflow/simd/rows/rows-inl.h"
#include "contraflow/simd/rows/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// A chunk's rows of one input of the head, and of that input's gradient.
class GatheredRows {
 public:
  GatheredRows(const AnyConstView& source, const AnyGradient& gradient, size_t capacity,
               ScratchCursor& scratch)
      : source_(source),
        gradient_(gradient),
        values_(scratch.Take(capacity * source.cols())),
        sums_(scratch.Take(capacity * source.cols())) {}

  AnyView values(size_t rows) const {
    return {values_, source_.type(), rows, source_.cols(), source_.cols()};
  }
  AnyGradient gradient(size_t rows) const {
    return gradient_.wanted() ? Overwrite(FloatRows(sums_, rows, source_.cols(), source_.cols()))
                              : kSkip;
  }

  void Gather(size_t slot, size_t row) const {
    if (!source_.empty())
      std::copy_n(source_.address(row), values(1).bytes(), values(0).address(slot));
  }

  template <class D>
  void Scatter(D d, size_t slot, size_t row) const {
    Commit(d, sums_ + slot * source_.cols(), gradient_, {row, 0, source_.cols()});
  }

  void Ignore(size_t row) const { CommitZeros(gradient_, {row, 0, source_.cols()}); }

 private:
  AnyConstView source_;
  AnyGradient gradient_;
  float *values_, *sums_;
};

template <class D>
void RunProducts(D d, Context& ctx, std::initializer_list<Product> products) {
  Run(d, ctx, ProductsArgs{{products.begin(), products.size()}});
}

template <class D>
void Run(D d, Context& ctx, const HeadLossArgs& args) {
  const size_t vocabulary = args.w.rows(), capacity = args.chunk_rows();
  ScratchCursor shared = SharedScratch(ctx);
  float* logit_rows = shared.Take(capacity * args.logit_stride());
  const GatheredRows x(args.x, args.dx, capacity, shared), u(args.u, args.du, capacity, shared);
  auto* rows = shared.Take<size_t>(capacity);
  auto* losses = shared.Take<double>(capacity);
  const ProductPrecision narrow = PrecisionOf(args.x);
  const bool backward =
      args.dw.wanted() || args.dx.wanted() || args.db.wanted() || args.du.wanted();

  // If the products would round the gradients, do it once, while each row is in the cache.
  const bool rounds = PackedType(ctx, narrow) == ElementType::kBF16;

  size_t counted = 0;
  for (size_t row = 0; row < args.x.rows(); ++row) {
    if (args.targets.counted(row)) {
      ++counted;
    } else {
      x.Ignore(row);
      u.Ignore(row);
    }
  }

  // With nothing counted, one empty chunk still overwrites dw.
  const size_t chunks = counted == 0 ? 1 : DivideUp(counted, capacity);
  AnyGradient dw = args.dw, db = args.db;
  for (size_t chunk = 0, next_row = 0; chunk < chunks; ++chunk) {
    const size_t size = counted * (chunk + 1) / chunks - counted * chunk / chunks;
    for (size_t slot = 0; slot < size; ++next_row) {
      if (args.targets.counted(next_row)) rows[slot++] = next_row;
    }
    ForRows(ctx, size, args.x.cols(), [&](Piece slot, ScratchCursor /*scratch*/) HWY_ATTR {
      x.Gather(slot.row, rows[slot.row]);
      u.Gather(slot.row, rows[slot.row]);
    });

    const AnyView logits = FloatRows(logit_rows, size, vocabulary, args.logit_stride());
    Product head(Overwrite(logits), narrow);
    head.Add(Plain(x.values(size)), Transposed(args.w));
    if (!args.b.empty()) head.Add(Plain(u.values(size)), Transposed(args.b), args.adapter_scale);
    RunProducts(d, ctx, {head});

    ForRows(ctx, size, vocabulary, [&](Piece slot, ScratchCursor scratch) HWY_ATTR {
      float* row = logit_rows + slot.row * logits.stride();
      losses[slot.row] =
          CrossEntropyRow(d, args.targets, {rows[slot.row], 0, vocabulary}, row,
                          backward ? row : nullptr, Locate(logits, slot.row + 1), scratch);
      if (backward && rounds) Convert(d, row, vocabulary, reinterpret_cast<bf16*>(row));
    });
    for (size_t slot = 0; slot < size; ++slot) *args.loss += {losses[slot], 1};
    if (!backward) continue;

    const AnyView dlogits =
        rounds ? AnyView(logit_rows, ElementType::kBF16, size, vocabulary, 2 * logits.stride())
               : logits;

    RunProducts(
        d, ctx,
        {Product(x.gradient(size), narrow).Add(Plain(dlogits), Plain(args.w)),
         Product(u.gradient(size), narrow).Add(Plain(dlogits), Plain(args.b), args.adapter_scale),
         Product(db, narrow).Add(Transposed(dlogits), Plain(u.values(size)), args.adapter_scale),
         Product(dw, narrow).Add(Transposed(dlogits), Plain(x.values(size)))});
    ForRows(ctx, size, args.x.cols(), [&](Piece slot, ScratchCursor /*scratch*/) HWY_ATTR {
      x.Scatter(d, slot.row, rows[slot.row]);
      u.Scatter(d, slot.row, rows[slot.row]);
    });
    if (dw.wanted()) dw.mode = GradientMode::kAccumulate;
    if (db.wanted()) db.mode = GradientMode::kAccumulate;
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_HEAD_LOSS_INL_H_
