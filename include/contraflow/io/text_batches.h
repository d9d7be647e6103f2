// Gathers the texts of data files into batches, for a model that gives one result for each.

#ifndef CONTRAFLOW_IO_TEXT_BATCHES_H_
#define CONTRAFLOW_IO_TEXT_BATCHES_H_

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/dataset.h"
#include "contraflow/io/model_folder/origin.h"

namespace contraflow::detail {

class TextBatches {
 public:
  // The model has been loaded from files, and must outlive this.
  TextBatches(const AnyModel& model, io::DataOptions options, size_t batch, size_t length)
      : vocabulary_(model.config().vocabulary),
        options_(std::move(options)),
        batch_size_(batch),
        length_(length),
        reading_(
            options_,
            [this, &model] {
              return io::LoadTokenizer(model.origin(), vocabulary_, options_.tokenizer);
            },
            warnings_) {
    const auto origin = OriginAccess::Of(model);
    Require(origin != nullptr, "the model has no folder, and so no tokenizer");
    options_.padding_token = PaddingTokenOf(origin->description);
    options_.keeps_closing = model.config().bidirectional;
  }
  TextBatches(const TextBatches&) = delete;
  TextBatches& operator=(const TextBatches&) = delete;

  std::span<const std::string> warnings() const { return warnings_; }

  Batch Of(const std::string& text) {
    Batch batch;
    Add(Record::OfText(text), batch);
    return batch;
  }

  // Calls `on_batch(batch, its records as JSON objects)` for each in turn.
  void ForEach(const Paths& paths,
               const std::function<void(const Batch&, const std::vector<std::string>&)>& on_batch) {
    Batch batch;
    std::vector<std::string> records;
    ReadAllRecords(paths, options_.columns, warnings_, [&](const Record& record) {
      Add(record, batch);
      records.push_back(record.view().json().dump());
      if (records.size() >= batch_size_)
        on_batch(std::exchange(batch, {}), std::exchange(records, {}));
    });
    if (!records.empty()) on_batch(batch, records);
  }

 private:
  void Add(const Record& record, Batch& batch) {
    const std::vector<Token> ids = IdsToClassify(record, vocabulary_, reading_);
    Require(!ids.empty(), record.source(), ": the text has no tokens");
    if (ids.size() > length_)
      reading_.Warn("cut", record, Concat("the text is cut to ", length_, " tokens"));
    std::vector<Token> cut = ids;
    cut.resize(std::min(ids.size(), length_));
    KeepClosing(
        reading_.KeptClosing(), ids.size(), [&](size_t i) { return ids[i]; }, cut);
    batch.Add(cut);
  }

  size_t vocabulary_;
  io::DataOptions options_;
  size_t batch_size_;
  size_t length_;
  std::vector<std::string> warnings_;
  Reading reading_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TEXT_BATCHES_H_
