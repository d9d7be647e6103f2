// Reads a text file block by block, as if it had been saved uncompressed, without a byte order mark
// and with LF for each line ending.

#ifndef CONTRAFLOW_IO_DATASET_TEXT_BLOCKS_H_
#define CONTRAFLOW_IO_DATASET_TEXT_BLOCKS_H_

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "contraflow/core/error.h"
#include "contraflow/io/dataset/file_kind.h"
#include "contraflow/io/dataset/gzip_file.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/tokenizer/rewriting.h"
#include "contraflow/io/utf8.h"

namespace contraflow::detail {

class TextBlocks {
 public:
  static constexpr size_t kBlockBytes = size_t{1} << 16;

  explicit TextBlocks(const std::filesystem::path& path, io::Rules rules = io::kLatestRules)
      : file_(path) {
    if (IsGzip(path) && rules != io::Rules::kVersion1) packed_.emplace(path);
    ReadAhead();
    RefuseLfsPointer(ahead_, path.string());
    Require(!ahead_.starts_with("\xFF\xFE") && !ahead_.starts_with("\xFE\xFF"), path,
            ": the file is UTF-16; save it as UTF-8");
    if (ahead_.starts_with(kByteOrderMark)) ahead_.erase(0, kByteOrderMark.size());
  }

  // Empty only at the end. No block stops inside a character.
  std::string_view Next() {
    const size_t candidate = ahead_.size();
    size_t end = candidate;
    if (ReadAhead() > 0) {
      while (candidate - end < 3 && IsContinuationByte(ahead_[end])) --end;
      if (ahead_[end - 1] == '\r' && ahead_[end] == '\n') --end;
    }
    block_ = WithUnixLines(std::string_view(ahead_).substr(0, end));
    ahead_.erase(0, end);
    return block_;
  }

 private:
  size_t ReadAhead() {
    return packed_ ? packed_->Append(kBlockBytes, ahead_) : file_.Append(kBlockBytes, ahead_);
  }

  InputFile file_;
  std::optional<GzipFile> packed_;
  std::string ahead_;
  std::string block_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_TEXT_BLOCKS_H_
