// Judges a case on every target. Dense f32 results are compared with the twin and its numerical
// gradients. Every other way to store the tensors must then agree with dense f32, in each element.

#ifndef CONTRAFLOW_TESTS_SUPPORT_EXPECT_CORRECT_H_
#define CONTRAFLOW_TESTS_SUPPORT_EXPECT_CORRECT_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/contexts.h"
#include "tests/support/trial.h"

namespace contraflow::test {

// The contexts of one target. They live as long as the program, because scratch is slow to map.
struct Rig {
  static Executor* Threads(size_t count) {
    static std::map<size_t, std::unique_ptr<detail::ThreadPool>> pools;
    if (!pools[count])
      pools[count] = std::make_unique<detail::ThreadPool>(count, detail::CpuAllowance().Whole());
    return pools[count].get();
  }

  explicit Rig(const std::string& target)
      : alone(Options(target, nullptr)),
        shuffled(Options(target, &shuffler)),
        two(Options(target, Threads(2))),
        five(Options(target, Threads(5))) {}

  static ContextOptions Options(const std::string& target, Executor* executor) {
    return {
        .threads = 1, .target = target, .executor = executor, .matrix_library = TestedLibrary()};
  }

  void Choose(Bf16Method method) {
    for (Context* ctx : {&alone, &shuffled, &two, &five}) {
      StateOf(*ctx).bf16_method = method;
      StateOf(*ctx).product_kernels = {};
    }
  }

  // Runs on one thread, and on others to see that they give the same bits.
  Results RunAtEachThreadCount(Trial& trial) {
    if (TestsALibrary()) {
      // A library keeps its bits only among as many workers.
      ShufflingExecutor other(5);
      Context ctx(Options(std::string(five.target()), &other));
      Results on_five = trial.Run(five);
      ExpectSameBits(trial.Run(ctx), on_five, "on 5 workers in another order");
      return on_five;
    }
    Results results = trial.Run(alone);
    const size_t regions = shuffler.regions();
    ExpectSameBits(trial.Run(shuffled), results, "with shuffled tasks");
    if (shuffler.regions() != regions) {
      ExpectSameBits(trial.Run(two), results, "on 2 threads");
      ExpectSameBits(trial.Run(five), results, "on 5 threads");
    }
    return results;
  }

  ShufflingExecutor shuffler{11};
  Context alone, shuffled, two, five;
};

inline void ForEachRig(const std::function<void(Rig&)>& check) {
  static std::map<std::string, Rig> rigs;
  for (const std::string& target : TestedTargets()) {
    SCOPED_TRACE("on " + target);
    Rig& rig = rigs.try_emplace(target, target).first->second;
    rig.Choose(Bf16Method::kAuto);
    check(rig);
    // One target's account of a fault is enough.
    if (::testing::Test::HasFailure()) return;
  }
}

// Keeps the largest error of the running test, for --gtest_output.
inline void RecordError(const std::string& property, double error) {
  static std::map<std::pair<const void*, std::string>, double> errors;
  double& largest = errors[{::testing::UnitTest::GetInstance()->current_test_info(), property}];
  largest = std::max(largest, error);
  ::testing::Test::RecordProperty(property, Concat(largest));
}

// What the twin says of a trial's values.
class Truth {
 public:
  Truth(const OpCase& op, const Trial& trial) : op_(op) {
    const std::vector<Values> point = trial.StartOf(Role::kInput);
    const std::vector<Values> upstream = trial.StartOf(Role::kUpstream);
    outputs_ = op.twin(point);
    const auto loss = [&](const Twin::List<testing::Complex>& inputs) {
      const auto outputs = op.twin(inputs);
      testing::Complex sum = 0;
      for (size_t i = 0; i < outputs.size(); ++i) sum += testing::Project(outputs[i], upstream[i]);
      return sum;
    };
    constexpr size_t kBudget = 2'000'000;
    size_t cost = op.cost + 1;
    for (const Values& input : point) cost += 8 * input.size();
    const testing::CheckOptions options = {.tolerance = kOpTolerance,
                                           .floor = op.floor,
                                           .max_elements = std::max<size_t>(kBudget / cost, 2)};
    for (size_t i = 0; i < point.size(); ++i) {
      gradients_.push_back(testing::NumericalGradient::Measure(loss, point, i, options));
    }
  }

  void Judge(const Results& results) const {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const std::string& name = op_.outputs[i].name;
      const Values& actual = results.at(name);
      ASSERT_TRUE(Near(actual, outputs_[i], kOpTolerance, op_.floor)) << name;
      const double difference = Largest(twin::Add(actual, twin::Scale(-1, outputs_[i])));
      if (difference > 0) {
        RecordError("forward_error", difference / std::max(Largest(outputs_[i]), op_.floor));
      }
    }
    for (size_t i = 0; i < gradients_.size(); ++i) {
      const std::string name = "d" + op_.inputs[i].name;
      const testing::TensorReport report = gradients_[i].Judge(name, results.at(name));
      EXPECT_TRUE(report.ok) << report.ToString();
      RecordError("gradient_error", report.error);
    }
  }

 private:
  const OpCase& op_;
  std::vector<Values> outputs_;
  std::vector<testing::NumericalGradient> gradients_;
};

// The distance between neighbouring values of a type, relative to them.
constexpr double SpacingOf(ElementType type) {
  switch (type) {
    case ElementType::kF32:
      return 0;
    case ElementType::kBF16:
      return 0x1p-7;
    case ElementType::kF16:
      return 0x1p-10;
  }
  detail::Unreachable();
}

// `results` of `trial` equal `dense`, but for accumulation and the rounding that its types allow.
inline void ExpectAgreement(const OpCase& op, Trial& trial, const Results& results,
                            const Results& dense) {
  double rounding = 0;  // of values on the way
  for (const Trial::Slot& slot : trial.slots()) {
    const ElementType type = slot.view.type();
    const bool read_back = slot.role == Role::kOutput && slot.used;
    if (read_back || (op.rounds_to_bf16 && type == ElementType::kBF16)) {
      rounding = std::max(rounding, 4 * SpacingOf(type));
    }
  }
  for (const auto& [name, values] : results) {
    const Trial::Slot& slot = trial.slot(name);
    const Values expected = slot.mode == GradientMode::kAccumulate
                                ? twin::Add(dense.at(name), slot.start)
                                : dense.at(name);
    const ElementType type = slot.view.type();
    const double smallest_normal = type == ElementType::kF16 ? 0x1p-14 : 0;
    const double stores = op.stores_in_steps ? 4 : 1;
    EXPECT_TRUE(Near(values, expected, kOpTolerance / 2 + stores * SpacingOf(type) / 2 + rounding,
                     std::max({op.floor, smallest_normal, Largest(dense.at(name))})))
        << name << " in " << NameOf(type)
        << (slot.mode == GradientMode::kAccumulate ? ", accumulated" : "");
  }
}

inline void ExpectCorrectInF32(const OpCase& op, Dice& dice) {
  const auto any_mode = [&] { return static_cast<GradientMode>(dice.Between(0, 2)); };
  Trial dense(op);
  Trial accumulating(op, {.padded = true, .mode = [] { return GradientMode::kAccumulate; }});
  Trial mixed(op, {.padded = true, .mode = any_mode});
  const Truth truth(op, dense);
  ForEachRig([&](Rig& rig) {
    const Results results = rig.RunAtEachThreadCount(dense);
    truth.Judge(results);
    SCOPED_TRACE("with padded rows");
    ExpectAgreement(op, accumulating, accumulating.Run(rig.alone), results);
    ExpectAgreement(op, mixed, mixed.Run(rig.shuffled), results);
  });
}

inline void ExpectCorrectInNarrowTypes(const OpCase& op, Dice& dice) {
  const auto reads = [](ElementType type) {
    return [type](Role role) {
      return role == Role::kInput || role == Role::kUpstream ? type : ElementType::kF32;
    };
  };
  const auto all = [](ElementType type) { return [type](Role) { return type; }; };
  const auto any_type = [&](Role) { return static_cast<ElementType>(dice.Between(0, 2)); };
  const auto any_mode = [&] { return static_cast<GradientMode>(dice.Between(0, 2)); };
  Trial dense(op, {.rounded = true});
  Trial from_bf16(op, {.padded = true, .rounded = true, .type = reads(ElementType::kBF16)});
  Trial all_bf16(op, {.rounded = true, .type = all(ElementType::kBF16)});
  Trial all_f16(op, {.rounded = true, .type = all(ElementType::kF16)});
  Trial mixed(op, {.padded = true, .rounded = true, .type = any_type, .mode = any_mode});
  ForEachRig([&](Rig& rig) {
    const Results results = dense.Run(rig.alone);
    ExpectAgreement(op, all_f16, all_f16.Run(rig.alone), results);
    for (const Bf16Method method : {Bf16Method::kDot, Bf16Method::kWiden}) {
      SCOPED_TRACE(method == Bf16Method::kDot ? "with kDot" : "with kWiden");
      rig.Choose(method);
      ExpectAgreement(op, from_bf16, from_bf16.Run(rig.alone), results);
      const Results narrow = all_bf16.Run(rig.alone);
      ExpectAgreement(op, all_bf16, narrow, results);
      if (TestsALibrary()) {
        ExpectAgreement(op, all_bf16, all_bf16.Run(rig.shuffled), results);
      } else {
        ExpectSameBits(all_bf16.Run(rig.shuffled), narrow, "in bf16 with shuffled tasks");
      }
      SCOPED_TRACE("with mixed types");
      ExpectAgreement(op, mixed, mixed.Run(rig.alone), results);
      // Only products have a method.
      if (op.cost == 0) break;
    }
  });
}

inline void ExpectCorrect(const OpCase& op) {
  if (::testing::Test::HasFailure()) return;
  SCOPED_TRACE(op.name);
  Dice dice(Random().Fork(op.name).Bits(0));
  ExpectCorrectInF32(op, dice);
  if (!::testing::Test::HasFailure()) ExpectCorrectInNarrowTypes(op, dice);
}

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_SUPPORT_EXPECT_CORRECT_H_
