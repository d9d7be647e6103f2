// Any template is refused, or soon gives valid text with its answers inside it.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "contraflow/io/chat/turns.h"
#include "contraflow/io/chat_template.h"
#include "tests/fuzz/scratch_folder.h"

namespace contraflow {
namespace {

constexpr const char* kRecord =
    R"({"tools": [{"name": "f", "parameters": {"b": [1, 2.5], "a": null}}],
  "messages": [{"role": "system", "content": " Hush "}, {"role": "user", "content": "Zürich?"},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"b": true}}}]},
    {"role": "tool", "content": ""}, {"role": "assistant", "content": "<think>a</think>b"}]})";

void Check(std::string_view source) {
  static const fuzz::ScratchFolder folder;
  folder.Write("chat_template.jinja", source);
  fuzz::Succeeds([&] {
    const io::Tokenizer tokenizer = io::LoadTokenizer(folder.path(), detail::kByteVocabSize);
    const detail::ChatRenderer renderer(detail::TokenizerAccess::PipelineOf(tokenizer), {});
    const detail::Record record(kRecord, "the record");
    detail::Conversation conversation = detail::StartConversation(record);
    detail::AddMessages(record, "messages", "user", conversation);
    const std::string end_tokens[] = {"</s>"};
    detail::RenderedTurns turns(renderer, conversation, end_tokens);
    if (detail::ValidUtf8Prefix(turns.text()) != turns.text().size()) std::abort();
    for (const detail::ByteRange& answer : turns.Answers(0)) {
      if (answer.begin >= answer.end || answer.end > turns.text().size()) std::abort();
    }
  });
}

}  // namespace
}  // namespace contraflow

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  contraflow::Check({reinterpret_cast<const char*>(data), size});
  return 0;
}
