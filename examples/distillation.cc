// Distillation: a small student learns a frozen teacher's distribution over the next token.

#include <contraflow/contraflow.h>

#include <cstdio>
#include <vector>

namespace cf = contraflow;

constexpr size_t kVocabulary = 24;
constexpr size_t kSequences = 8;
constexpr size_t kLength = 16;

constexpr cf::Config Sized(size_t hidden, size_t layers) {
  return {.vocabulary = kVocabulary,
          .hidden = hidden,
          .intermediate = 2 * hidden,
          .layers = layers,
          .heads = 2,
          .head_size = hidden / 2,
          .tied_head = false};
}

cf::Batch RandomText(cf::Random random) {
  cf::Batch batch;
  std::vector<cf::Token> tokens(kLength);
  for (size_t s = 0; s < kSequences; ++s) {
    for (size_t i = 0; i < kLength; ++i) {
      tokens[i] = static_cast<cf::Token>(random.Fork(s).Below(i, kVocabulary));
    }
    batch.Add(tokens);
  }
  return batch;
}

struct Distillation : cf::Objective {
  cf::Loss LossAndGradient(cf::Context& ctx, uint64_t index, const cf::PassOptions& pass) override {
    batch = RandomText(cf::Random(index));
    teacher.Logits(ctx, teacher.Forward(ctx, batch), targets);
    cf::Softmax(ctx, targets, targets);
    cf::PassOptions soft = pass;
    soft.soft_targets = targets;
    return student.LossAndGradient(ctx, batch, soft);
  }

  // A real teacher comes from cf::io::LoadModel.
  cf::Model<Sized(96, 3)> teacher{cf::ModelOptions{.seed = 1}};
  cf::Model<Sized(32, 1)> student;
  cf::Batch batch;
  cf::Tensor<float, kSequences * kLength, kVocabulary> targets;
};

int main() {
  cf::Context ctx;
  Distillation lesson;
  // A larger head gives this random teacher opinions.
  const cf::AnyView head = lesson.teacher.parameters().at("lm_head.weight").value();
  cf::Scale(ctx, 10, head, head);
  lesson.teacher.parameters().Freeze("*");

  cf::Trainer trainer(ctx, lesson.student.parameters(), lesson,
                      {.steps = 200, .learning_rate = {.peak = 5e-3f, .final_share = 1}});
  double divergence = 0;
  trainer.Run([&](const cf::StepReport& report) {
    if (report.step % 50 != 0) return;
    // The teacher's own loss is its entropy, which no student can beat.
    const cf::Loss entropy =
        lesson.teacher.Evaluate(ctx, lesson.batch, {.soft_targets = lesson.targets});
    divergence = report.loss.mean() - entropy.mean();
    std::printf("divergence from the teacher %.4f nats\n", divergence);
  });
  return divergence < 0.05 ? 0 : 1;
}
