// How a row op chooses between its general kernel and the one for short static rows.

#ifndef CONTRAFLOW_OPS_SHORT_ROWS_H_
#define CONTRAFLOW_OPS_SHORT_ROWS_H_

#include <cstddef>
#include <type_traits>

#include "contraflow/simd/args/short_rows.h"
#include "contraflow/simd/launch.h"

namespace contraflow::detail {

template <class T>
inline constexpr size_t kColsOf = std::remove_cvref_t<T>::kCols;

// `kCols` is the static length of a row, or kDynamic.
template <size_t kCols, class Args>
void LaunchRows(Runner auto& ctx, const char* op, const Args& args) {
  if constexpr (kCols != 0 && kCols <= kShortRow) {
    if (IsShort(args)) return Launch(ctx, op, ShortRows<Args>{args, {}});
  }
  Launch(ctx, op, args);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_OPS_SHORT_ROWS_H_
