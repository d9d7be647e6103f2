// What may follow `|`. `tojson` is that of transformers, which escapes no HTML.

#ifndef CONTRAFLOW_IO_JINJA_FILTERS_H_
#define CONTRAFLOW_IO_JINJA_FILTERS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/jinja/builtin.h"
#include "contraflow/io/jinja/members.h"
#include "contraflow/io/jinja/operators.h"
#include "contraflow/io/jinja/printing.h"
#include "contraflow/io/jinja/tests.h"

namespace contraflow::detail::jinja {

inline const Builtin& RequireFilter(const Budget& budget, std::string_view name);

// `path` is an index, or names joined by dots. If it is not given, this is the item itself.
inline Value Picked(Budget& budget, Value item, const Value& path) {
  if (!path.is_given() || path.is_none()) return item;
  for (const Value& key : path.text() != nullptr ? Split(budget, *path.text(), ".") : Values{path})
    item = Subscript(budget, item, key, "attribute");
  return item;
}

inline Value SortKey(Budget& budget, const Value& item, const Value& path,
                     const Value& case_sensitive) {
  Value key = Picked(budget, item, path);
  if (key.text() == nullptr || IsTrue(case_sensitive)) return key;
  return Recased(budget, *key.text(), LetterCase::kLower);
}

inline Value Sorted(Budget& budget, const Values& items, const Value& path,
                    const Value& case_sensitive, const Value& reverse) {
  std::vector<std::pair<Value, Value>> keyed;
  for (const Value& item : items)
    keyed.emplace_back(SortKey(budget, item, path, case_sensitive), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return IsTrue(reverse) ? Less(budget, b.first, a.first) : Less(budget, a.first, b.first);
  });
  Values sorted;
  for (auto& entry : keyed) sorted.push_back(std::move(entry.second));
  return MakeList(budget, std::move(sorted));
}

inline Value SortFilter(const Call& c) {
  return Sorted(c.budget, ItemsOf(c.budget, c[0]), c[3], c[2], c[1]);
}

inline Value DictSortFilter(const Call& c) {
  const int64_t by = Equal(c.budget, c[2], "value") ? 1 : 0;
  return Sorted(c.budget, PairsOf(c.budget, RequireDict(c.budget, c[0])), by, c[1], c[3]);
}

inline Value UniqueFilter(const Call& c) {
  Values keys, kept;
  for (const Value& item : ItemsOf(c.budget, c[0])) {
    const Value key = SortKey(c.budget, item, c[2], c[1]);
    if (std::ranges::any_of(keys, [&](const Value& seen) { return Equal(c.budget, seen, key); }))
      continue;
    keys.push_back(key);
    kept.push_back(item);
  }
  return MakeList(c.budget, std::move(kept), ListKind::kGenerator);
}

// The first of the call's remaining arguments names a filter or a test, and the others go to it.
inline Value ApplyRest(const Call& c, const Builtin& builtin, const Value& item) {
  const Budget::Level level(c.budget, c.budget.line());
  c.budget.Spend(c.rest.positional.size() + 10 * c.rest.named.entries.size());
  Arguments arguments = c.rest;
  arguments.positional[0] = item;
  return builtin(c.budget, arguments);
}

inline Value MapFilter(const Call& c) {
  Values results = IsTrue(c[0]) ? ItemsOf(c.budget, c[0]) : Values();
  for (Value& item : results) {
    if (c.rest.positional.empty()) {
      item = Picked(c.budget, item, c[1]);
      if (!item.is_defined() && c[2].is_given()) item = c[2];
    } else {
      const std::string& name = RequireText(c.budget, c.rest.positional[0]).chars;
      item = ApplyRest(c, RequireFilter(c.budget, name), item);
    }
  }
  return MakeList(c.budget, std::move(results), ListKind::kGenerator);
}

template <bool kKeepsPassing>
Value SelectFilter(const Call& c) {
  Values kept;
  for (const Value& item : IsTrue(c[0]) ? ItemsOf(c.budget, c[0]) : Values()) {
    Value judged = c.values.size() > 1 ? Picked(c.budget, item, c[1]) : item;
    if (!c.rest.positional.empty()) {
      const std::string& name = RequireText(c.budget, c.rest.positional[0]).chars;
      judged = ApplyRest(c, RequireBuiltin(c.budget, kTests, "test", name), judged);
    }
    if (IsTrue(judged) == kKeepsPassing) kept.push_back(item);
  }
  return MakeList(c.budget, std::move(kept), ListKind::kGenerator);
}

inline Value DefaultFilter(const Call& c) {
  if (c[0].is_defined() && (IsTrue(c[0]) || !IsTrue(c[2]))) return c[0];
  return c[1].is_given() ? c[1] : "";
}

template <Side kSide>
Value EndFilter(const Call& c) {
  const Values items = ItemsOf(c.budget, c[0]);
  if (items.empty()) return Undefined{"item"};
  return kSide == Side::kLeft ? items.front() : items.back();
}

inline Value LengthFilter(const Call& c) {
  if (c[0].list() != nullptr) return int64_t{std::ssize(c[0].list()->items)};
  if (c[0].text() == nullptr) return int64_t{std::ssize(ItemsOf(c.budget, c[0]))};
  c.budget.SpendOnBytes(c.text(0).chars.size());
  return CountCharacters(c.text(0).chars);
}

inline Value ItemsFilter(const Call& c) {
  return MakeList(c.budget,
                  c[0].is_defined() ? PairsOf(c.budget, RequireDict(c.budget, c[0])) : Values(),
                  ListKind::kGenerator);
}

inline Value JoinFilter(const Call& c) {
  Values parts = ItemsOf(c.budget, c[0]);
  for (Value& part : parts) part = Str(c.budget, Picked(c.budget, part, c[2]));
  return Join(c.budget, parts, *Str(c.budget, c[1]).text());
}

inline Value ReverseFilter(const Call& c) {
  Values items = ItemsOf(c.budget, c[0]);
  std::ranges::reverse(items);
  if (c[0].text() != nullptr) return Join(c.budget, items, {});
  return MakeList(c.budget, std::move(items), ListKind::kGenerator);
}

inline std::optional<double> NumberIn(Budget& budget, const Value& value) {
  if (value.text() == nullptr) return value.number();
  budget.Spend(value.text()->chars.size());
  return ReadReal(Stripped(value.text()->chars));
}

inline Value FloatFilter(const Call& c) {
  const std::optional<double> number = NumberIn(c.budget, c[0]);
  return number || !c[1].is_given() ? number.value_or(0) : c[1];
}

inline Value IntFilter(const Call& c) {
  if (c[0].integer() != nullptr) return c[0];
  const std::optional<double> number = NumberIn(c.budget, c[0]);
  if (std::abs(number.value_or(0)) >= 0x1p53) c.budget.Fail("a number is too large");
  return number || !c[1].is_given() ? static_cast<int64_t>(number.value_or(0)) : c[1];
}

inline Value SafeFilter(const Call& c) {
  Text text = {.is_markup = true};
  text.Append(c.budget, *Str(c.budget, c[0]).text());
  return text;
}

// `width` is a string, or a number of spaces.
inline Text Indentation(Budget& budget, const Value& width) {
  return RequireText(budget, width.text() != nullptr ? width : Calculate(budget, "*", " ", width));
}

inline Value IndentFilter(const Call& c) {
  const Text indentation = Indentation(c.budget, c[1].is_given() ? c[1] : int64_t{4});
  const Values lines = Split(c.budget, c.text(0), "\n");
  Text text;
  for (const Value& line : lines) {
    const bool first = &line == lines.data();
    if (!first) text.Append(c.budget, "\n");
    if (first ? IsTrue(c[2]) : IsTrue(line) || IsTrue(c[3])) text.Append(c.budget, indentation);
    text.Append(c.budget, *line.text());
  }
  return text;
}

inline Value JsonFilter(const Call& c) {
  PrintStyle style = {.json = true, .ascii = IsTrue(c[1]), .sorts_keys = IsTrue(c[4])};
  if (c[2].is_given() && !c[2].is_none()) {
    style.indent = Indentation(c.budget, c[2]).chars;
    style.comma = ",";
  }
  if (IsTrue(c[3])) {
    style.comma = RequireText(c.budget, Picked(c.budget, c[3], int64_t{0})).chars;
    style.colon = RequireText(c.budget, Picked(c.budget, c[3], int64_t{1})).chars;
    c.budget.SpendOnBytes(style.comma.size() + style.colon.size());
  }
  return Printer::Print(c.budget, c[0], std::move(style));
}

inline constexpr Builtin kFilters[] = {
    {"capitalize", "s", CaseMethod<LetterCase::kCapitalized>},
    {"count", "obj", LengthFilter},
    {"d", "value default_value boolean", DefaultFilter},
    {"default", "value default_value boolean", DefaultFilter},
    {"dictsort", "value case_sensitive by reverse", DictSortFilter},
    {"first", "seq", EndFilter<Side::kLeft>},
    {"float", "value default", FloatFilter},
    {"indent", "s width first blank", IndentFilter},
    {"int", "value default", IntFilter},
    {"items", "value", ItemsFilter},
    {"join", "value d attribute", JoinFilter},
    {"last", "seq", EndFilter<Side::kRight>},
    {"length", "obj", LengthFilter},
    {"list", "value", [](const Call& c) { return MakeList(c.budget, ItemsOf(c.budget, c[0])); }},
    {"lower", "s", CaseMethod<LetterCase::kLower>},
    {"map", "value * attribute default", MapFilter},
    {"reject", "value *", SelectFilter<false>},
    {"rejectattr", "value attr *", SelectFilter<false>},
    {"replace", "s old new count", ReplaceMethod},
    {"reverse", "value", ReverseFilter},
    {"safe", "value", SafeFilter},
    {"select", "value *", SelectFilter<true>},
    {"selectattr", "value attr *", SelectFilter<true>},
    {"sort", "value reverse case_sensitive attribute", SortFilter},
    {"string", "value", [](const Call& c) { return Str(c.budget, c[0]); }},
    {"title", "s", CaseMethod<LetterCase::kTitle>},
    {"tojson", "x ensure_ascii indent separators sort_keys", JsonFilter},
    {"trim", "value chars", StripMethod<Side::kBoth>},
    {"unique", "value case_sensitive attribute", UniqueFilter},
    {"upper", "s", CaseMethod<LetterCase::kUpper>},
};

inline const Builtin& RequireFilter(const Budget& budget, std::string_view name) {
  return RequireBuiltin(budget, kFilters, "filter", name);
}

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_FILTERS_H_
