// Trains the encoder-decoder of reverser.h, and then lets it write, one token at a time.

#include <cstdio>
#include <vector>

#include "reverser.h"

std::vector<cf::Token> Reverse(cf::Tape& tape, const Reverser& network,
                               std::vector<cf::Token> digits) {
  cf::Batch source;
  digits.push_back(kEnd);
  source.Add(digits);
  std::vector<cf::Token> written = {kStart};
  while (written.size() <= kLongest) {
    cf::Batch target;
    target.Add(written);
    tape.Clear();
    const auto logits = network.Logits(tape, source, target);
    size_t best = 0;
    for (size_t next = 1; next < logits.cols(); ++next) {
      if (logits(logits.rows() - 1, next) > logits(logits.rows() - 1, best)) best = next;
    }
    if (best == kEnd) break;
    written.push_back(static_cast<cf::Token>(best));
  }
  return {written.begin() + 1, written.end()};
}

int main() {
  Reverser network;
  network.p.Initialize(/*seed=*/0);
  cf::TapeObjective objective([&](cf::Tape& tape, uint64_t index) {
    const Examples batch(cf::Random(index), /*count=*/32);
    return cf::CrossEntropy(network.Logits(tape, batch.source, batch.target),
                            batch.target.targets());
  });

  cf::Context ctx;
  cf::Trainer(ctx, network.p, objective, {.steps = 1000, .learning_rate = {.peak = 1e-2f}})
      .Run([](const cf::StepReport& report) {
        if (report.step % 200 == 0)
          std::printf("loss on unseen sequences %.4f\n", report.loss.mean());
      });

  cf::Tape tape(ctx);
  const std::vector<cf::Token> answer = Reverse(tape, network, {3, 1, 4, 1, 5, 9, 2});
  for (const cf::Token digit : answer) std::printf("%d", digit);
  std::puts("");
  return answer == std::vector<cf::Token>{2, 9, 5, 1, 4, 1, 3} ? 0 : 1;
}
