// A head of your own on a model's hidden states. It learns whether a sequence holds token 0.

#include <contraflow/contraflow.h>

#include <algorithm>
#include <cstdio>
#include <vector>

namespace cf = contraflow;

constexpr cf::Config kBody = {
    .vocabulary = 12, .hidden = 32, .intermediate = 64, .layers = 1, .heads = 2, .head_size = 16};
constexpr size_t kSequences = 32;
constexpr size_t kClasses = 2;

struct Examples {
  explicit Examples(cf::Random random) {
    for (size_t s = 0; s < kSequences; ++s) {
      std::vector<cf::Token> tokens(4 + random.Below(s, 8));
      for (size_t i = 0; i < tokens.size(); ++i) {
        tokens[i] = static_cast<cf::Token>(random.Fork(s).Below(i, kBody.vocabulary));
      }
      batch.Add(tokens);
      last_rows.push_back(static_cast<cf::Token>(batch.size() - 1));
      labels.push_back(std::count(tokens.begin(), tokens.end(), 0) > 0);
    }
  }

  cf::Batch batch;
  std::vector<cf::Token> last_rows;  // each has seen its whole sequence
  std::vector<cf::Token> labels;
};

int main() {
  cf::Model<kBody> model;
  // In the model's list, the head is optimised and saved along with the rest.
  cf::Parameter& head =
      model.parameters().Add({"head", kClasses, kBody.hidden, {.deviation = 0.02f}});
  head.Initialize(/*seed=*/0);

  cf::Tensor<float, kSequences, kBody.hidden> last, d_last;
  cf::Tensor<float, kSequences, kClasses> logits, d_logits;
  const auto loss_and_gradient = [&](cf::Context& ctx, uint64_t index,
                                     const cf::PassOptions& pass) {
    const Examples examples{cf::Random(index)};
    const auto hidden = model.Forward(ctx, examples.batch, pass);
    cf::Embedding(ctx, hidden, examples.last_rows, last);  // a lookup gathers rows
    cf::MatMul(ctx, head.value(), last, logits);

    cf::Tensor<float, cf::kDynamic, kBody.hidden> d_hidden(hidden.rows());
    const cf::Loss loss =
        cf::CrossEntropyVJP(ctx, logits, examples.labels, cf::Overwrite(d_logits));
    cf::MatMulVJP(ctx, head.value(), last, d_logits, head.NextGradient(), cf::Overwrite(d_last));
    cf::EmbeddingVJP(ctx, examples.last_rows, d_last, cf::Overwrite(d_hidden));
    model.Backward(ctx, d_hidden);
    return loss;
  };

  cf::Context ctx;
  cf::Trainer trainer(ctx, model.parameters(), loss_and_gradient,
                      {.steps = 200, .learning_rate = {.peak = 3e-3f}});
  const cf::StepReport end = trainer.Run([](const cf::StepReport& report) {
    if (report.step % 50 == 0) std::printf("loss on unseen sequences %.4f\n", report.loss.mean());
  });
  return end.loss.mean() < 0.05 ? 0 : 1;  // guessing gives 0.69
}
