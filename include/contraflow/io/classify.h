// Labels the texts of data files with a classifier. Needs PCRE2 and utf8proc.

#ifndef CONTRAFLOW_IO_CLASSIFY_H_
#define CONTRAFLOW_IO_CLASSIFY_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/dataset/loading.h"
#include "contraflow/io/load.h"
#include "contraflow/io/text_batches.h"
#include "contraflow/train/classification_objective.h"

namespace contraflow::io {

struct Prediction {
  size_t best = 0;  // the number of the likeliest class
  std::vector<float> probabilities = {};
};

// Gathers texts into batches. The model is one that LoadModel has loaded as a classifier.
class Classifier {
 public:
  // `length` cuts texts; 0: only where the model's positions end. The arguments must outlive it.
  Classifier(Context& ctx, AnyModel& model, DataOptions options = {}, size_t batch = 16,
             size_t length = 0)
      : ctx_(ctx),
        model_(model),
        head_(ClassHead(model)),
        texts_(model, std::move(options), batch,
               length != 0 ? length : detail::LongestSequence(model.config())) {}

  std::span<const std::string> warnings() const { return texts_.warnings(); }

  Prediction Label(const std::string& text) { return Predict(texts_.Of(text))[0]; }

  // Calls `on_record` for each record in turn, with the record as a JSON object.
  void LabelFiles(const std::vector<std::filesystem::path>& paths,
                  const std::function<void(const std::string&, const Prediction&)>& on_record) {
    texts_.ForEach(paths, [&](const Batch& batch, const std::vector<std::string>& records) {
      const std::vector<Prediction> predictions = Predict(batch);
      for (size_t i = 0; i < records.size(); ++i) on_record(records[i], predictions[i]);
    });
  }

 private:
  std::vector<Prediction> Predict(const Batch& batch) {
    const Matrix<float> all = ClassProbabilities(ctx_, model_, head_, batch);
    std::vector<Prediction> predictions;
    for (size_t row = 0; row < all.rows(); ++row) {
      const float* first = &all(row, 0);
      detail::Require(IsFinite(*first), "the classifier's logits are not finite");
      predictions.push_back({detail::LargestInRow(all, row), {first, first + all.cols()}});
    }
    return predictions;
  }

  Context& ctx_;
  AnyModel& model_;
  const Parameter& head_;
  detail::TextBatches texts_;
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_CLASSIFY_H_
