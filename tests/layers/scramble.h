// Giving a list of parameters telling values, and reading its gradients back.

#ifndef CONTRAFLOW_TESTS_LAYERS_SCRAMBLE_H_
#define CONTRAFLOW_TESTS_LAYERS_SCRAMBLE_H_

#include <cmath>
#include <map>
#include <string>

#include "contraflow/layers/parameters.h"
#include "tests/support/expect.h"

namespace contraflow::test {

// Fresh unit gains, zero biases and zero adapters would hide wrong gradients. Activations stay near
// unit size, as in a real model, and the values depend on the names alone.
inline void Scramble(Parameters& parameters) {
  parameters.Initialize(0);
  for (Parameter& parameter : parameters) {
    const bool gain = NameMatches("*norm.weight", parameter.name()) ||
                      NameMatches("layer_scalar", parameter.name());
    const bool small = parameter.rows() == 1 || NameMatches("lora_B", parameter.name());
    testing::FillNormal(parameter.value(), Random().Fork(parameter.name()),
                        small ? 0.25f : 1 / std::sqrt(static_cast<float>(parameter.cols())),
                        gain ? parameter.value().Get(0, 0) : 0);
  }
}

// By name: the gradient of each parameter that has one, and maybe "loss".
using Outcome = std::map<std::string, Values>;

inline Outcome GradientsOf(const Parameters& parameters) {
  Outcome gradients;
  for (const Parameter& parameter : parameters) {
    if (!parameter.has_gradient()) continue;
    gradients[parameter.name()] =
        MatrixView<const float>(parameter.gradient().data(), parameter.rows(), parameter.cols());
  }
  return gradients;
}

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_LAYERS_SCRAMBLE_H_
