// Gives the texts of data files their embeddings, as sentence-transformers does. Needs PCRE2 and
// utf8proc.

#ifndef CONTRAFLOW_IO_EMBED_H_
#define CONTRAFLOW_IO_EMBED_H_

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/model_folder/embedder_files.h"
#include "contraflow/io/text_batches.h"
#include "contraflow/train/text_embeddings.h"

namespace contraflow::io {

// The model is an encoder that LoadModel has loaded.
class TextEmbedder {
 public:
  // `length` cuts texts; 0: where the model's files say. The arguments must outlive it.
  TextEmbedder(Context& ctx, AnyModel& model, const DataOptions& options = {}, size_t batch = 16,
               size_t length = 0)
      : ctx_(ctx),
        model_(model),
        settings_({model.origin(), options.tokenizer.adapter, kLatestRules}, model.config()),
        texts_(model, options, batch, length != 0 ? length : settings_.length) {}

  std::span<const std::string> warnings() const { return texts_.warnings(); }

  std::vector<float> Embed(const std::string& text) {
    const Matrix<float> vector = Vectors(texts_.Of(text));
    return {vector.data(), vector.data() + vector.cols()};
  }

  // Calls `on_record` for each record in turn, with the record as a JSON object.
  void EmbedFiles(
      const std::vector<std::filesystem::path>& paths,
      const std::function<void(const std::string&, std::span<const float>)>& on_record) {
    texts_.ForEach(paths, [&](const Batch& batch, const std::vector<std::string>& records) {
      const Matrix<float> vectors = Vectors(batch);
      for (size_t i = 0; i < records.size(); ++i)
        on_record(records[i], {&vectors(i, 0), vectors.cols()});
    });
  }

 private:
  Matrix<float> Vectors(const Batch& batch) {
    Matrix<float> vectors = TextEmbeddings(ctx_, model_, batch, settings_.options);
    detail::Require(detail::CountNotFinite(vectors) == 0, "the embeddings are not finite");
    return vectors;
  }

  Context& ctx_;
  AnyModel& model_;
  detail::EmbedderSettings settings_;
  detail::TextBatches texts_;
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_EMBED_H_
