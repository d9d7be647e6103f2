// From data files to their tokens, and the part that is held out for validation.

#ifndef CONTRAFLOW_IO_DATASET_LOADING_H_
#define CONTRAFLOW_IO_DATASET_LOADING_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/dataset/corpus.h"
#include "contraflow/io/dataset/file_kind.h"
#include "contraflow/io/dataset/jsonl_reader.h"
#include "contraflow/io/dataset/sequences.h"
#include "contraflow/io/dataset/text_reader.h"
#include "contraflow/io/rules.h"
#include "contraflow/io/tokenizer.h"

namespace contraflow {
namespace detail {
struct DatasetAccess;
}  // namespace detail

namespace io {

struct DataOptions {
  TokenizerOptions tokenizer = {};  // its rules are also those of the data
  bool append_end_token = false;    // to each "text" line and each file of text that lacks one
};

// The tokens of files, or of a part of them. Immutable and cheap to copy.
class Dataset {
 public:
  // One run of text, as opposed to separate examples.
  bool is_text() const { return part_.corpus->is_text(); }

  // The number of tokens of text, or of examples.
  size_t size() const { return part_.size(); }

  // For a person: "plain text", or such as "JSON Lines of prompt and completion".
  std::string format() const {
    std::string forms;
    for (const std::string& form : part_.corpus->forms) forms += (forms.empty() ? "" : ", ") + form;
    return is_text() ? "plain text" : "JSON Lines of " + forms;
  }

  // A sentence for each thing in the files, or in the tokenizer's, that may not be read as meant.
  std::span<const std::string> warnings() const { return part_.corpus->warnings; }

 private:
  friend detail::DatasetAccess;
  friend class DatasetBatches;

  explicit Dataset(detail::CorpusPart part) : part_(std::move(part)) {}

  detail::CorpusPart part_;
};

}  // namespace io

namespace detail {

struct DatasetAccess {
  static io::Dataset Make(CorpusPart part) { return io::Dataset(std::move(part)); }
  static const CorpusPart& PartOf(const io::Dataset& data) { return data.part_; }
};

// `get_tokenizer` is called at most once.
inline io::Dataset ReadDataset(std::span<const std::filesystem::path> files, size_t vocab_size,
                               const io::DataOptions& options,
                               const std::function<io::Tokenizer()>& get_tokenizer) {
  Require(!files.empty(), "no data file is given");
  Require(vocab_size > 0 && vocab_size <= INT32_MAX, files[0],
          ": cannot be read for a vocabulary of ", vocab_size);
  const io::Rules rules = options.tokenizer.rules;
  const bool examples = IsJsonLines(files[0], rules);
  std::string source;
  for (const std::filesystem::path& file : files) {
    RegularFileSize(file);
    if (rules != io::Rules::kVersion1) RefuseContainer(file);
    Require(IsJsonLines(file, rules) == examples, files[0], " and ", file,
            ": plain text and JSON Lines cannot be used together; write the text as lines of ",
            R"({"text": ...})");
    source += Concat(source.empty() ? "" : ", ", file);
  }

  // Labels need one more value than ids.
  Corpus corpus = {source, vocab_size, TokenStore(examples ? vocab_size : vocab_size - 1)};
  std::optional<io::Tokenizer> tokenizer;
  const auto pipeline = [&]() -> const Pipeline& {
    if (!tokenizer) {
      tokenizer = get_tokenizer();
      for (const std::string& warning : tokenizer->warnings()) corpus.warnings.push_back(warning);
    }
    return TokenizerAccess::PipelineOf(*tokenizer);
  };
  const Reading reading = {corpus, pipeline, options.append_end_token, rules};
  for (const std::filesystem::path& file : files) {
    corpus.files.push_back({file.string(), corpus.size()});
    if (examples) {
      JsonlReader::Read(file, reading);
    } else {
      ReadText(file, reading);
    }
  }
  const size_t size = corpus.size();
  return DatasetAccess::Make({std::make_shared<const Corpus>(std::move(corpus)), 0, size});
}

}  // namespace detail

namespace io {

// Several files of one format, one after another. Loads the tokenizer of `model_folder` only if
// they hold text, so ids need none.
inline Dataset LoadDataFiles(const std::vector<std::filesystem::path>& files,
                             const std::filesystem::path& model_folder, size_t vocab_size,
                             const DataOptions& options = {}) {
  return detail::ReadDataset(files, vocab_size, options, [&] {
    return LoadTokenizer(model_folder, vocab_size, options.tokenizer);
  });
}

inline Dataset LoadDataset(const std::filesystem::path& file,
                           const std::filesystem::path& model_folder, size_t vocab_size) {
  return LoadDataFiles({file}, model_folder, vocab_size);
}

inline Dataset LoadDataset(const std::filesystem::path& file, const Tokenizer& tokenizer) {
  const size_t vocab_size = detail::TokenizerAccess::PipelineOf(tokenizer).vocab_size;
  return detail::ReadDataset({&file, 1}, vocab_size, {}, [&] { return tokenizer; });
}

struct DataSplit {
  Dataset training;
  std::optional<Dataset> validation;  // none for one example, or fewer than four tokens of text
};

// Sets aside the last tenth, rounded up, and at least two tokens of a text. Of examples, it takes
// more if it must to have one with a token to count within `length`, and leaves one such to train
// on.
inline DataSplit HoldOut(const Dataset& data, size_t length = SIZE_MAX) {
  const size_t least = data.is_text() ? 2 : 1;
  if (data.size() < 2 * least) return {data, std::nullopt};
  const detail::CorpusPart& all = detail::DatasetAccess::PartOf(data);
  size_t border = all.end - std::max(least, (data.size() + 9) / 10);
  if (!data.is_text()) {
    const auto counts = [&](size_t i) { return all.corpus->examples[i].CountsWithin(length); };
    size_t first = all.begin;
    size_t last = all.end - 1;
    while (first < last && !counts(first)) ++first;
    while (first < last && !counts(last)) --last;
    if (first == last) return {data, std::nullopt};
    border = std::clamp(border, first + 1, last);
  }
  return {detail::DatasetAccess::Make({all.corpus, all.begin, border}),
          detail::DatasetAccess::Make({all.corpus, border, all.end})};
}

}  // namespace io
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_DATASET_LOADING_H_
