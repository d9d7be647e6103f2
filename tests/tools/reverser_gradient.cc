// Lets tests/python/test_tape.py compare the network of examples/reverser.h with PyTorch. It prints
// one batch, the loss, and each parameter with its gradient, as JSON.

#include <iostream>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "examples/reverser.h"

template <class T>
std::vector<T> Listed(std::span<const T> list) {
  return {list.begin(), list.end()};
}

nlohmann::json Describe(const cf::Batch& batch) {
  return {{"tokens", Listed(batch.tokens())},
          {"targets", Listed(batch.targets())},
          {"positions", Listed(batch.positions())}};
}

int main() {
  Reverser network;
  network.p.Initialize(0);
  cf::Context ctx;
  cf::Tape tape(ctx);
  const Examples batch(cf::Random(0), 7);
  const auto differentiate = [&] {
    tape.Clear();
    return tape.Backward(
        cf::CrossEntropy(network.Logits(tape, batch.source, batch.target), batch.target.targets()));
  };
  // Fresh unit gains would hide mistakes.
  cf::Optimizer optimizer(network.p);
  for (int step = 0; step < 5; ++step) optimizer.Step(ctx, 2e-2f, differentiate().tokens);

  nlohmann::json all = {{"loss", differentiate().sum},
                        {"source", Describe(batch.source)},
                        {"target", Describe(batch.target)}};
  for (cf::Parameter& parameter : network.p) {
    all["parameters"][parameter.name()] = {
        {"cols", parameter.cols()},
        {"value", Listed<float>({parameter.value().As<float>().data(), parameter.size()})},
        {"gradient", Listed<float>(parameter.gradient())}};
  }
  std::cout << all;
}
