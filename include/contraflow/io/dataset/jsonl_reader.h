// The objects of a JSON file, one at a time, so that the file is never in memory whole. They may
// stand one to a line, spread over lines, or in one list.

#ifndef CONTRAFLOW_IO_DATASET_JSONL_READER_H_
#define CONTRAFLOW_IO_DATASET_JSONL_READER_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/dataset/record.h"
#include "contraflow/io/dataset/text_blocks.h"
#include "contraflow/io/limits.h"

namespace contraflow::detail {

class JsonlReader {
 public:
  static void Read(const std::filesystem::path& path, const ColumnMap& columns,
                   const RecordHandler& handle) {
    JsonlReader reader(path, columns, handle);
    TextBlocks blocks(path);
    for (std::string_view block = blocks.Next(); !block.empty(); block = blocks.Next()) {
      for (const char c : block) reader.Take(c);
    }
    reader.Finish();
  }

 private:
  enum class Place : uint8_t { kAtStart, kAmongLines, kInList, kAfterList };

  JsonlReader(const std::filesystem::path& path, const ColumnMap& columns,
              const RecordHandler& handle)
      : file_(path.string()), columns_(columns), handle_(handle) {}

  void Take(char c) {
    if (++taken_ > kMaxLineBytes)
      Fail(file_, ": line ", first_line_, " exceeds the limit of ", kMaxLineBytes, " bytes");
    if (is_stray_) {
      if (c == '\n') Hand();
      record_ += c;
    } else if (record_.empty()) {
      TakeBetween(c);
    } else {
      TakeWithin(c);
    }
    line_ += c == '\n' ? 1 : 0;
    if (record_.empty()) first_line_ = line_;
  }

  void TakeBetween(char c) {
    if (c == '\n') taken_ = 0;
    // Files that were joined have byte order marks within.
    if (c == ' ' || c == '\t' || c == '\n' || kByteOrderMark.find(c) != std::string_view::npos)
      return;
    if (c == ',' && place_ == Place::kInList) return;
    if (c == '[' && place_ == Place::kAtStart) {
      place_ = Place::kInList;
    } else if (c == ']' && place_ == Place::kInList) {
      place_ = Place::kAfterList;
    } else if (c == '{' && place_ != Place::kAfterList) {
      if (place_ == Place::kAtStart) place_ = Place::kAmongLines;
      TakeWithin(c);
    } else {
      record_ = c;
      is_stray_ = true;
    }
  }

  // It only finds the end of the object. Record parses it, and names any fault.
  void TakeWithin(char c) {
    // Among lines, a brace that begins a line begins a record, so the one before is cut short.
    const bool cut_short = in_string_ ? c == '\n'
                                      : c == '{' && place_ == Place::kAmongLines &&
                                            record_.ends_with('\n') && !record_.starts_with("{\n");
    if (cut_short) Hand();
    record_ += c;
    if (in_string_) {
      in_string_ = escaped_ || c != '"';
      escaped_ = !escaped_ && c == '\\';
    } else if (c == '"') {
      in_string_ = true;
    } else if (c == '{') {
      ++depth_;
    } else if (c == '}' && --depth_ == 0) {
      Hand();
    }
  }

  void Hand() {
    ++count_;
    taken_ = 0;
    if (record_.ends_with('\n')) record_.pop_back();
    const std::string source = Concat(file_, ": line ", first_line_,
                                      place_ == Place::kInList ? Concat(", item ", count_) : "");
    if (is_stray_) {
      ParseJson(record_, source);
      Fail(source, ": each line should be one whole JSON object, or the file one list of objects");
    }
    handle_(Record(std::exchange(record_, ""), source, columns_));
  }

  void Finish() {
    if (!record_.empty()) Hand();
    Require(place_ != Place::kInList, file_, ": the list never ends, so the file is cut short");
  }

  std::string file_;
  const ColumnMap& columns_;
  const RecordHandler& handle_;
  Place place_ = Place::kAtStart;
  std::string record_;
  size_t count_ = 0;
  size_t taken_ = 0;  // bytes, since the last record or empty line
  size_t line_ = 1;
  size_t first_line_ = 1;
  size_t depth_ = 0;
  bool is_stray_ = false;  // `record_` is a line that begins no object
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_JSONL_READER_H_
