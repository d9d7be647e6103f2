// Which bytes of a rendered conversation the assistant wrote. {% generation %} says so, if the
// template has it. Otherwise a turn begins where the generation prompt would have ended, and ends
// with the template's next end token. Both are found from the marks in the one whole text. So a
// template may rewrite earlier turns, and a message may hold text that looks like a marker.

#ifndef CONTRAFLOW_IO_CHAT_TURNS_H_
#define CONTRAFLOW_IO_CHAT_TURNS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/chat/conversation.h"
#include "contraflow/io/chat/renderer.h"
#include "contraflow/io/jinja/strings.h"

namespace contraflow::detail {

struct ByteRange {
  size_t begin;
  size_t end;
};

template <class Range>
size_t CommonPrefix(const Range& a, const Range& b) {
  return static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

class RenderedTurns {
 public:
  // `end_tokens` are texts.
  RenderedTurns(const ChatRenderer& renderer, const Conversation& conversation,
                std::span<const std::string> end_tokens)
      : renderer_(renderer),
        conversation_(conversation),
        end_tokens_(end_tokens),
        budget_(ChatRenderer::BudgetFor(conversation)),
        whole_(renderer.Render(budget_, conversation, conversation.size(), false)) {}

  const std::string& text() const { return whole_.chars; }

  // Of the assistant's messages from `first_message` on, in the order of the text.
  std::vector<ByteRange> Answers(size_t first_message) {
    std::vector<ByteRange> answers;
    size_t prompt_end = 0;
    bool stated = false;
    for (const jinja::Mark& mark : whole_.marks) {
      stated |= mark.tag == jinja::kGenerated;
      if (mark.tag == jinja::kGenerated) answers.push_back({mark.begin, mark.end});
      if (mark.tag >= 0 && std::cmp_less(mark.tag, first_message)) prompt_end = mark.end;
    }
    std::erase_if(answers, [&](ByteRange answer) { return answer.begin < prompt_end; });
    for (size_t i = first_message; i < conversation_.size() && !stated; ++i) {
      if (conversation_.IsAnswer(i)) answers.push_back(Turn(i));
    }
    std::erase_if(answers, [](ByteRange answer) { return answer.begin >= answer.end; });
    std::ranges::sort(answers, {}, &ByteRange::begin);
    return answers;
  }

 private:
  // The template's own text between one mark and the next.
  ByteRange GapBefore(size_t mark) const {
    const size_t begin = mark == 0 ? 0 : whole_.marks[mark - 1].end;
    const size_t end = mark < whole_.marks.size() ? whole_.marks[mark].begin : text().size();
    return {begin, std::max(begin, end)};
  }

  std::string_view Within(ByteRange range) const {
    return std::string_view(text()).substr(range.begin, range.end - range.begin);
  }

  // What the template writes after the last words of the first `count` messages.
  std::string Ending(size_t count, bool add_generation_prompt) {
    const jinja::Text part = renderer_.Render(budget_, conversation_, count, add_generation_prompt);
    return part.chars.substr(part.marks.empty() ? 0 : part.marks.back().end);
  }

  ByteRange Turn(size_t message) {
    const std::vector<jinja::Mark>& marks = whole_.marks;
    const auto tag = static_cast<int32_t>(message);
    budget_.Spend(marks.size());
    auto first =
        static_cast<size_t>(std::ranges::find(marks, tag, &jinja::Mark::tag) - marks.begin());
    size_t last = first;
    while (last < marks.size() && marks[last].tag == tag) ++last;
    // An empty message may leave no mark. Its place is after those of the earlier ones.
    if (first == last) {
      while (first > 0 && (marks[first - 1].tag < 0 || marks[first - 1].tag > tag)) last = --first;
    }

    const ByteRange before = GapBefore(first);
    bool was_asked = false;
    for (size_t i = 0; i < message && !was_asked; ++i) was_asked = conversation_.role(i) == "user";
    const size_t begin = was_asked ? before.begin + CommonPrefix<std::string_view>(
                                                        Within(before), Ending(message, true))
                                   : before.end;
    for (size_t mark = std::min(first + 1, last); mark <= last; ++mark) {
      const ByteRange gap = GapBefore(mark);
      if (const auto end = AfterEndToken({std::max(gap.begin, begin), gap.end}))
        return {begin, *end};
    }
    return {begin, AfterClosing(message, GapBefore(last))};
  }

  std::optional<size_t> AfterEndToken(ByteRange range) const {
    std::optional<size_t> end;
    for (const std::string& token : end_tokens_) {
      const size_t at = Within(range).find(token);
      if (at == std::string_view::npos) continue;
      end = std::min(end.value_or(SIZE_MAX), range.begin + at + token.size());
    }
    return end;
  }

  // Without an end token, a turn ends as it would if it were the last, but for white space.
  size_t AfterClosing(size_t message, ByteRange gap) {
    const std::string closing = Ending(message + 1, false);
    std::string_view shared = Within(gap);
    shared = shared.substr(0, CommonPrefix<std::string_view>(shared, closing));
    // What follows the closing marker may begin like the next turn's.
    const size_t marker_end = shared.find_last_of("> \n");
    if (shared.size() < closing.size() && marker_end != std::string_view::npos)
      shared = shared.substr(0, marker_end + 1);
    return gap.begin + (shared.find_last_not_of(" \t\n") + 1);
  }

  const ChatRenderer& renderer_;
  const Conversation& conversation_;
  std::span<const std::string> end_tokens_;
  jinja::Budget budget_;
  jinja::Text whole_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_CHAT_TURNS_H_
