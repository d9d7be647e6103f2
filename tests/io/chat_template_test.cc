// Templates and answers from a program. tests/python/test_chat.py compares them with transformers.

#include <gtest/gtest.h>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/answers.h"
#include "contraflow/io/chat_template.h"
#include "tests/io/text_fixtures.h"

namespace contraflow::text_test {
namespace {

class ChatTemplateTest : public FolderTest {
 protected:
  io::Tokenizer Bytes() const { return io::LoadTokenizer(folder(), 256); }

  io::ChatTemplate Template(std::string_view source, const io::ChatOptions& options = {}) const {
    SaveSeed("chat_template_fuzz", source);
    Write("chat_template.jinja", source);
    return io::ChatTemplate(Bytes(), options);
  }
};

TEST_F(ChatTemplateTest, RendersMessagesWithVariablesAndADate) {
  ExpectError([&] { io::ChatTemplate{Bytes()}; }, "needs a chat template");
  const io::ChatTemplate chat = Template(
      "{{ strftime_now('%Y') ~ mode }}{% for m in messages if m.role != 'system' %}\n"
      "  {{- '[' + m.role | upper + ']' + m.content.strip() }}</s>{% endfor %}"
      "{% if add_generation_prompt %}[ASSISTANT]{% endif %}",
      {.variables = R"({"mode": 1.0})", .now = 1'000'000'000});
  const std::vector<io::ChatMessage> messages = {{"system", "a"}, {"user", " b "}};
  EXPECT_EQ(chat.Render(messages), "20011.0[USER]b</s>[ASSISTANT]");
  EXPECT_EQ(chat.Render(messages, false), "20011.0[USER]b</s>");
  ExpectError([&] { chat.Render({{"user", "\xFF"}}); }, "not UTF-8");
}

TEST_F(ChatTemplateTest, ToolsKeepTheirOrderAndMayChooseAnotherTemplate) {
  Write("tokenizer_config.json", R"({"chat_template": [{"name": "default", "template": "plain"},
      {"name": "tool_use", "template": "{{ tools | tojson }}"}]})");
  const io::ChatTemplate chat(Bytes());
  const std::string messages = R"("messages": [{"role": "user", "content": "a"}])";
  EXPECT_EQ(chat.RenderJson("{" + messages + "}"), "plain");
  EXPECT_EQ(chat.RenderJson(R"({"tools": [{"z": 1, "a": "é"}], )" + messages + "}"),
            R"([{"z": 1, "a": "é"}])");
}

TEST_F(ChatTemplateTest, MacrosNamespacesAndFiltersWork) {
  const auto text = [&](std::string_view source) {
    return Template(source).Render({{"user", "a,b"}});
  };
  EXPECT_EQ(
      text("{% macro twice(x, by=2) %}{{ x * by }}{% endmacro %}{% set ns = namespace(n=0) %}"
           "{% for part in messages[0]['content'].split(',')[::-1] %}{% set ns.n = ns.n + 1 %}"
           "{% generation %}{{ twice(part) }}{% endgeneration %}{% endfor %}{{ ns.n }}"),
      "bbaa2");
  EXPECT_EQ(
      text("{{ messages | selectattr('role', 'eq', 'user') | map(attribute='content') | list }}"
           "{% set d %}{{ dict(b=1, **{'a': [none]}) | dictsort | tojson(indent='') }}{% endset %}"
           "{{ d | replace('\\n', '') if d is string else range(3) | join }}"),
      R"(['a,b'][["a",[null]],["b",1]])");
}

TEST_F(ChatTemplateTest, TextThatMayBeginAStopStringIsHeldBack) {
  io::AnswerDecoder decoder(Bytes(), {}, {"aab", "c"});
  std::vector<std::string> parts;
  for (const char c : std::string_view("xaaaby")) parts.push_back(decoder.Push(c));
  EXPECT_EQ(parts, (std::vector<std::string>{"x", "", "", "a", "", ""}));
  EXPECT_TRUE(decoder.stopped());
  EXPECT_EQ(decoder.Finish(), "");
}

}  // namespace
}  // namespace contraflow::text_test
