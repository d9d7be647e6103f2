// What parameters and ops know of a file in which frozen weights lie.

#ifndef CONTRAFLOW_CORE_MAPPED_SOURCE_H_
#define CONTRAFLOW_CORE_MAPPED_SOURCE_H_

#include "contraflow/core/any_view.h"

namespace contraflow::detail {

class MappedSource {
 public:
  virtual ~MappedSource() = default;

  virtual void RequireUnchanged() const = 0;
  // Takes dense elements out of memory until they are read again.
  virtual void Evict(AnyConstView elements) const = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_MAPPED_SOURCE_H_
