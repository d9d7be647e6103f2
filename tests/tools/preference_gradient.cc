// Lets tests/python/test_peft.py compare a loss of a user's own with PyTorch.
//
//   preference_gradient MODEL ADAPTER EXAMPLES.json OUT   writes the gradient, and prints the loss
//
// The loss is -log sigmoid(the second example's mean cross-entropy - the first's).

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "contraflow/io/load.h"
#include "contraflow/io/save.h"

namespace cf = contraflow;

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  cf::Model<> model = cf::io::LoadModel(args.at(0), {.adapter = args.at(1)});
  cf::Batch batch;
  for (const auto& example :
       cf::detail::ParseJson(cf::detail::ReadFile(args.at(2), SIZE_MAX), args[2])) {
    batch.AddLabelled(example.at("input_ids").get<std::vector<cf::Token>>(),
                      example.at("labels").get<std::vector<cf::Token>>());
  }

  double loss = 0;
  const auto find_slopes = [&](std::span<const cf::Loss> pair, std::span<float> slopes) {
    const double margin = pair[1].mean() - pair[0].mean(), slope = 1 / (1 + std::exp(margin));
    loss = std::log1p(std::exp(-margin));
    slopes[0] = static_cast<float>(slope / static_cast<double>(pair[0].tokens));
    slopes[1] = static_cast<float>(-slope / static_cast<double>(pair[1].tokens));
  };
  cf::Context ctx;
  cf::Matrix<float> d_hidden(batch.size(), model.config().hidden);
  cf::SequenceLossVJP(ctx, model.head(), model.Forward(ctx, batch), batch.targets(),
                      batch.segments(), find_slopes, model.NextHeadGradients(),
                      cf::Overwrite(d_hidden));
  model.Backward(ctx, d_hidden);
  cf::io::SaveGradients(model, {.sum = loss, .tokens = 1}, args.at(3));
  std::printf("%.17g\n", loss);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
