// Twins of the ops that treat each element alone.

#ifndef CONTRAFLOW_TESTING_TWINS_POINTWISE_H_
#define CONTRAFLOW_TESTING_TWINS_POINTWISE_H_

#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <numbers>

#include "contraflow/core/activation.h"
#include "contraflow/core/random.h"
#include "contraflow/ops/activation.h"
#include "contraflow/testing/array.h"
#include "contraflow/testing/twins/scalar.h"

namespace contraflow::testing::twin {

template <class T>
Array<T> Scale(double factor, Array<T> x) {
  for (T& value : x) value *= factor;
  return x;
}

template <class T>
Array<T> Add(Array<T> a, const Array<T>& b) {
  detail::RequireSameShape("twin::Add", a, b);
  for (size_t i = 0; i < a.size(); ++i) a[i] += b[i];
  return a;
}

template <class T>
Array<T> Multiply(Array<T> a, const Array<T>& b) {
  detail::RequireSameShape("twin::Multiply", a, b);
  for (size_t i = 0; i < a.size(); ++i) a[i] *= b[i];
  return a;
}

template <class T>
Array<T> Activate(Activation f, Array<T> x) {
  const double root_two_over_pi = std::sqrt(2 / std::numbers::pi);
  for (T& v : x) {
    switch (f) {
      case Activation::kGeluTanh:
        v *= 0.5 * (1.0 + std::tanh(root_two_over_pi * (v + 0.044715 * v * v * v)));
        break;
      case Activation::kGeluErf:
        v *= 0.5 * (1.0 + detail::scalar::Erf(v / std::numbers::sqrt2));
        break;
      case Activation::kSilu:
        v *= detail::scalar::Sigmoid(v);
        break;
      case Activation::kTanh:
        v = std::tanh(v);
        break;
      case Activation::kSigmoid:
        v = detail::scalar::Sigmoid(v);
        break;
      case Activation::kRelu:
        v = std::real(v) <= 0 ? T{0} : v;
        break;
      case Activation::kReluSquared:
        v = std::real(v) <= 0 ? T{0} : v * v;
        break;
    }
  }
  return x;
}

template <class T>
Array<T> GatedActivate(Activation f, const Array<T>& a, const Array<T>& b) {
  return Multiply(Activate(f, a), b);
}

template <class T>
Array<T> Gelu(const Array<T>& x, GeluForm form = GeluForm::kTanh) {
  return Activate(form == GeluForm::kErf ? Activation::kGeluErf : Activation::kGeluTanh, x);
}

template <class T>
Array<T> GatedGelu(const Array<T>& a, const Array<T>& b, GeluForm form = GeluForm::kTanh) {
  return Multiply(Gelu(a, form), b);
}

template <class T>
Array<T> Silu(const Array<T>& x) {
  return Activate(Activation::kSilu, x);
}

template <class T>
Array<T> GatedSilu(const Array<T>& a, const Array<T>& b) {
  return Multiply(Silu(a), b);
}

template <class T>
Array<T> Tanh(const Array<T>& x) {
  return Activate(Activation::kTanh, x);
}

template <class T>
Array<T> Sigmoid(const Array<T>& x) {
  return Activate(Activation::kSigmoid, x);
}

template <class T>
Array<T> Relu(const Array<T>& x) {
  return Activate(Activation::kRelu, x);
}

template <class T>
Array<T> ReluSquared(const Array<T>& x) {
  return Activate(Activation::kReluSquared, x);
}

template <class T>
Array<T> Exp(Array<T> x) {
  for (T& value : x) value = std::exp(value);
  return x;
}

template <class T>
Array<T> Log(Array<T> x) {
  for (T& value : x) value = std::log(value);
  return x;
}

template <class T>
Array<T> Sqrt(Array<T> x) {
  for (T& value : x) value = std::sqrt(value);
  return x;
}

template <class T>
Array<T> Reciprocal(Array<T> x) {
  for (T& value : x) value = 1.0 / value;
  return x;
}

template <class T>
Array<T> LogSigmoid(Array<T> x) {
  for (T& value : x) value = -detail::scalar::Softplus(-value);
  return x;
}

template <class T>
Array<T> Softcap(double cap, Array<T> x) {
  for (T& value : x) value = detail::scalar::Softcap(cap, value);
  return x;
}

template <class T>
Array<T> Dropout(const DropoutMask& mask, Array<T> x) {
  for (size_t row = 0; row < x.rows(); ++row) {
    for (uint32_t col = 0; col < x.cols(); ++col) {
      x(row, col) *= mask.Keeps(row, col) ? 1 / (1.0 - mask.rate) : 0.0;
    }
  }
  return x;
}

}  // namespace contraflow::testing::twin

#endif  // CONTRAFLOW_TESTING_TWINS_POINTWISE_H_
