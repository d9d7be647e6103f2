// The pointwise nonlinearities, by name, so that a config can choose one.

#ifndef CONTRAFLOW_CORE_ACTIVATION_H_
#define CONTRAFLOW_CORE_ACTIVATION_H_

#include <cstdint>

namespace contraflow {

enum class Activation : uint8_t {
  kGeluTanh,  // x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3)))
  kGeluErf,   // x/2 (1 + erf(x / sqrt(2)))
  kSilu,      // x sigmoid(x)
  kTanh,
  kSigmoid,
  kRelu,  // max(x, 0); its slope at 0 is 0
  kReluSquared,
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_ACTIVATION_H_
