// A string that remembers which of its parts came from which input. That is how a rendered
// conversation tells an assistant's words from the same words in a user's message.

#ifndef CONTRAFLOW_IO_JINJA_TEXT_H_
#define CONTRAFLOW_IO_JINJA_TEXT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/jinja/budget.h"

namespace contraflow::detail::jinja {

// The tag of what {% generation %} encloses. Callers give their inputs any others.
inline constexpr int32_t kGenerated = -1;

struct Mark {
  size_t begin;
  size_t end;
  int32_t tag;
};

struct Text {
  void Append(Budget& budget, std::string_view more) {
    if (chars.size() + more.size() > kMaxTemplateOutputBytes)
      budget.Fail("a text exceeds the limit of ", kMaxTemplateOutputBytes, " bytes");
    budget.SpendOnBytes(more.size());
    chars += more;
  }

  void Append(Budget& budget, const Text& more) {
    budget.Spend(2 * more.marks.size());
    for (const Mark& mark : more.marks)
      marks.push_back({chars.size() + mark.begin, chars.size() + mark.end, mark.tag});
    Append(budget, more.chars);
  }

  // The bytes [begin, end).
  Text Part(Budget& budget, size_t begin, size_t end) const {
    budget.Spend(4 + 2 * marks.size());
    Text part;
    part.Append(budget, std::string_view(chars).substr(begin, end - begin));
    for (const Mark& mark : marks) {
      const size_t first = std::max(mark.begin, begin), last = std::min(mark.end, end);
      if (first <= last) part.marks.push_back({first - begin, last - begin, mark.tag});
    }
    return part;
  }

  // Another spelling of the whole, as in upper case or in quotes.
  Text Respelled(Budget& budget, std::string_view spelling) const {
    Text text;
    text.Append(budget, spelling);
    if (!marks.empty()) text.marks = {{0, spelling.size(), marks[0].tag}};
    return text;
  }

  std::string chars = {};  // valid UTF-8
  std::vector<Mark> marks = {};
  bool is_markup = false;  // it has passed through `safe`, so `+` escapes the other operand
};

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_TEXT_H_
