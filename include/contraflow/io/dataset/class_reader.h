// From records of a text and its label to examples and the numbers of their classes.

#ifndef CONTRAFLOW_IO_DATASET_CLASS_READER_H_
#define CONTRAFLOW_IO_DATASET_CLASS_READER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/dataset/corpus.h"
#include "contraflow/io/dataset/reading.h"
#include "contraflow/io/dataset/token_line.h"
#include "contraflow/io/jinja/strings.h"

namespace contraflow::detail {

// A classifier judges by the last of these. As in transformers, that is not a padding token.
inline std::vector<Token> IdsToClassify(const Record& record, size_t vocab_size, Reading& reading) {
  if (!record.has("input_ids") && !record.has("text")) record.RefuseForm(R"("text")");
  const JsonView line = record.view();
  std::vector<Token> ids =
      record.has("input_ids")
          ? TokenLine::Ids(line, vocab_size)
          : reading.EncodeWhole(record["text"].As<std::string>(), record.source(),
                                reading.options().append_end_token);
  while (ids.size() > 1 && ids.back() == reading.options().padding_token) ids.pop_back();
  return ids;
}

class ClassReader {
 public:
  ClassReader(Reading& reading, Corpus& corpus) : reading_(reading), corpus_(corpus) {}

  void operator()(const Record& record) {
    const char* key = record.has("labels") && !record.has("label") ? "labels" : "label";
    if (!record.has(key)) record.RefuseForm(R"("text" and "label")");
    corpus_.Add(IdsToClassify(record, corpus_.vocab_size, reading_), 1);
    const Label first = {static_cast<Token>(labels_.size()), record.source()};
    Label& label = labels_.emplace(NameOf(record[key]), first).first->second;
    ++label.count;
    corpus_.class_of.push_back(label.number);
    Require(labels_.size() <= kMaxClasses, record.source(), ": the labels exceed the limit of ",
            kMaxClasses);
    corpus_.forms.insert("labelled text");
    reading_.WarnOfKeysBut(record, std::vector<std::string_view>{"text", key, "attention_mask"});
  }

  // Only now are all labels known.
  void Finish() {
    corpus_.classes = reading_.options().classes;
    if (corpus_.classes.empty()) FindClasses();
    std::map<std::string, Token> exact, in_any_case;
    for (size_t i = 0; i < corpus_.classes.size(); ++i) {
      exact[corpus_.classes[i]] = in_any_case[Lowercase(corpus_.classes[i])] =
          static_cast<Token>(i);
    }
    std::vector<Token> class_of_label(labels_.size());
    for (const auto& [name, label] : labels_) {
      std::optional<Token> found = AsIndex(name);
      if (in_any_case.contains(Lowercase(name))) found = in_any_case[Lowercase(name)];
      if (exact.contains(name)) found = exact[name];
      Require(found && std::cmp_less(*found, corpus_.classes.size()), label.source, ": the label ",
              Quoted(name), " is none of the ", corpus_.classes.size(), " classes, such as ",
              Quoted(corpus_.classes[0]));
      class_of_label[static_cast<size_t>(label.number)] = *found;
    }
    for (Token& number : corpus_.class_of) number = class_of_label[static_cast<size_t>(number)];
  }

 private:
  struct Label {
    Token number;        // in the order in which they first occur
    std::string source;  // where that is
    size_t count = 0;
  };

  // 1, 1.0 and "1" are one label, since a table cannot tell them apart.
  static std::string NameOf(const JsonView& label) {
    if (label.json().is_structured()) label.Expected("one name or whole number");
    const std::string text =
        label.json().is_string() ? label.As<std::string>() : label.json().dump();
    std::string name(jinja::Stripped(text));
    if (name.empty()) label.Refuse("is empty");
    if (Lowercase(name) == "true" || Lowercase(name) == "false") return Lowercase(name);
    const std::optional<double> number = jinja::ReadReal(name);
    if (!number || std::abs(*number) > 1e9) return name;
    if (*number != std::floor(*number)) label.Expected("a name or a whole number");
    return Concat(std::llround(*number));
  }

  static std::optional<Token> AsIndex(const std::string& name) {
    const std::optional<double> number = jinja::ReadReal(name);
    if (!number || *number < 0 || *number >= kMaxClasses) return {};
    return static_cast<Token>(*number);
  }

  // Numbers are the classes' own. Names are sorted, and two that differ only in case are one.
  void FindClasses() {
    std::map<std::string, std::string> names;
    std::optional<Token> largest = 0;
    for (const auto& entry : labels_) {
      names.emplace(Lowercase(entry.first), entry.first);
      const std::optional<Token> index = AsIndex(entry.first);
      largest = largest && index ? std::max(largest, index) : std::nullopt;
    }
    Require(names.size() > 1, corpus_.source, ": every label is the same, so there is nothing ",
            "to tell apart");
    const auto rare =
        std::ranges::find(labels_, 1U, [](const auto& entry) { return entry.second.count; });
    if (rare != labels_.end()) {
      corpus_.warnings.push_back(Concat(rare->second.source, ": the label ", Quoted(rare->first),
                                        " occurs only here; if it is a slip, correct it"));
    }
    for (Token i = 0; largest && i <= *largest; ++i) corpus_.classes.push_back(Concat(i));
    if (largest) return;
    for (const auto& entry : names) corpus_.classes.push_back(entry.second);
  }

  Reading& reading_;
  Corpus& corpus_;
  std::map<std::string, Label> labels_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_CLASS_READER_H_
