// Comparing a layer's gradients with those of its formula, which is written with twins.

#ifndef CONTRAFLOW_TESTS_LAYERS_FORMULAS_H_
#define CONTRAFLOW_TESTS_LAYERS_FORMULAS_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "contraflow/testing.h"
#include "contraflow/testing/twins/model.h"
#include "tests/layers/scramble.h"

namespace contraflow::test {

namespace twin = testing::twin;
using Exact = testing::Array<testing::Complex>;
using Named = twin::Weights<testing::Complex>;

inline Matrix<float> Noise(size_t rows, size_t cols, uint64_t seed) {
  Matrix<float> noise(rows, cols);
  testing::FillNormal(noise, Random(seed));
  return noise;
}

inline Exact Affine(const Named& all, const std::string& layer, const Exact& x) {
  return twin::MatMul(all.at(layer + ".weight"), all.at(layer + ".bias"), x);
}

// `loss` finds the parameters and the `inputs` by their names.
inline void ExpectGradientsOf(const std::function<testing::Complex(const Named&)>& loss,
                              const Parameters& parameters,
                              std::vector<testing::CheckedTensor> inputs) {
  for (const Parameter& parameter : parameters) {
    inputs.push_back(
        {parameter.name(), parameter.value(), GradientsOf(parameters).at(parameter.name())});
  }
  const auto of_list = [&](const auto& arrays) {
    Named all;
    for (size_t i = 0; i < inputs.size(); ++i) all[inputs[i].name] = arrays[i];
    return loss(all);
  };
  const auto report = testing::CheckGradients(of_list, inputs, {.max_elements = 8});
  EXPECT_TRUE(report.ok()) << report;
}

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_LAYERS_FORMULAS_H_
