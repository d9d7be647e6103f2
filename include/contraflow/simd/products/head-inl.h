// The output head, a chunk of rows at a time. A chunk's logits become their own gradients in place,
// and feed the backward products, so all the logits never exist at once.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_HEAD_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_HEAD_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_HEAD_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_HEAD_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <span>

#include "contraflow/simd/args/head.h"
#include "contraflow/simd/products/int8_products-inl.h"
#include "contraflow/simd/products/products-inl.h"
#include "contraflow/simd/rows/rows-inl.h"
#include "contraflow/simd/rows/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// A chunk's rows of one input of the head, and of that input's gradient.
struct GatheredRows {
  AnyView values(size_t rows) const {
    return {chunk.values, source.type(), rows, source.cols(), source.cols()};
  }
  AnyGradient gradient(size_t rows) const {
    if (!dsource.wanted()) return kSkip;
    return Overwrite(FloatRows(chunk.gradient, rows, source.cols(), source.cols()));
  }

  void Gather(size_t slot, size_t row) const {
    if (!source.empty())
      std::copy_n(source.address(row), values(1).bytes(), values(0).address(slot));
  }

  template <class D>
  void Scatter(D d, size_t slot, size_t row) const {
    Commit(d, chunk.gradient + slot * source.cols(), dsource, {row, 0, source.cols()});
  }

  void Ignore(size_t row) const { CommitZeros(dsource, {row, 0, source.cols()}); }

  AnyConstView source;
  AnyGradient dsource;
  HeadArgs::Gathered chunk;
};

// The counted rows, cut into chunks of about equal size. One of them is in the scratch.
template <class D>
class HeadChunks {
 public:
  HeadChunks(Context& ctx, const HeadArgs& args, const LossTargets& targets, ScratchCursor scratch)
      : ctx_(ctx),
        args_(args),
        targets_(targets),
        chunk_(scratch, args),
        x_{args.x, args.dx, chunk_.x},
        u_{args.u, args.du, chunk_.u},
        precision_(PrecisionOf(args.x)),
        rounds_(args.int8 || PackedType(ctx, precision_) == ElementType::kBF16) {
    for (size_t row = 0; row < args.x.rows(); ++row) {
      if (targets.counted(row)) {
        ++counted_;
      } else {
        x_.Ignore(row);
        u_.Ignore(row);
      }
    }
  }

  // With nothing counted, one empty chunk still overwrites dw.
  size_t count() const { return counted_ == 0 ? 1 : DivideUp(counted_, args_.chunk_rows()); }
  size_t size() const { return size_; }
  size_t row(size_t slot) const { return chunk_.rows[slot]; }
  double& loss(size_t slot) const { return chunk_.losses[slot]; }
  AnyView logits() const { return Rows(args_.int8 ? ElementType::kBF16 : ElementType::kF32); }

  // Where a worker turns the logits of a slot into their gradient. It may take from `scratch`.
  float* RowInF32(size_t slot, ScratchCursor& scratch) const {
    return args_.int8 ? HeadArgs::WideRow(scratch, args_).values : memory(slot);
  }

  void Gather(size_t index) {
    const size_t first = counted_ * index / count();
    size_ = counted_ * (index + 1) / count() - first;
    while (counted_before_ > first) counted_before_ -= targets_.counted(--next_row_);
    for (; counted_before_ < first + size_; ++next_row_) {
      if (!targets_.counted(next_row_)) continue;
      if (counted_before_ >= first) chunk_.rows[counted_before_ - first] = next_row_;
      ++counted_before_;
    }
    ForRows(ctx_, size_, args_.x.cols(), [&](Piece slot, ScratchCursor /*scratch*/) HWY_ATTR {
      x_.Gather(slot.row, row(slot.row));
      u_.Gather(slot.row, row(slot.row));
    });
  }

  void ComputeLogits() const {
    Int8Operand x = {.source = x_.values(size_), .spares_outliers = true, .spared = chunk_.spared};
    if (args_.int8) Round(x, chunk_.x.gradient, args_.x.cols());
    Product head(Overwrite(logits()), precision_);
    head.Add(AsOperand(x), Transposed(args_.w));
    if (!args_.b.empty())
      head.Add(Plain(u_.values(size_)), Transposed(args_.b), args_.adapter_scale);
    Multiply({head});
  }

  // If the products would round the gradients, this does it once, while the row is in the cache.
  // `gradient` may lie in `scratch`, which is used only after it has been read.
  void FinishGradient(size_t slot, const float* gradient, ScratchCursor scratch) const {
    if (rounds_) Convert(D(), gradient, vocabulary(), reinterpret_cast<bf16*>(memory(slot)));
    if (args_.int8 && args_.dx.wanted())
      RoundAlongWidth(D(), Gradients(), {slot, slot + 1}, scratch);
  }

  // From the gradients that have taken the place of the logits.
  void Backward() {
    const Int8Operand gradients = Gradients();
    const AnyConstView dlogits = gradients.source;
    const float scale = args_.adapter_scale;
    Multiply(
        {Product(x_.gradient(size_), precision_).Add(AsOperand(gradients), Plain(args_.w)),
         Product(u_.gradient(size_), precision_).Add(Plain(dlogits), Plain(args_.b), scale),
         Product(args_.db, precision_).Add(Transposed(dlogits), Plain(u_.values(size_)), scale),
         Product(args_.int8 ? kSkip : args_.dw, precision_)
             .Add(Transposed(dlogits), Plain(x_.values(size_)))});
    if (args_.int8 && args_.dw.wanted()) WeightGradientInInt8(dlogits);
    ForRows(ctx_, size_, args_.x.cols(), [&](Piece slot, ScratchCursor /*scratch*/) HWY_ATTR {
      x_.Scatter(D(), slot.row, row(slot.row));
      u_.Scatter(D(), slot.row, row(slot.row));
    });
    if (args_.dw.wanted()) args_.dw.mode = GradientMode::kAccumulate;
    if (args_.db.wanted()) args_.db.mode = GradientMode::kAccumulate;
  }

 private:
  size_t vocabulary() const { return args_.w.rows(); }

  float* memory(size_t slot) const { return chunk_.logits + slot * args_.logit_stride(); }

  AnyView Rows(ElementType type) const {
    const size_t stride = args_.logit_stride() * sizeof(float) / SizeOf(type);
    return {memory(0), type, size_, vocabulary(), stride};
  }

  // What has taken the place of the logits.
  Int8Operand Gradients() const {
    Int8Operand gradients = {.source = Rows(rounds_ ? ElementType::kBF16 : ElementType::kF32)};
    if (args_.int8) gradients.Place(memory(0) + args_.int8_gradient_word(), args_.logit_stride());
    return gradients;
  }

  Operand AsOperand(const Int8Operand& operand) const {
    return args_.int8 ? InInt8(operand) : Unrounded(operand);
  }

  void Round(Int8Operand& operand, float* memory, size_t depth) const {
    operand.Place(memory, Int8Stride(operand.full_depth())).depth = depth;
    RoundOperands(D(), ctx_, {&operand, 1}, chunk_.picked);
  }

  // A slice of the vocabulary at a time, so that its rounded gradients stay in the cache.
  void WeightGradientInInt8(AnyConstView dlogits) const {
    Int8Operand x = {.source = x_.values(size_), .side = Side::kRight, .along_tokens = true};
    const Int8Operand whole = {.source = dlogits, .along_tokens = true};
    const size_t tokens = PickTokens(D(), {&whole, 1}, size_, chunk_.picked);
    Round(x, chunk_.x_along_tokens, tokens);
    for (size_t first = 0; first < vocabulary(); first += HeadArgs::kSliceRows) {
      const Range words = {first, std::min(first + HeadArgs::kSliceRows, vocabulary())};
      Int8Operand slice = {.source = Part(dlogits, {0, size_}, words), .along_tokens = true};
      Round(slice, chunk_.slice_along_tokens, tokens);
      const AnyGradient dw = {Part(args_.dw.view, words, {0, args_.w.cols()}), args_.dw.mode};
      Multiply({Product(dw, precision_).Add(InInt8(slice), InInt8(x))});
    }
  }

  void Multiply(std::initializer_list<Product> products) const {
    RunInt8Products(D(), ctx_, {products.begin(), products.size()});
  }

  Context& ctx_;
  HeadArgs args_;
  const LossTargets& targets_;
  HeadArgs::Chunk chunk_;
  GatheredRows x_, u_;
  ProductPrecision precision_;
  bool rounds_;
  size_t counted_ = 0, size_ = 0;
  size_t next_row_ = 0, counted_before_ = 0;  // a cursor, which can move both ways
};

template <class D>
void Run(D d, Context& ctx, const HeadLossArgs& args) {
  HeadChunks<D> chunk(ctx, args.head, args.targets, SharedScratch(ctx));
  const size_t vocabulary = args.head.w.rows();
  const bool backward = args.head.backward(), ends_on_first = !args.row_losses.empty();
  for (size_t i = 0; i < chunk.count(); ++i) {
    chunk.Gather(ends_on_first ? chunk.count() - 1 - i : i);
    if (i != 0 || !args.first_logits_are_there) chunk.ComputeLogits();
    ForRows(ctx, chunk.size(), vocabulary, [&](Piece slot, ScratchCursor scratch) HWY_ATTR {
      ScratchCursor rest = scratch;
      float* logits = chunk.RowInF32(slot.row, rest);
      if (args.head.int8) Widen(d, chunk.logits(), slot, logits);
      chunk.loss(slot.row) =
          CrossEntropyRow(d, args.targets, {chunk.row(slot.row), 0, vocabulary}, logits,
                          backward ? logits : nullptr,
                          args.head.int8 ? logits : Locate(chunk.logits(), slot.row + 1), rest);
      if (backward) chunk.FinishGradient(slot.row, logits, scratch);
    });
    for (size_t slot = 0; slot < chunk.size(); ++slot) {
      *args.loss += {.sum = chunk.loss(slot), .tokens = 1};
      if (ends_on_first) args.row_losses[chunk.row(slot)] = static_cast<float>(chunk.loss(slot));
    }
    if (backward) chunk.Backward();
  }
}

template <class D>
void Run(D d, Context& ctx, const HeadLogitsVJPArgs& args) {
  const LossTargets every_row = {};
  HeadChunks<D> chunk(ctx, args.head, every_row, SharedScratch(ctx));
  const size_t vocabulary = args.head.w.rows();
  for (size_t i = 0; i < chunk.count(); ++i) {
    chunk.Gather(i);
    ForRows(ctx, chunk.size(), vocabulary, [&](Piece slot, ScratchCursor scratch) HWY_ATTR {
      const Piece row = {chunk.row(slot.row), 0, vocabulary};
      ScratchCursor rest = scratch;
      float* dlogits = chunk.RowInF32(slot.row, rest);
      Widen(d, args.dlogits, row, dlogits);
      if (args.softcap != 0) {
        const HeadLogitsVJPArgs::Row buffer(rest, args);
        MultiplyBySoftcapSlope(d, args.softcap, Read(d, args.logits, row, buffer.logits),
                               vocabulary, dlogits);
      }
      chunk.FinishGradient(slot.row, dlogits, scratch);
    });
    chunk.Backward();
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_HEAD_INL_H_
