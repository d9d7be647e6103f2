// The rows of a table as records. The header is the first line that names a column which we read,
// and that line also tells the separator.

#ifndef CONTRAFLOW_IO_DATASET_TABLE_RECORDS_H_
#define CONTRAFLOW_IO_DATASET_TABLE_RECORDS_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/dataset/record.h"
#include "contraflow/io/dataset/table_rows.h"
#include "contraflow/io/jinja/strings.h"

namespace contraflow::detail {

class TableRecords {
 public:
  // Returns a warning, or nothing.
  static std::string Read(const std::filesystem::path& path, const ColumnMap& columns,
                          const RecordHandler& handle) {
    TableRecords table(path, columns);
    while (const std::optional<Record> record = table.Next()) handle(*record);
    return table.warning_;
  }

 private:
  using Cells = std::vector<std::string>;

  static constexpr size_t kMostTitleLines = 20;

  // A cell of these holds JSON.
  static constexpr std::string_view kListKeys[] = {
      "input_ids",       "labels",        "attention_mask", "completion_mask",
      "assistant_masks", "prompt_ids",    "chosen_ids",     "rejected_ids",
      "messages",        "conversations", "history"};

  static std::string NameIn(std::string_view cell) {
    if (cell.starts_with(kByteOrderMark)) cell.remove_prefix(kByteOrderMark.size());
    return Lowercase(std::string(jinja::Stripped(cell)));
  }

  static bool IsBlank(const std::string& cell) { return jinja::Stripped(cell).empty(); }

  TableRecords(const std::filesystem::path& path, const ColumnMap& columns) : rows_(path) {
    for (const auto& [ours, theirs] : columns) columns_[ours] = NameIn(theirs);
    const bool tabs = KindOf(path) == FileKind::kTsv;
    const std::string_view start = rows_.ahead();
    const std::string first_line = Quoted(start.substr(0, start.find('\n')));
    for (size_t i = 0; i <= kMostTitleLines && !rows_.ahead().empty(); ++i) {
      const std::string_view line = rows_.ahead().substr(0, rows_.ahead().find('\n'));
      for (const char separator : std::string_view(tabs ? "\t,;|" : ",;\t|")) {
        if (IsHeader(pattern_.emplace(separator).First(Concat(line, "\n"), false))) {
          ReadHeader(separator, IsSpaced(line, separator));
          return;
        }
      }
      const bool is_empty = line.find_first_not_of(" \t,;|\"") == std::string_view::npos;
      const bool has_words = !is_empty && !line.starts_with("sep=");
      rows_.Skip(std::min(line.size() + 1, rows_.ahead().size()));
      if (has_words) warning_ = Concat(rows_.source(), ": what stands above the header is ignored");
    }
    Fail(path, ": no header names a column that can be trained on, such as text, or prompt and ",
         "completion; the first line is ", first_line, ". Map its columns with --columns, or to ",
         "train on the file as plain text, end its name in .txt");
  }

  // Whether a space follows each separator, as when a table is typed.
  static bool IsSpaced(std::string_view header, char separator) {
    const std::string rest = ReplaceAll(header, std::string{separator, ' '}, "");
    return rest.size() < header.size() && rest.find(separator) == std::string::npos;
  }

  void ReadHeader(char separator, bool spaced) {
    for (const std::string& cell : rows_.Next(pattern_.emplace(separator, spaced)))
      names_.push_back(NameIn(cell));
  }

  bool IsHeader(const std::optional<RowPattern::Row>& row) const {
    return row && std::ranges::any_of(row->cells, [&](const std::string& cell) {
             const std::string name = NameIn(cell);
             return !name.empty() && (std::ranges::count(kLeadingKeys, name) != 0 ||
                                      name == "positive" || OurName(name) != name);
           });
  }

  std::string OurName(const std::string& name) const {
    const auto mapped = std::ranges::find(columns_, name, &ColumnMap::value_type::second);
    return mapped != columns_.end() ? mapped->first : name;
  }

  std::optional<Record> Next() {
    for (Cells cells = rows_.Next(*pattern_); !cells.empty(); cells = rows_.Next(*pattern_)) {
      // Files that were joined repeat their header.
      if (std::ranges::all_of(cells, IsBlank) || std::ranges::equal(cells, names_, {}, NameIn))
        continue;
      Require(FitsHeader(cells), rows_.source(), ": the row has ", cells.size(),
              " cells, and the header has ", names_.size(),
              "; put quotes around a cell that holds the separator or a line break");
      return Record(AsJson(cells), rows_.source(), columns_);
    }
    return {};
  }

  // Spreadsheets add empty cells at the ends of lines.
  bool FitsHeader(const Cells& cells) const {
    const Cells& longer = cells.size() > names_.size() ? cells : names_;
    const size_t shared = std::min(cells.size(), names_.size());
    return std::ranges::all_of(std::span(longer).subspan(shared), IsBlank);
  }

  std::string AsJson(const Cells& cells) const {
    std::string text;
    NameSet seen;
    for (size_t i = 0; i < std::min(cells.size(), names_.size()); ++i) {
      if (names_[i].empty()) continue;
      Require(seen.insert(names_[i]).second, rows_.source(), ": the header has two columns named ",
              Quoted(names_[i]));
      std::string value = Json(cells[i]).dump();
      if (std::ranges::count(kListKeys, OurName(names_[i])) != 0) {
        value = IsBlank(cells[i]) ? "null" : cells[i];
        ParseJson(value, Concat(rows_.source(), ": the column ", Quoted(names_[i])));
      }
      text += Concat(text.empty() ? "" : ",", Json(names_[i]).dump(), ":", value);
    }
    return "{" + text + "}";
  }

  TableRows rows_;
  ColumnMap columns_;
  std::optional<RowPattern> pattern_;
  Cells names_;
  std::string warning_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_TABLE_RECORDS_H_
