// A row op on a few short rows of f32 takes a kernel of its own, whose loops are unrolled and whose
// buffers are on the stack. This says which calls are so plain.

#ifndef CONTRAFLOW_SIMD_ARGS_SHORT_ROWS_H_
#define CONTRAFLOW_SIMD_ARGS_SHORT_ROWS_H_

#include <cstddef>
#include <initializer_list>

#include "contraflow/simd/args/norm.h"
#include "contraflow/simd/args/row_maps.h"
#include "contraflow/simd/args/softmax.h"

namespace contraflow::detail {

inline constexpr size_t kShortRow = 64;
inline constexpr size_t kMostShortRows = 256;

template <class Args>
struct ShortRows : Args, WithoutScratch {};

// Absent arguments are empty f32 views.
inline bool AreFewRowsOfF32(std::initializer_list<AnyConstView> views) {
  for (const AnyConstView& view : views) {
    if (view.type() != ElementType::kF32 || view.rows() > kMostShortRows || view.cols() > kShortRow)
      return false;
  }
  return true;
}

inline bool HidesNothing(const SoftmaxOptions& options) {
  return options.mask.data() == nullptr && options.lengths.empty();
}

inline bool IsShort(const SoftmaxArgs& args) {
  return HidesNothing(args.options) && AreFewRowsOfF32({args.x, args.y});
}
inline bool IsShort(const SoftmaxVJPArgs& args) {
  return HidesNothing(args.options) && AreFewRowsOfF32({args.y, args.dy, args.dx.view});
}
inline bool IsShort(const CrossEntropyArgs& args) {
  const CrossEntropyOptions& options = args.targets.options;
  return options.soft_targets.empty() && options.softcap == 0 &&
         AreFewRowsOfF32({args.logits, args.dlogits.view});
}
inline bool IsShort(const NormArgs& args) {
  return AreFewRowsOfF32({args.gain, args.bias, args.x, args.y});
}
inline bool IsShort(const NormVJPArgs& args) {
  return AreFewRowsOfF32(
      {args.gain, args.x, args.dy, args.dgain.view, args.dbias.view, args.dx.view});
}
inline bool IsShort(const RowMapArgs& args) {
  return AreFewRowsOfF32({args.x, args.dy, args.out.view});
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_SHORT_ROWS_H_
