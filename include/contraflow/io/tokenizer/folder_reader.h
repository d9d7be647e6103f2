// The pipeline that a folder's tokenizer files describe together.

#ifndef CONTRAFLOW_IO_TOKENIZER_FOLDER_READER_H_
#define CONTRAFLOW_IO_TOKENIZER_FOLDER_READER_H_

#include <cstddef>
#include <filesystem>
#include <string>

#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/rules.h"
#include "contraflow/io/tokenizer/listed_tokens.h"
#include "contraflow/io/tokenizer/pipeline.h"
#include "contraflow/io/tokenizer/reader.h"

namespace contraflow::detail {

// Release 0.1 read tokenizer.json alone, and passed over what its version 2.0 added.
inline Pipeline ReadPipelineOfFirstRelease(const std::filesystem::path& path, size_t vocab_size) {
  Json json = ReadJson(path, kMaxTokenizerBytes);
  if (json.contains("model") && json["model"].is_object()) {
    json.erase("piece_normalizer");
    json["model"].erase("byte_level");
  }
  return PipelineReader::Read(JsonView(json, path.string()), vocab_size);
}

inline Pipeline ReadBytePipeline(const TextFiles& files, size_t vocab_size, io::Rules rules) {
  if (!files.gguf()) RequireFolder(files.model());
  Require(vocab_size == kByteVocabSize, files.gguf() ? files.model() : files.Find(kTokenizerFile),
          files.gguf() ? ": it has no tokenizer" : ": no such file",
          "; a model with a vocabulary of ", vocab_size,
          " needs it to read text (only one of 256 reads bytes)");
  Pipeline pipeline = BytePipeline();
  pipeline.source = files.model().string();
  if (rules == io::Rules::kVersion1) return pipeline;
  const TokenizerSettings settings(files);
  for (const ListedToken& token : settings.Tokens()) {
    if (token.text.size() == 1) continue;
    pipeline.warnings.push_back(Concat(token.place.source(), ": the token ", Quoted(token.text),
                                       " is read as bytes, since there is no tokenizer.json"));
    break;
  }
  return pipeline;
}

// `json` is the tokenizer.json of `files`.
inline Pipeline PipelineOf(const TextFiles& files, const Json& json, size_t vocab_size) {
  const std::filesystem::path path = files.Find(kTokenizerFile);
  const JsonView file(json, files.InGguf(kTokenizerFile) ? Concat(files.model(), ": its tokenizer")
                                                         : path.string());
  Pipeline pipeline = PipelineReader::Read(file, vocab_size, TokenizerSettings(files));
  const JsonView version = file["version"];
  if (version.present() && version.json() != "1.0" && version.json() != "2.0") {
    pipeline.warnings.push_back(
        Concat(path, ": its \"version\" is neither 1.0 nor 2.0; any newer part is not applied"));
  }
  return pipeline;
}

inline Pipeline ReadPipeline(const TextFiles& files, size_t vocab_size, io::Rules rules) {
  if (!files.Has(kTokenizerFile)) return ReadBytePipeline(files, vocab_size, rules);
  if (rules == io::Rules::kVersion1 && !files.gguf())
    return ReadPipelineOfFirstRelease(files.Find(kTokenizerFile), vocab_size);
  return PipelineOf(files, files.Read(kTokenizerFile, kMaxTokenizerBytes), vocab_size);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_FOLDER_READER_H_
