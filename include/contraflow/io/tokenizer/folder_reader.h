// The pipeline that a folder's tokenizer files describe together.

#ifndef CONTRAFLOW_IO_TOKENIZER_FOLDER_READER_H_
#define CONTRAFLOW_IO_TOKENIZER_FOLDER_READER_H_

#include <cstddef>
#include <filesystem>

#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/io/rules.h"
#include "contraflow/io/tokenizer/pipeline.h"
#include "contraflow/io/tokenizer/reader.h"

namespace contraflow::detail {

inline Pipeline ReadPipeline(const TextFiles& files, size_t vocab_size,
                             [[maybe_unused]] io::Rules rules) {
  const std::filesystem::path path = files.Find(kTokenizerFile);
  if (FileExists(path)) {
    const Json json = ReadJson(path, kMaxTokenizerBytes);
    return PipelineReader::Read(JsonView(json, path.string()), vocab_size);
  }
  RequireFolder(files.model());
  Require(vocab_size == kByteVocabSize, path, ": no such file; a model with a vocabulary of ",
          vocab_size, " needs it to read text (only one of 256 reads bytes)");
  Pipeline pipeline = BytePipeline();
  pipeline.source = files.model().string();
  return pipeline;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_FOLDER_READER_H_
