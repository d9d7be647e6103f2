// The largest tile of one kernel on one target, for test_tiles.py to read the assembly of.

#include <utility>

#include "contraflow/simd/build_kernels.h"

#ifdef TILE_TARGET
namespace kernels = contraflow::detail::HWY_STATIC_DISPATCH(TILE_TARGET);
using Kernel = kernels::TILE_KERNEL;

void RunOneTile(const kernels::Block& block, contraflow::detail::Upcoming upcoming) {
  kernels::Tile<Kernel, Kernel::kTileVectors>(
      hwy::TILE_TARGET::ScalableTag<float>(), block, 0, 0, upcoming,
      std::make_index_sequence<Kernel::kTileRows * Kernel::kTileVectors>());
}
#endif
