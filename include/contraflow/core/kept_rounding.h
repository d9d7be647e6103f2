// The int8 forms of frozen weights, which are made once and kept. The forms for y and for dx take
// as much memory as bf16 does, so they are kept only for weights that lie in a mapped file: those
// can leave memory, and the few rows that still need them read them back.

#ifndef CONTRAFLOW_CORE_KEPT_ROUNDING_H_
#define CONTRAFLOW_CORE_KEPT_ROUNDING_H_

#include <memory>
#include <mutex>

#include "contraflow/core/any_view.h"
#include "contraflow/core/buffer.h"
#include "contraflow/core/mapped_source.h"

namespace contraflow::detail {

// The first product that needs a form makes it. Until then its memory is untouched.
struct KeptRounding {
  std::shared_ptr<const MappedSource> source;
  std::shared_ptr<Buffer> memory;
  AnyView strips;  // laid out as in simd/args/int8_operand.h
  std::mutex making;
  bool made = false;
};

struct KeptRoundings {
  KeptRounding for_y, for_dx;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_KEPT_ROUNDING_H_
