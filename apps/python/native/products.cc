// The products and the lookup, for contraflow/ops/_products.py.

#include <array>
#include <cstddef>

#include "define.h"

namespace binding {
namespace {

// [items, rows, cols], in a type that is known only when running.
template <class View>
struct Stack : View {
  static constexpr size_t kRank = 3;
  static constexpr std::array<size_t, 3> kStaticExtents = {cf::kDynamic, cf::kDynamic,
                                                           cf::kDynamic};

  size_t extent(size_t axis) const { return extents.at(axis); }

  std::array<size_t, 3> extents = {};
};

template <class View>
void Read(Reader& reader, nb::handle given, Stack<View>& stack) {
  const Reader::Array& array = reader.Borrow(given, /*writes=*/cf::Output<View>);
  if (array.ndim() != 3) reader.Refuse("a stack of matrices needs three axes, not ", array.ndim());
  stack = {reader.ViewOf(array), {array.shape(0), array.shape(1), array.shape(2)}};
}

using InStack = const Stack<In>&;

}  // namespace

void AddProducts(nb::module_& module) {
  Define(
      module, "matmul",
      [](Ctx ctx, const cf::Weights& w, In x, In bias, const cf::LowRank& adapter,
         cf::Precision precision, Out u, Out y) {
        cf::Projections(
            ctx, x,
            {{.w = w, .bias = bias, .adapter = adapter, .u = u, .y = y, .precision = precision}});
      });
  Define(module, "matmul_vjp",
         [](Ctx ctx, const cf::Weights& w, In x, const cf::LowRank& adapter, In u, In dy,
            cf::Precision precision, Grad dw, Grad dbias, Grad da, Grad db, Grad dx) {
           cf::ProjectionsVJP(ctx, x,
                              {{.w = w,
                                .adapter = adapter,
                                .u = u,
                                .dy = dy,
                                .dw = dw,
                                .dbias = dbias,
                                .da = da,
                                .db = db,
                                .precision = precision}},
                              dx);
         });

  Define(module, "multi_head_matmul",
         [](Ctx ctx, InStack w, In x, Out y) { cf::MultiHeadMatMul(ctx, w, x, y); });
  Define(module, "multi_head_matmul_vjp", [](Ctx ctx, InStack w, In x, In dy, Grad dw, Grad dx) {
    cf::MultiHeadMatMulVJP(ctx, w, x, dy, dw, dx);
  });

  Define(module, "block_diagonal_matmul", [](Ctx ctx, InStack w, In x, In bias, Out y) {
    cf::BlockDiagonalMatMul(ctx, w, bias, x, y);
  });
  Define(module, "block_diagonal_matmul_vjp",
         [](Ctx ctx, InStack w, In x, In dy, Grad dw, Grad dbias, Grad dx) {
           cf::BlockDiagonalMatMulVJP(ctx, w, x, dy, dw, dbias, dx);
         });

  Define(module, "batched_matmul",
         [](Ctx ctx, InStack a, InStack b, float scale, bool transposed, Stack<Out> y) {
           if (transposed) return cf::BatchedMatMul(ctx, scale, a, b, y, cf::kTransposed);
           cf::BatchedMatMul(ctx, scale, a, b, y);
         });
  Define(module, "batched_matmul_vjp",
         [](Ctx ctx, InStack a, InStack b, InStack dy, float scale, bool transposed, Grad da,
            Grad db) {
           if (transposed)
             return cf::BatchedMatMulVJP(ctx, scale, a, b, dy, da, db, cf::kTransposed);
           cf::BatchedMatMulVJP(ctx, scale, a, b, dy, da, db);
         });

  Define(module, "embedding",
         [](Ctx ctx, const cf::Weights& table, Tokens tokens, float scale, Out y) {
           cf::Embedding(ctx, table, tokens, y, {.scale = scale});
         });
  Define(module, "embedding_vjp",
         [](Ctx ctx, Tokens tokens, In dy, float scale, cf::Token padding, Grad dtable) {
           cf::EmbeddingVJP(ctx, tokens, dy, dtable, {.scale = scale, .padding_token = padding});
         });
}

}  // namespace binding
