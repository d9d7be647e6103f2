// One example as it stands in its file, under the names that we read.

#ifndef CONTRAFLOW_IO_DATASET_RECORD_H_
#define CONTRAFLOW_IO_DATASET_RECORD_H_

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/dataset/file_kind.h"
#include "contraflow/io/jinja/from_json.h"
#include "contraflow/io/json.h"

namespace contraflow::detail {

// By our name, a file's name for the same column. An empty one hides the file's column of our name.
using ColumnMap = std::map<std::string, std::string>;

// Each begins one form of record.
inline constexpr std::string_view kLeadingKeys[] = {
    "input_ids",     "text",        "prompt", "completion", "messages",
    "conversations", "instruction", "chosen", "chosen_ids", "anchor"};

class Record {
 public:
  // `text` is a JSON object. `source` begins each message.
  Record(std::string text, std::string source, const ColumnMap& columns = {})
      : text_(std::move(text)), source_(std::move(source)), json_(ParseJson(text_, source_)) {
    if (!json_.is_object()) view().Expected("an object");
    Rename(columns);
    if (std::ranges::any_of(kLeadingKeys, [&](std::string_view key) { return has(key); })) return;
    ColumnMap in_lower_case;
    for (const auto& item : json_.items()) in_lower_case[Lowercase(item.key())] = item.key();
    Rename(in_lower_case);
  }

  // Of one text, which must be UTF-8.
  static Record OfText(const std::string& text) {
    Require(ValidUtf8Prefix(text) == text.size(), "the text is not UTF-8");
    return {Json{{"text", text}}.dump(), "the text"};
  }

  const std::string& source() const { return source_; }
  JsonView view() const { return {json_, source_}; }
  JsonView operator[](std::string_view key) const { return view()[key]; }

  bool has(std::string_view key) const {
    const auto found = json_.find(key);
    return found != json_.end() && !found->is_null();
  }

  // A value that it has, with the keys of objects in the file's order.
  jinja::Value InOrder(std::string_view key) const {
    if (!ordered_) ordered_ = jinja::ParseValue(text_, source_);
    return *ordered_->dict()->Find(NameInFile(std::string(key)));
  }

  [[noreturn]] void RefuseForm(std::string_view expected) const {
    std::string keys;
    for (const auto& item : json_.items())
      AppendListed(keys, item.key() + (item.value().is_null() ? " (null)" : ""));
    Fail(source_, ": expected ", expected, ", but found ", keys.empty() ? "nothing" : Quoted(keys),
         "; --columns maps other names, and --objective chooses what is trained");
  }

 private:
  std::string NameInFile(const std::string& key) const {
    const auto renamed = renamed_.find(key);
    return renamed != renamed_.end() ? renamed->second : key;
  }

  void Rename(const ColumnMap& columns) {
    Json moved = Json::object();
    ColumnMap renamed;
    for (const auto& [ours, theirs] : columns) {
      if (theirs.empty()) continue;
      if (!json_.contains(theirs)) RefuseForm(Quoted(theirs));
      moved[ours] = json_[theirs];
      renamed[ours] = NameInFile(theirs);
    }
    for (const auto& [ours, theirs] : columns) json_.erase(theirs.empty() ? ours : theirs);
    json_.update(moved);
    renamed.merge(renamed_);
    renamed_ = std::move(renamed);
  }

  std::string text_;
  std::string source_;
  Json json_;
  ColumnMap renamed_;
  mutable std::optional<jinja::Value> ordered_;
};

using RecordHandler = std::function<void(const Record&)>;

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_RECORD_H_
