// A parameter whose extents are in its type. The ops on a tape take one wherever they take a value.

#ifndef CONTRAFLOW_AUTODIFF_STATIC_PARAMETER_H_
#define CONTRAFLOW_AUTODIFF_STATIC_PARAMETER_H_

#include <cstddef>
#include <string>
#include <utility>

#include "contraflow/autodiff/value.h"
#include "contraflow/layers/parameters.h"

namespace contraflow {

// A vector, such as a bias, is one row. Copies name the same parameter.
template <size_t kStaticRows, size_t kStaticCols>
class StaticParameter {
 public:
  static constexpr size_t kRows = kStaticRows;
  static constexpr size_t kCols = kStaticCols;

  // Adds it to `parameters`.
  StaticParameter(Parameters& parameters, std::string name, Initializer initializer)
      : parameter_(&parameters.Add({std::move(name), kRows, kCols, initializer})) {}

  // One that exists already.
  explicit StaticParameter(Parameter& parameter) : parameter_(&parameter) {
    detail::RequireExtents(parameter.name().c_str(), std::as_const(parameter).value(), kRows,
                           kCols);
  }

  Parameter& operator*() const { return *parameter_; }
  Parameter* operator->() const { return parameter_; }

 private:
  Parameter* parameter_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_AUTODIFF_STATIC_PARAMETER_H_
