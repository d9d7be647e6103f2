// Checks the gradients that a backward pass has left in a list of parameters, against a twin. A
// trained parameter that has no gradient claims zeros. Frozen ones are not checked.

#ifndef CONTRAFLOW_TESTING_CHECK_PARAMETERS_H_
#define CONTRAFLOW_TESTING_CHECK_PARAMETERS_H_

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/layers/parameters.h"
#include "contraflow/testing/check_gradients.h"

namespace contraflow::testing {

// What a twin of a network takes: the value of each parameter, by its name.
template <class T>
using NamedArrays = std::map<std::string, Array<T>>;

}  // namespace contraflow::testing

namespace contraflow::detail {

inline testing::Array<double> ClaimedGradient(const Parameter& parameter) {
  testing::Array<double> claimed(parameter.rows(), parameter.cols());
  std::ranges::copy(parameter.gradient(), claimed.begin());
  return claimed;
}

inline void RequireSomeTrained(const Parameters& parameters) {
  Require(!std::ranges::all_of(parameters, &Parameter::frozen),
          "there is no trained parameter to check");
}

}  // namespace contraflow::detail

namespace contraflow::testing {

// Against a twin: `loss` takes NamedArrays, of Complex unless the method is another, and returns a
// scalar.
template <Method kMethod = Method::kComplexStep, class Function>
GradientReport CheckParameters(const Function& loss, const Parameters& parameters,
                               const CheckOptions& options = {}) {
  detail::RequireSomeTrained(parameters);
  std::vector<Array<double>> point;
  for (const Parameter& parameter : parameters) point.emplace_back(parameter.weights());
  const auto of_list = [&]<class T>(const std::vector<Array<T>>& arrays) {
    NamedArrays<T> named;
    for (size_t i = 0; i < arrays.size(); ++i) named[parameters[i].name()] = arrays[i];
    return loss(std::as_const(named));
  };
  GradientReport report;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].frozen()) continue;
    report.tensors.push_back(
        NumericalGradient::Measure<kMethod>(of_list, point, i, options)
            .Judge(parameters[i].name(), detail::ClaimedGradient(parameters[i])));
  }
  return report;
}

}  // namespace contraflow::testing

#endif  // CONTRAFLOW_TESTING_CHECK_PARAMETERS_H_
