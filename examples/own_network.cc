// A network with no Model in it is trained, interrupted, resumed, saved and loaded. It learns
// whether a point lies inside a circle.

#include <contraflow/contraflow.h>
#include <contraflow/io.h>
#include <contraflow/io/checkpoint.h>

#include <cstdio>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

namespace cf = contraflow;

constexpr size_t kPoints = 64;
constexpr size_t kWidth = 32;

struct Circle : cf::Objective {
  Circle() { parameters.Initialize(/*seed=*/0); }

  cf::Loss LossAndGradient(cf::Context& ctx, uint64_t index, const cf::PassOptions&) override {
    const cf::Random random = cf::Random().Fork(index);
    for (size_t i = 0; i < kPoints; ++i) {
      const float x = points(i, 0) = random.Normal(2 * i);
      const float y = points(i, 1) = random.Normal(2 * i + 1);
      labels[i] = x * x + y * y < 1.4f;
    }
    workspace.Clear();
    const cf::Pass pass = {ctx, workspace};
    lift.Forward(pass, points, features);
    cf::Gelu(ctx, features, activated);
    classify.Forward(pass, activated, logits);

    const cf::Loss loss = cf::CrossEntropyVJP(ctx, logits, labels, cf::Overwrite(logits));
    classify.Backward(pass, logits, cf::Overwrite(d));
    cf::GeluVJP(ctx, features, d, cf::Overwrite(d));
    lift.Backward(pass, d, cf::kSkip);
    return loss;
  }

  cf::Parameters parameters;
  cf::Linear lift{parameters, "lift", {.in = 2, .out = kWidth, .bias = true, .deviation = 1}};
  cf::Linear classify{parameters, "classify", {.in = kWidth, .out = 2, .bias = true}};

  cf::Workspace workspace;
  cf::Tensor<float, kPoints, 2> points, logits;
  cf::Tensor<float, kPoints, kWidth> features, activated, d;
  std::vector<cf::Token> labels = std::vector<cf::Token>(kPoints);
};

// Goes on from the folder's checkpoint, if there is one.
void Train(cf::Context& ctx, const std::filesystem::path& folder, uint64_t stop_at) {
  Circle network;
  cf::Trainer trainer(ctx, network.parameters, network,
                      {.steps = 400, .learning_rate = {.peak = 3e-2f}});
  cf::io::Checkpoint checkpoint(trainer, folder / "run.checkpoint");
  if (std::filesystem::exists(folder / "run.checkpoint")) checkpoint.Restore();
  std::printf("starting after step %zu\n", static_cast<size_t>(trainer.step()));
  trainer.Run([&](const cf::StepReport& report) {
    if (report.step == stop_at) trainer.RequestStop();
  });
  checkpoint.Save();
  cf::io::SaveParameters(network.parameters, folder / "circle.safetensors");
}

int main() {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("circle-" + std::to_string(std::random_device()()));
  if (!std::filesystem::create_directory(folder)) return 1;
  cf::Context ctx;
  Train(ctx, folder, /*stop_at=*/50);
  Train(ctx, folder, /*stop_at=*/400);

  Circle loaded;
  cf::io::LoadParameters(loaded.parameters, folder / "circle.safetensors");
  std::filesystem::remove_all(folder);
  const double loss = loaded.Evaluate(ctx, /*index=*/1000).mean();
  std::printf("loss on unseen points %.4f\n", loss);
  return loss < 0.1 ? 0 : 1;  // guessing gives 0.69
}
