// How data files are read.

#ifndef CONTRAFLOW_IO_DATASET_DATA_OPTIONS_H_
#define CONTRAFLOW_IO_DATASET_DATA_OPTIONS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/io/chat/renderer.h"
#include "contraflow/io/tokenizer.h"

namespace contraflow::io {

// What is trained, and so what an example holds.
enum class ObjectiveKind : uint8_t {
  kNextToken,
  kDpo,       // two answers, of which the first is preferred
  kClassify,  // a text and its label
  kDistill,   // as for kNextToken
  kEmbed,     // two texts that belong together
};

// As the command spells it.
constexpr const char* NameOfObjective(ObjectiveKind objective) {
  constexpr const char* kNames[] = {"sft", "dpo", "classify", "distill", "embed"};
  return kNames[static_cast<size_t>(objective)];
}

struct DataOptions {
  TokenizerOptions tokenizer = {};  // its rules are also those of the data
  bool append_end_token = false;    // to each "text" line and each file of text that lacks one

  // By the name that we read, the name in the files. An empty one hides the column of our name.
  std::map<std::string, std::string> columns = {};
  ChatOptions chat = {};
  ObjectiveKind objective = ObjectiveKind::kNextToken;
  std::vector<std::string> classes = {};    // a classifier's; empty: they are the labels that occur
  std::optional<Token> padding_token = {};  // a classifier does not look at these at a text's end
  bool keeps_questions = false;             // for Dataset::Questions
  // A text that is cut still ends as the tokenizer ends it, as encoders expect.
  bool keeps_closing = false;
};

// A prompt, and what the example answers.
struct Question {
  std::vector<Token> prompt;
  std::optional<std::string> answer = {};
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_DATASET_DATA_OPTIONS_H_
