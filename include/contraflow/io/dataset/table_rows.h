// The rows of a CSV or TSV file, with quotes as in RFC 4180.

#ifndef CONTRAFLOW_IO_DATASET_TABLE_ROWS_H_
#define CONTRAFLOW_IO_DATASET_TABLE_ROWS_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/dataset/text_blocks.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/tokenizer/splitting.h"

namespace contraflow::detail {

class RowPattern {
 public:
  struct Row {
    std::vector<std::string> cells;
    size_t size = 0;  // in bytes
  };

  // Between tabs, many programs write quotes as they are. So there, a cell that is not quoted by
  // the rules is taken as it stands. If `spaced`, a space belongs to the separator before it.
  explicit RowPattern(char separator, bool spaced = false) {
    const std::string ends = {separator, '\n'};
    const std::string quoted = Concat(R"re( *"((?:[^"]++|"")*+)" *[)re", ends, "]");
    const std::string plain =
        Concat(separator == '\t' ? "" : R"re((?! *"))re", "([^", ends, "]*+).");
    const std::string cell =
        Concat(spaced ? Concat("(?:(?<=[", std::string(1, separator), "]) )?+") : "", "(?:", quoted,
               "|", plain, ")");
    int error = 0;
    size_t offset = 0;
    cell_ = Pattern(pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(cell.data()), cell.size(),
                                    PCRE2_ANCHORED | PCRE2_DOTALL, &error, &offset, nullptr),
                    pcre2_code_free_8);
    Require(cell_ && match_, "out of memory");
  }

  // The row with which `text` begins. It has no size if `text` may go on and does not hold all of
  // it, and is absent if its quotes are wrong.
  std::optional<Row> First(std::string_view text, bool may_go_on) const {
    Row row;
    while (row.size == 0 || text[row.size - 1] != '\n') {
      const int groups =
          pcre2_match_8(cell_.get(), reinterpret_cast<PCRE2_SPTR8>(text.data()), text.size(),
                        row.size, may_go_on ? PCRE2_PARTIAL_HARD : 0, match_.get(), nullptr);
      if (groups == PCRE2_ERROR_PARTIAL || (may_go_on && row.size == text.size())) return Row();
      if (groups < 0) return {};
      const size_t* bounds = pcre2_get_ovector_pointer_8(match_.get());
      const size_t* last = bounds + 2 * (groups - 1);
      const std::string_view cell = text.substr(last[0], last[1] - last[0]);
      row.cells.push_back(groups == 2 ? ReplaceAll(cell, "\"\"", "\"") : std::string(cell));
      row.size = bounds[1];
    }
    return row;
  }

 private:
  Pattern cell_;
  std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)> match_{
      pcre2_match_data_create_8(3, nullptr), pcre2_match_data_free_8};
};

class TableRows {
 public:
  explicit TableRows(const std::filesystem::path& path) : file_(path.string()), blocks_(path) {
    ReadMore();
  }

  // The place of the latest row.
  std::string source() const { return Concat(file_, ": line ", line_); }

  // Some text from the next row on.
  std::string_view ahead() const { return std::string_view(text_).substr(at_); }

  void Skip(size_t bytes) {
    line_ = next_line_;
    next_line_ += static_cast<size_t>(std::ranges::count(ahead().substr(0, bytes), '\n'));
    at_ += bytes;
  }

  // Empty at the end.
  std::vector<std::string> Next(const RowPattern& pattern) {
    for (line_ = next_line_; may_go_on_ || !ahead().empty(); ReadMore()) {
      std::optional<RowPattern::Row> row = pattern.First(ahead(), may_go_on_);
      Require(row.has_value(), source(),
              ": a quoted cell is not closed, or has more text after its quote; a quote within a "
              "cell is written twice");
      if (row->size == 0) continue;
      const std::string_view text = ahead().substr(0, row->size);
      Require(ValidUtf8Prefix(text) == text.size(), source(),
              ": not UTF-8 text; save the file as UTF-8");
      Skip(row->size);
      return std::move(row->cells);
    }
    return {};
  }

 private:
  // Twice as much, so that a long row is not scanned often.
  void ReadMore() {
    text_.erase(0, std::exchange(at_, 0));
    Require(text_.size() <= kMaxLineBytes, source(), ": the row exceeds the limit of ",
            kMaxLineBytes, " bytes, or has a quote that is never closed");
    for (const size_t wanted = 2 * text_.size(); may_go_on_ && text_.size() <= wanted;) {
      const std::string_view block = blocks_.Next();
      text_ += block;
      may_go_on_ = !block.empty();
    }
    if (!may_go_on_ && !text_.empty() && !text_.ends_with('\n')) text_ += '\n';
  }

  std::string file_;
  TextBlocks blocks_;
  std::string text_;
  size_t at_ = 0;
  size_t line_ = 1;
  size_t next_line_ = 1;
  bool may_go_on_ = true;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_TABLE_ROWS_H_
