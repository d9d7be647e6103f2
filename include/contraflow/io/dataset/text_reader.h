// Plain text as one run of tokens.

#ifndef CONTRAFLOW_IO_DATASET_TEXT_READER_H_
#define CONTRAFLOW_IO_DATASET_TEXT_READER_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/core/tokens.h"
#include "contraflow/io/dataset/corpus.h"
#include "contraflow/io/dataset/file_kind.h"
#include "contraflow/io/dataset/reading.h"
#include "contraflow/io/dataset/text_blocks.h"
#include "contraflow/io/tokenizer.h"
#include "contraflow/io/utf8.h"

namespace contraflow::detail {

inline void ReadText(const std::filesystem::path& path, Reading& reading, Corpus& corpus) {
  TextBlocks blocks(path, reading.rules());
  const Pipeline& pipeline = reading.pipeline();
  const Framing framing = reading.framing();
  const size_t begin = corpus.tokens.size();
  corpus.files.push_back({path.string(), begin});
  Encoder encoder(pipeline, path.string());

  std::string_view block;
  size_t first_line = 1;  // of the block
  const auto line_at = [&](size_t offset) {
    return first_line + static_cast<size_t>(std::ranges::count(block.substr(0, offset), '\n'));
  };
  const auto store = [&] {
    if (corpus.tokens.size() == begin && !encoder.ids().empty()) framing.Open(encoder.ids());
    for (const Token id : encoder.ids()) {
      if (static_cast<size_t>(id) >= corpus.vocab_size) {
        const size_t found = block.find(pipeline.entries[static_cast<size_t>(id)].text);
        Fail(path, ": line ", line_at(found == std::string_view::npos ? 0 : found), ": ",
             OutsideVocabulary(pipeline, id));
      }
      corpus.tokens.Append(id);
    }
    encoder.ids().clear();
  };

  block = blocks.Next();
  Require(!block.empty(), path, ": the file is empty");
  if (std::string doubt = DoubtAboutText(path, block); !doubt.empty()) {
    corpus.warnings.push_back(std::move(doubt));
  }
  for (; !block.empty(); first_line = line_at(block.size()), block = blocks.Next()) {
    const size_t valid =
        pipeline.reads_bytes ? block.size() : ValidUtf8Prefix(block.substr(0, block.find('\0')));
    if (valid < block.size()) {
      Fail(path, ": line ", line_at(valid),
           block[valid] == '\0' ? ": a zero byte; the file is binary, or not saved as UTF-8"
                                : ": not UTF-8 text; save the file as UTF-8");
    }
    encoder.Write(block);
    store();
  }
  encoder.Finish("");
  store();
  std::vector<Token> last(std::min<size_t>(corpus.tokens.size() - begin, 64));
  corpus.tokens.Copy(corpus.tokens.size() - last.size(), last);
  encoder.Add(framing.AfterText(last, reading.options().append_end_token, path.string()));
  store();
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_TEXT_READER_H_
