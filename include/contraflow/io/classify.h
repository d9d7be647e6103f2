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
        options_(std::move(options)),
        batch_size_(batch),
        length_(length != 0 ? length : detail::LongestSequence(model.config())),
        reading_(
            options_,
            [this] {
              return LoadTokenizer(model_.origin(), model_.config().vocabulary, options_.tokenizer);
            },
            warnings_) {
    ClassHead(model);  // refuses any other model
    options_.padding_token = detail::PaddingTokenOf(detail::OriginAccess::Of(model)->description);
  }

  Classifier(const Classifier&) = delete;
  Classifier& operator=(const Classifier&) = delete;

  std::span<const std::string> warnings() const { return warnings_; }

  Prediction Label(const std::string& text) {
    detail::Require(detail::ValidUtf8Prefix(text) == text.size(), "the text is not UTF-8");
    Add({detail::Json{{"text", text}}.dump(), "the text"});
    return Flush()[0];
  }

  // Calls `on_record` for each record in turn, with the record as a JSON object.
  void LabelFiles(const std::vector<std::filesystem::path>& paths,
                  const std::function<void(const std::string&, const Prediction&)>& on_record) {
    std::vector<std::string> waiting;
    const auto flush = [&] {
      const std::vector<Prediction> predictions = Flush();
      for (size_t i = 0; i < waiting.size(); ++i) on_record(waiting[i], predictions[i]);
      waiting.clear();
    };
    detail::ReadAllRecords(paths, options_.columns, warnings_, [&](const detail::Record& record) {
      Add(record);
      waiting.push_back(record.view().json().dump());
      if (waiting.size() >= batch_size_) flush();
    });
    if (!waiting.empty()) flush();
  }

 private:
  void Add(const detail::Record& record) {
    const std::vector<Token> ids =
        detail::IdsToClassify(record, model_.config().vocabulary, reading_);
    detail::Require(!ids.empty(), record.source(), ": the text has no tokens");
    if (ids.size() > length_)
      reading_.Warn("cut", record, detail::Concat("the text is cut to ", length_, " tokens"));
    batch_.Add(std::span(ids).first(std::min(ids.size(), length_)));
  }

  std::vector<Prediction> Flush() {
    const Matrix<float> all =
        ClassProbabilities(ctx_, model_, ClassHead(model_), std::exchange(batch_, {}));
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
  DataOptions options_;
  size_t batch_size_;
  size_t length_;
  std::vector<std::string> warnings_;
  detail::Reading reading_;
  Batch batch_;
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_CLASSIFY_H_
