// Checks the gradients in a list of parameters against finite differences of the real forward pass.
// That runs in f32, so each slope is known only as far as the loss's own noise allows. The check
// measures that noise, and takes the largest step that the loss's curvature permits.

#ifndef CONTRAFLOW_TESTING_CHECK_BY_DIFFERENCES_H_
#define CONTRAFLOW_TESTING_CHECK_BY_DIFFERENCES_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "contraflow/core/loss.h"
#include "contraflow/testing/check_parameters.h"
#include "contraflow/testing/numerical_gradients.h"

namespace contraflow {

namespace testing {

struct DifferenceOptions {
  double tolerance = 1e-2;   // of the relative error; a forward pass in f32 allows little better
  double step = 1e-2;        // the first; where that does not settle it, from 1/64 to 64 times it
  size_t max_elements = 64;  // as in CheckOptions; each costs at least two forward passes
  uint64_t seed = 0;
};

}  // namespace testing

namespace detail {

// Moves one parameter in place. It puts the value back bit for bit, and also the gradient, which a
// forward function may add to.
class MovedParameter {
 public:
  MovedParameter(Parameter& parameter, Random random)
      : parameter_(&parameter),
        values_(parameter.value().As<float>().data(), parameter.size()),
        origin_(values_.begin(), values_.end()),
        claimed_(ClaimedGradient(parameter)),
        had_gradient_(parameter.has_gradient()),
        random_(random),
        signs_(RandomDirection(random, parameter.size())) {}
  MovedParameter(const MovedParameter&) = delete;
  MovedParameter& operator=(const MovedParameter&) = delete;
  ~MovedParameter() {
    Move(0, signs_, 0);
    parameter_->ClearGradient();
    if (!had_gradient_) return;
    parameter_->NextGradient();
    std::ranges::transform(claimed_, parameter_->gradient().begin(),
                           [](double claim) { return static_cast<float>(claim); });
  }

  const std::string& name() const { return parameter_->name(); }
  const testing::Array<double>& claimed() const { return claimed_; }
  std::span<const double> signs() const { return signs_; }  // a random direction

  std::vector<size_t> SomeElements(size_t most) const {
    return SampleIndices(random_, values_.size(), most);
  }

  // To `step` from the origin along `direction`, which starts at element `first`.
  void Move(size_t first, std::span<const double> direction, double step) {
    for (size_t i = first; i < first + direction.size(); ++i)
      values_[i] =
          step == 0 ? origin_[i] : static_cast<float>(origin_[i] + step * direction[i - first]);
  }

 private:
  Parameter* parameter_;
  std::span<float> values_;
  std::vector<float> origin_;
  testing::Array<double> claimed_;
  bool had_gradient_;
  Random random_;
  std::vector<double> signs_;
};

// The deviation of the loss's rounding. Along a short line, fourth differences take out all that is
// smooth. The line grows until the loss moves by far more than that, so that all roundings change.
template <class Function>
double NoiseOf(const Function& loss, std::deque<MovedParameter>& parameters, double step) {
  constexpr size_t kPoints = 20;
  constexpr double kGainOfFourthDifferences = 1 + 16 + 36 + 16 + 1;
  double noise = 0;
  for (const double spacing : {step / 4096, step / 512, step / 64, step / 8}) {
    std::vector<double> values;
    while (values.size() < kPoints) {
      for (MovedParameter& parameter : parameters)
        parameter.Move(0, parameter.signs(), spacing * static_cast<double>(values.size()));
      values.push_back(loss());
    }
    const double range = std::ranges::max(values) - std::ranges::min(values);
    for (int order = 0; order < 4; ++order) {
      std::adjacent_difference(values.begin(), values.end(), values.begin());
      values.erase(values.begin());
    }
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    if (!IsFinite(squares)) break;
    noise = std::sqrt(squares / kGainOfFourthDifferences / static_cast<double>(values.size()));
    if (range > 30 * noise) break;
  }
  for (MovedParameter& parameter : parameters) parameter.Move(0, parameter.signs(), 0);
  return noise;
}

struct MeasuredSlope {
  double value = 0;
  double doubt = 0;  // how far off it may be
  double bend = 0;   // half the difference between the slopes ahead and behind
};

// The least doubtful of a series of steps. Each is held against the next larger: curvature makes
// their slopes differ, and a kink, as of ReLU, gives a bend that does not grow with the step.
template <class Function>
MeasuredSlope BestSlope(const Function& slope_at, double step) {
  std::optional<MeasuredSlope> best;
  MeasuredSlope slope = slope_at(step / 64);
  for (const double factor : {1 / 16.0, 1 / 4.0, 1.0, 4.0, 16.0, 64.0}) {
    const MeasuredSlope larger = slope_at(factor * step);
    if (!IsFinite(larger.value)) break;
    slope.doubt +=
        std::abs(larger.value - slope.value) / 2 + 2 * std::abs(slope.bend - larger.bend / 4);
    if (best && std::abs(slope.value - best->value) > slope.doubt + best->doubt) break;
    if (!best || slope.doubt < best->doubt) best = slope;
    slope = larger;
  }
  return best.value_or(slope);
}

// Judges the claims of one parameter. Large steps see faint slopes, but kinks mislead a few of
// them. So their verdict counts only where a third of the clear slopes agree with it. A single
// claim is wrong only if the smallest step says so too.
template <class Function>
class DifferenceJudge {
 public:
  DifferenceJudge(MovedParameter& parameter, const Function& loss, double at_origin, double noise,
                  const testing::DifferenceOptions& options)
      : parameter_(parameter),
        loss_(loss),
        at_origin_(at_origin),
        noise_(noise),
        options_(options) {}

  testing::TensorReport Judge() {
    double largest = 0, squares = 0;
    for (const double claim : parameter_.claimed()) {
      if (!IsFinite(claim)) continue;
      largest = std::max(largest, std::abs(claim));
      squares += claim * claim;
    }
    const double unit[] = {1};
    for (const size_t index : parameter_.SomeElements(options_.max_elements))
      Probe(index, unit, largest);
    // This covers the other elements, and has a larger slope than any one.
    if (cautious_.ok && parameter_.signs().size() > 1)
      Probe(0, parameter_.signs(), std::sqrt(squares));
    testing::TensorReport report = 3 * disputed_ >= clear_ ? worst_ : cautious_;
    report.too_small = report.ok && clear_ == 0;
    return report;
  }

 private:
  MeasuredSlope Slope(size_t first, std::span<const double> direction, double step) {
    parameter_.Move(first, direction, step);
    const double ahead = loss_();
    parameter_.Move(first, direction, -step);
    const double behind = loss_();
    parameter_.Move(first, direction, 0);
    return {.value = (ahead - behind) / (2 * step),
            .doubt = 4 * noise_ / step,
            .bend = (ahead + behind - 2 * at_origin_) / (2 * step)};
  }

  void Probe(size_t first, std::span<const double> direction, double scale) {
    const testing::Array<double>& claimed = parameter_.claimed();
    const double claim =
        std::inner_product(direction.begin(), direction.end(), &claimed[first], 0.0);
    const auto slope_at = [&](double step) { return Slope(first, direction, step); };
    const auto verdict = [&](const MeasuredSlope& slope) {
      const double error =
          RelativeError(claim, slope.value,
                        std::max(scale, std::abs(slope.value)) + slope.doubt / options_.tolerance);
      return testing::TensorReport{
          parameter_.name(),      error <= options_.tolerance, error, direction.size() > 1,
          first / claimed.cols(), first % claimed.cols(),      claim, slope.value};
    };
    MeasuredSlope slope = slope_at(options_.step);
    const double gap = std::abs(slope.value - claim);
    if (!IsFinite(gap) || gap + slope.doubt > options_.tolerance * scale)
      slope = BestSlope(slope_at, options_.step);
    testing::TensorReport report = verdict(slope);
    clear_ += !report.ok || 2 * slope.doubt < std::abs(slope.value);
    disputed_ += !report.ok;
    if (report.error >= worst_.error) worst_ = report;
    if (!report.ok) {
      MeasuredSlope nearest = slope_at(options_.step / 64);
      nearest.doubt += 2 * std::abs(nearest.bend);
      if (verdict(nearest).ok) report = verdict(nearest);
    }
    if (report.error >= cautious_.error) cautious_ = report;
  }

  MovedParameter& parameter_;
  const Function& loss_;
  double at_origin_, noise_;
  testing::DifferenceOptions options_;
  testing::TensorReport worst_ = {parameter_.name()}, cautious_ = worst_;
  size_t clear_ = 0, disputed_ = 0;
};

}  // namespace detail

namespace testing {

// `forward()` returns the summed loss, as a Loss, a TapeLoss or a number, and must give the same
// for the same parameters.
template <class Function>
GradientReport CheckByDifferences(const Function& forward, Parameters& parameters,
                                  const DifferenceOptions& options = {}) {
  detail::RequireSomeTrained(parameters);
  detail::Require(options.step > 0 && options.tolerance > 0,
                  "CheckByDifferences: the step and the tolerance must be positive");
  std::deque<detail::MovedParameter> moved;
  for (Parameter& parameter : parameters) {
    if (!parameter.frozen())
      moved.emplace_back(parameter, Random(options.seed).Fork(parameter.name()));
  }
  const auto loss = [&]() -> double {
    if constexpr (requires { forward().loss(); }) {
      return forward().loss().sum;
    } else if constexpr (std::is_same_v<decltype(forward()), Loss>) {
      return forward().sum;
    } else {
      return forward();
    }
  };
  const double at_origin = loss();
  detail::Require(IsFinite(at_origin), "CheckByDifferences: the loss is not finite");
  detail::Require(loss() == at_origin,
                  "CheckByDifferences: two forward passes gave different losses; give them the "
                  "same batch and dropout");
  const double noise = detail::NoiseOf(loss, moved, options.step);
  GradientReport report;
  for (detail::MovedParameter& parameter : moved)
    report.tensors.push_back(
        detail::DifferenceJudge(parameter, loss, at_origin, noise, options).Judge());
  return report;
}

}  // namespace testing

}  // namespace contraflow

#endif  // CONTRAFLOW_TESTING_CHECK_BY_DIFFERENCES_H_
