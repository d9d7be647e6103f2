// A small network whose every shape the compiler checks. It learns which quarter of its input is
// the largest, and takes the unrolled kernels for small shapes.

#include <contraflow/tape.h>

#include <algorithm>
#include <array>
#include <cstdio>

namespace cf = contraflow;

constexpr size_t kRows = 32;

int main() {
  cf::Parameters parameters;
  const cf::StaticLinear<16, 64> first(parameters, "first", {.bias = true, .deviation = 0.25f});
  const cf::StaticLinear<64, 64> second(parameters, "second", {.bias = true, .deviation = 0.125f});
  const cf::StaticLinear<64, 4> third(parameters, "third", {.bias = true});
  parameters.Initialize(/*seed=*/0);

  cf::Tensor<float, kRows, 16> x;
  std::array<cf::Token, kRows> labels = {};
  cf::TapeObjective objective([&](cf::Tape& tape, uint64_t index) {
    for (size_t row = 0; row < kRows; ++row) {
      std::array<float, 4> sums = {};
      for (size_t i = 0; i < 16; ++i)
        sums[i / 4] += x(row, i) = cf::Random(index).Normal(16 * row + i);
      labels[row] = static_cast<cf::Token>(std::ranges::max_element(sums) - sums.begin());
    }
    const cf::Value<kRows, 4> logits = third(cf::Relu(second(cf::Relu(first(tape.Constant(x))))));
    return cf::CrossEntropy(logits, labels);
  });

  cf::Context ctx;
  cf::Trainer(ctx, parameters, objective, {.steps = 2000, .learning_rate = {.peak = 1e-2f}}).Run();
  cf::Loss unseen;
  for (uint64_t index = 5000; index < 5020; ++index) unseen += objective.Evaluate(ctx, index);
  std::printf("loss on unseen rows %.4f\n", unseen.mean());
  return unseen.mean() < 0.15 ? 0 : 1;  // guessing gives 1.39
}
