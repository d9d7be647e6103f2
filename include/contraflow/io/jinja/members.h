// What `value.name` and `value[key]` find: elements, methods, and the state of a loop.

#ifndef CONTRAFLOW_IO_JINJA_MEMBERS_H_
#define CONTRAFLOW_IO_JINJA_MEMBERS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/jinja/builtin.h"
#include "contraflow/io/jinja/operators.h"
#include "contraflow/io/jinja/strings.h"

namespace contraflow::detail::jinja {

template <Side kSide>
Value StripMethod(const Call& c) {
  return Strip(c.budget, *Str(c.budget, c[0]).text(), kSide, c[1]);
}

template <LetterCase kCase>
Value CaseMethod(const Call& c) {
  return Recased(c.budget, *Str(c.budget, c[0]).text(), kCase);
}

template <Side kSide>
Value HasAtSide(const Call& c) {
  const std::string& text = c.text(0).chars;
  const auto fits = [&](const Value& one) {
    const std::string& part = RequireText(c.budget, one).chars;
    c.budget.SpendOnBytes(part.size());
    return kSide == Side::kLeft ? text.starts_with(part) : text.ends_with(part);
  };
  return c[1].list() != nullptr ? std::ranges::any_of(c[1].list()->items, fits) : fits(c[1]);
}

inline Value ReplaceMethod(const Call& c) {
  const auto text = [&](size_t i) { return Str(c.budget, c[i]); };
  return Join(c.budget, Split(c.budget, *text(0).text(), text(1).text()->chars, c.IntegerOr(3, -1)),
              *text(2).text());
}

inline Value SplitMethod(const Call& c) {
  const int64_t most_cuts = c.IntegerOr(2, -1);
  const bool at_spaces = !c[1].is_given() || c[1].is_none();
  return MakeList(c.budget, at_spaces ? SplitAtSpaces(c.budget, c.text(0), most_cuts)
                                      : Split(c.budget, c.text(0), c.text(1).chars, most_cuts));
}

inline Value FindMethod(const Call& c) {
  const std::string_view text = c.text(0).chars;
  c.budget.SpendOnSearch(text, c.text(1).chars);
  const size_t at = text.find(c.text(1).chars);
  return at != std::string_view::npos ? CountCharacters(text.substr(0, at)) : int64_t{-1};
}

inline Value JoinMethod(const Call& c) {
  return Join(c.budget, ItemsOf(c.budget, c[1]), c.text(0));
}

inline constexpr Builtin kStringMethods[] = {
    {"capitalize", "self", CaseMethod<LetterCase::kCapitalized>},
    {"endswith", "self suffix", HasAtSide<Side::kRight>},
    {"find", "self sub", FindMethod},
    {"join", "self iterable", JoinMethod},
    {"lower", "self", CaseMethod<LetterCase::kLower>},
    {"lstrip", "self chars", StripMethod<Side::kLeft>},
    {"replace", "self old new count", ReplaceMethod},
    {"rstrip", "self chars", StripMethod<Side::kRight>},
    {"split", "self sep maxsplit", SplitMethod},
    {"startswith", "self prefix", HasAtSide<Side::kLeft>},
    {"strip", "self chars", StripMethod<Side::kBoth>},
    {"title", "self", CaseMethod<LetterCase::kTitle>},
    {"upper", "self", CaseMethod<LetterCase::kUpper>},
};

inline Value GetMethod(const Call& c) {
  return ElementOf(c.budget, c[0], c[1]).value_or(c[2].is_given() ? c[2] : None());
}

inline Value ValuesMethod(const Call& c) {
  Values values;
  for (const auto& entry : c[0].dict()->entries) values.push_back(entry.second);
  return MakeList(c.budget, std::move(values));
}

inline constexpr Builtin kDictMethods[] = {
    {"get", "self key default", GetMethod},
    {"items", "self",
     [](const Call& c) { return MakeList(c.budget, PairsOf(c.budget, *c[0].dict())); }},
    {"keys", "self", [](const Call& c) { return MakeList(c.budget, ItemsOf(c.budget, c[0])); }},
    {"values", "self", ValuesMethod},
};

inline std::optional<Value> LoopMember(const Loop& loop, std::string_view name) {
  const Values& items = loop.list.list()->items;
  const auto index = static_cast<int64_t>(loop.index);
  const int64_t left = std::ssize(items) - index;
  if (name == "index0" || name == "index") return index + (name == "index" ? 1 : 0);
  if (name == "revindex0" || name == "revindex") return left - (name == "revindex" ? 0 : 1);
  if (name == "first") return index == 0;
  if (name == "last") return left == 1;
  if (name == "length") return int64_t{std::ssize(items)};
  if (name == "previtem" && index > 0) return items[loop.index - 1];
  if (name == "nextitem" && left > 1) return items[loop.index + 1];
  return {};
}

// What Python calls an attribute.
inline std::optional<Value> MemberOf(const Value& whole, std::string_view name) {
  if (whole.loop() != nullptr) return LoopMember(*whole.loop(), name);
  if (whole.space() != nullptr) {
    const Value* field = whole.space()->fields.Find(name);
    return field != nullptr ? std::optional(*field) : std::nullopt;
  }
  const Builtin* method = whole.text() != nullptr   ? FindBuiltin(kStringMethods, name)
                          : whole.dict() != nullptr ? FindBuiltin(kDictMethods, name)
                                                    : nullptr;
  if (method == nullptr) return {};
  return std::make_shared<const Callable>(Callable{.builtin = method, .subject = whole});
}

// whole[key]. `name` is what an undefined result is called.
inline Value Subscript(Budget& budget, const Value& whole, const Value& key,
                       std::string_view name) {
  if (!whole.is_defined()) budget.Fail("cannot look into ", whole.kind());
  std::optional<Value> found = ElementOf(budget, whole, key);
  if (!found && key.text() != nullptr) found = MemberOf(whole, key.text()->chars);
  return found.value_or(Undefined{name});
}

// whole.name, which prefers a method to an element.
inline Value Attribute(Budget& budget, const Value& whole, const Value& name) {
  const std::string& chars = name.text()->chars;
  std::optional<Value> found = MemberOf(whole, chars);
  return found ? std::move(*found) : Subscript(budget, whole, name, chars);
}

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_MEMBERS_H_
