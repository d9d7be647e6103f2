// From a record of two texts that belong together to a pair of examples.

#ifndef CONTRAFLOW_IO_DATASET_TEXT_PAIR_READER_H_
#define CONTRAFLOW_IO_DATASET_TEXT_PAIR_READER_H_

#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/dataset/corpus.h"
#include "contraflow/io/dataset/reading.h"
#include "contraflow/io/dataset/record.h"

namespace contraflow::detail {

class TextPairReader {
 public:
  TextPairReader(Reading& reading, Corpus& corpus) : reading_(reading), corpus_(corpus) {}

  void operator()(const Record& record) {
    const char* anchor = record.has("query") && !record.has("anchor") ? "query" : "anchor";
    if (!record.has(anchor) || !record.has("positive"))
      record.RefuseForm(R"("anchor" and "positive")");
    corpus_.Add(Encode(record, anchor), 1);
    corpus_.rejected.push_back(corpus_.Store(Encode(record, "positive"), 1));
    corpus_.forms.insert("pairs of texts");
    reading_.WarnOfKeysBut(record, {});
    for (const auto& item : record.view().json().items()) {
      const std::string key = Lowercase(item.key());
      if (key.starts_with("negative") || key == "score") reading_.WarnOfKey(record, item.key());
    }
  }

 private:
  std::vector<Token> Encode(const Record& record, std::string_view key) {
    return reading_.EncodeWhole(record[key].As<std::string>(), record.source(),
                                reading_.options().append_end_token);
  }

  Reading& reading_;
  Corpus& corpus_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_TEXT_PAIR_READER_H_
