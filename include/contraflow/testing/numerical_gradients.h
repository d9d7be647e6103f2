// The gradients of a scalar function of some tensors, found from its values alone.

#ifndef CONTRAFLOW_TESTING_NUMERICAL_GRADIENTS_H_
#define CONTRAFLOW_TESTING_NUMERICAL_GRADIENTS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "contraflow/core/element.h"
#include "contraflow/core/random.h"
#include "contraflow/testing/array.h"
#include "contraflow/testing/gradient_report.h"

namespace contraflow::testing {

enum class Method : uint8_t {
  // Im f(x + ih) / h: exact to double's rounding. The function must take Array<Complex>.
  kComplexStep,
  // (f(x + h) - f(x - h)) / 2h: for any function of Array<double>.
  kCentralDifference,
};

struct CheckOptions {
  double tolerance = 1e-5;  // of the relative error
  // Errors are relative to at least this: for a tensor whose true gradient is zero.
  double floor = 0;
  // Each element costs a call. Of a larger tensor, this many are picked at random, and the slope
  // along one random direction covers the rest.
  size_t max_elements = 4096;
  double step = 1e-5;  // of central differences; about 1e-2 suits a function that rounds to f32
  uint64_t seed = 0;
};

}  // namespace contraflow::testing

namespace contraflow::detail {

// Up to `most` of the indices below `count`, in a random order.
inline std::vector<size_t> SampleIndices(Random random, size_t count, size_t most) {
  std::vector<size_t> indices(count);
  std::iota(indices.begin(), indices.end(), size_t{0});
  random.Shuffle(std::span(indices));
  indices.resize(std::min(count, most));
  return indices;
}

// Each element is 1 or -1.
inline std::vector<double> RandomDirection(Random random, size_t count) {
  const Random signs = random.Fork("direction");
  std::vector<double> direction(count);
  for (size_t i = 0; i < count; ++i) direction[i] = signs.Below(i, 2) != 0 ? 1 : -1;
  return direction;
}

// Holds a point, and measures a function's slope there.
template <testing::Method kMethod, class Function>
class Differentiator {
  static constexpr bool kComplex = kMethod == testing::Method::kComplexStep;
  using Number = std::conditional_t<kComplex, testing::Complex, double>;

 public:
  Differentiator(const Function& function, const std::vector<testing::Array<double>>& point,
                 double step)
      : function_(function), point_(point.begin(), point.end()), step_(step) {}

  // Along `direction`, which starts at element `first` of `tensor`.
  double Slope(size_t tensor, size_t first, std::span<const double> direction) {
    const std::span<Number> moved(&point_[tensor][first], direction.size());
    const std::vector<Number> origin(moved.begin(), moved.end());
    const auto value_after = [&](Number step) -> Number {
      for (size_t i = 0; i < moved.size(); ++i) moved[i] += step * direction[i];
      const Number value = function_(std::as_const(point_));
      std::copy(origin.begin(), origin.end(), moved.begin());
      return value;
    };
    if constexpr (kComplex) {
      constexpr double kStep = 1e-30;
      return value_after({0, kStep}).imag() / kStep;
    } else {
      return (value_after(step_) - value_after(-step_)) / (2 * step_);
    }
  }

 private:
  const Function& function_;
  std::vector<testing::Array<Number>> point_;
  double step_;
};

inline double RelativeError(double claimed, double numerical, double scale) {
  constexpr double kHuge = std::numeric_limits<double>::max();
  if (!IsFinite(claimed) || !IsFinite(numerical)) return kHuge;
  if (claimed == numerical) return 0;
  return scale > 0 ? std::abs(claimed - numerical) / scale : kHuge;
}

}  // namespace contraflow::detail

namespace contraflow::testing {

// One tensor's numerical gradient. Measured once, it can judge any number of claimed gradients.
class NumericalGradient {
 public:
  // Of `function(point)`, a scalar, with respect to `point[tensor]`.
  template <Method kMethod = Method::kComplexStep, class Function>
  static NumericalGradient Measure(const Function& function,
                                   const std::vector<Array<double>>& point, size_t tensor,
                                   const CheckOptions& options = {}) {
    detail::Differentiator<kMethod, Function> differentiator(function, point, options.step);
    NumericalGradient result(point.at(tensor), options, Random(options.seed).Fork(tensor));
    const double unit[] = {1};
    for (const size_t index : result.measured_) {
      result.slopes_[index] = differentiator.Slope(tensor, index, unit);
    }
    if (!result.direction_.empty()) {
      result.slope_along_direction_ = differentiator.Slope(tensor, 0, result.direction_);
    }
    return result;
  }

  TensorReport Judge(const std::string& name, const Array<double>& claimed) const {
    detail::RequireSameShape(("the gradient of " + name).c_str(), claimed, slopes_);
    const double scale = Scale(claimed);
    TensorReport report = {name};
    const auto consider = [&](size_t index, double numerical) {
      const double error = detail::RelativeError(claimed[index], numerical, scale);
      if (error < report.error) return;
      const size_t cols = claimed.cols();
      report = {name,           error <= options_.tolerance,
                error,          false,
                index / cols,   index % cols,
                claimed[index], numerical};
    };
    for (const size_t index : measured_) consider(index, slopes_[index]);
    if (direction_.empty() || !report.ok) return report;

    // A sum with random signs is about as large as the root of the sum of the squares, and so is
    // the sum of the errors.
    const double slope =
        std::inner_product(claimed.begin(), claimed.end(), direction_.begin(), 0.0);
    const double norm =
        std::sqrt(std::inner_product(claimed.begin(), claimed.end(), claimed.begin(), 0.0));
    const double error =
        detail::RelativeError(slope, slope_along_direction_, std::max(norm, options_.floor));
    if (error <= report.error) return report;
    return {name, error <= options_.tolerance, error, true, 0, 0, slope, slope_along_direction_};
  }

 private:
  NumericalGradient(const Array<double>& value, const CheckOptions& options, Random random)
      : options_(options), slopes_(value.rows(), value.cols()), measured_(value.size()) {
    std::iota(measured_.begin(), measured_.end(), size_t{0});
    if (value.size() <= options.max_elements) return;
    measured_ = detail::SampleIndices(random, value.size(), options.max_elements);
    direction_ = detail::RandomDirection(random, value.size());
  }

  // A sample may miss the largest element. The claim stands in for it, and the direction checks
  // the claim.
  double Scale(const Array<double>& claimed) const {
    double scale = options_.floor;
    for (const double value : direction_.empty() ? slopes_ : claimed) {
      if (IsFinite(value)) scale = std::max(scale, std::abs(value));
    }
    return scale;
  }

  CheckOptions options_;
  Array<double> slopes_;
  std::vector<size_t> measured_;
  std::vector<double> direction_;  // empty if every element was measured
  double slope_along_direction_ = 0;
};

}  // namespace contraflow::testing

#endif  // CONTRAFLOW_TESTING_NUMERICAL_GRADIENTS_H_
