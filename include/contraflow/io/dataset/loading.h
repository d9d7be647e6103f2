// From data files to their tokens.

#ifndef CONTRAFLOW_IO_DATASET_LOADING_H_
#define CONTRAFLOW_IO_DATASET_LOADING_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/io/dataset/class_reader.h"
#include "contraflow/io/dataset/corpus.h"
#include "contraflow/io/dataset/data_files.h"
#include "contraflow/io/dataset/data_options.h"
#include "contraflow/io/dataset/dataset.h"
#include "contraflow/io/dataset/example_reader.h"
#include "contraflow/io/dataset/hold_out.h"
#include "contraflow/io/dataset/pair_reader.h"
#include "contraflow/io/dataset/text_pair_reader.h"
#include "contraflow/io/dataset/text_reader.h"
#include "contraflow/io/tokenizer.h"

namespace contraflow {
namespace detail {

// Whether they hold records, and not text.
inline bool CheckDataFiles(const Paths& files, io::Rules rules) {
  Require(!files.empty(), "no data file is given");
  const bool records = KindOf(files[0], rules) != FileKind::kText;
  for (const std::filesystem::path& file : files) {
    RegularFileSize(file);
    if (rules != io::Rules::kVersion1) RefuseContainer(file);
    Require((KindOf(file, rules) != FileKind::kText) == records, files[0], " and ", file,
            ": plain text and examples cannot be used together; write the text as lines of ",
            R"({"text": ...})");
  }
  return records;
}

inline void ReadAllRecords(const Paths& paths, const ColumnMap& columns,
                           std::vector<std::string>& warnings, const RecordHandler& handle) {
  const Paths files = DataFilesOf(paths, warnings);
  CheckDataFiles(files, io::kLatestRules);
  for (const std::filesystem::path& file : files) ReadRecords(file, columns, warnings, handle);
}

inline void ReadExamples(const Paths& files, Reading& reading, Corpus& corpus) {
  const io::ObjectiveKind objective = reading.options().objective;
  ClassReader classes(reading, corpus);
  RecordHandler handle = ExampleReader(reading, corpus);
  if (objective == io::ObjectiveKind::kDpo) handle = PairReader(reading, corpus);
  if (objective == io::ObjectiveKind::kEmbed) handle = TextPairReader(reading, corpus);
  if (objective == io::ObjectiveKind::kClassify) handle = std::ref(classes);
  for (const std::filesystem::path& file : files) {
    corpus.files.push_back({file.string(), corpus.size()});
    corpus.containers.emplace(NameOfKind(file));
    ReadRecords(file, reading.options().columns, corpus.warnings, handle);
  }
  if (objective == io::ObjectiveKind::kClassify) classes.Finish();
}

// `get_tokenizer` is called at most once.
inline io::Dataset ReadDataset(std::span<const std::filesystem::path> paths, size_t vocab_size,
                               const io::DataOptions& options,
                               const std::function<io::Tokenizer()>& get_tokenizer) {
  std::vector<std::string> warnings;
  const Paths files = DataFilesOf(paths, warnings);
  const bool needs_examples = !options.columns.empty() ||
                              options.objective == io::ObjectiveKind::kDpo ||
                              options.objective == io::ObjectiveKind::kEmbed ||
                              options.objective == io::ObjectiveKind::kClassify;
  const bool examples = CheckDataFiles(files, options.tokenizer.rules) || needs_examples;
  Require(vocab_size > 0 && vocab_size <= INT32_MAX, files[0],
          ": cannot be read for a vocabulary of ", vocab_size);
  std::string source;
  for (const std::filesystem::path& path : paths) AppendListed(source, path);

  // Labels need one more value than ids.
  Corpus corpus = {source, vocab_size, TokenStore(examples ? vocab_size : vocab_size - 1)};
  corpus.warnings = std::move(warnings);
  Reading reading(options, get_tokenizer, corpus.warnings);
  if (examples) {
    ReadExamples(files, reading, corpus);
  } else {
    for (const std::filesystem::path& file : files) ReadText(file, reading, corpus);
  }
  corpus.closing = reading.KeptClosing();
  corpus.depends_on_clock = reading.has_read_clock();
  const size_t size = corpus.size();
  return DatasetAccess::Make({std::make_shared<const Corpus>(std::move(corpus)), 0, size});
}

}  // namespace detail

namespace io {

// Several files, or the data files in folders, one after another. Loads the tokenizer of
// `model_folder` only if they hold text, so ids need none. With new tokens in the options,
// `vocab_size` is the one that has room for them.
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
  return detail::ReadDataset({&file, 1}, tokenizer.vocabulary(), {}, [&] { return tokenizer; });
}

}  // namespace io
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_DATASET_LOADING_H_
