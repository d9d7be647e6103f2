// Arithmetic, comparison, iteration and subscripts, by Python's rules.

#ifndef CONTRAFLOW_IO_JINJA_OPERATORS_H_
#define CONTRAFLOW_IO_JINJA_OPERATORS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/jinja/printing.h"
#include "contraflow/io/jinja/strings.h"
#include "contraflow/io/jinja/value.h"
#include "contraflow/io/tokenizer/rewriting.h"

namespace contraflow::detail::jinja {

// What a loop over `value` visits.
inline Values ItemsOf(Budget& budget, const Value& value) {
  if (value.text() != nullptr) return Characters(budget, *value.text());
  Values items;
  if (const List* list = value.list()) {
    items = list->items;
  } else if (const Dict* dict = value.dict()) {
    for (const auto& entry : dict->entries) items.push_back(entry.first);
  } else if (value.is_defined()) {
    budget.Fail(value.kind(), " has no items");
  }
  budget.Spend(items.size());
  return items;
}

inline Values PairsOf(Budget& budget, const Dict& dict) {
  Values pairs;
  for (const auto& [key, value] : dict.entries)
    pairs.push_back(MakeList(budget, {key, value}, ListKind::kTuple));
  return pairs;
}

// Null if there is none.
inline const Value* FindKey(Budget& budget, const Dict& dict, const Value& key) {
  const std::optional<std::string> place = PlaceOf(budget, key);
  return place ? dict.Find(*place) : nullptr;
}

inline bool Equal(Budget& budget, const Value& a, const Value& b) {
  budget.Spend(1);
  if (a.integer() != nullptr && b.integer() != nullptr) return *a.integer() == *b.integer();
  if (a.number()) return a.number() == b.number();
  if (a.text() != nullptr && b.text() != nullptr) {
    budget.SpendOnBytes(std::min(a.text()->chars.size(), b.text()->chars.size()));
    return a.text()->chars == b.text()->chars;
  }
  if (a.list() != nullptr && b.list() != nullptr) {
    const auto equal = [&](const Value& x, const Value& y) { return Equal(budget, x, y); };
    return a.list()->kind == b.list()->kind &&
           std::ranges::equal(a.list()->items, b.list()->items, equal);
  }
  if (a.dict() != nullptr && b.dict() != nullptr) {
    const auto is_in_b = [&](const std::pair<Value, Value>& entry) {
      const Value* other = FindKey(budget, *b.dict(), entry.first);
      return other != nullptr && Equal(budget, entry.second, *other);
    };
    return a.dict()->entries.size() == b.dict()->entries.size() &&
           std::ranges::all_of(a.dict()->entries, is_in_b);
  }
  return (a.is_none() && b.is_none()) || (!a.is_defined() && !b.is_defined());
}

inline bool Less(Budget& budget, const Value& a, const Value& b) {
  budget.Spend(1);
  if (a.number() && b.number()) return a.number() < b.number();
  if (a.text() == nullptr || b.text() == nullptr)
    budget.Fail("cannot order ", a.kind(), " and ", b.kind());
  budget.SpendOnBytes(std::min(a.text()->chars.size(), b.text()->chars.size()));
  return a.text()->chars < b.text()->chars;
}

inline bool Contains(Budget& budget, const Value& whole, const Value& part) {
  if (const Text* text = whole.text()) {
    budget.SpendOnSearch(text->chars, RequireText(budget, part).chars);
    return text->chars.find(part.text()->chars) != std::string::npos;
  }
  if (whole.dict() != nullptr) return FindKey(budget, *whole.dict(), part) != nullptr;
  return std::ranges::any_of(ItemsOf(budget, whole),
                             [&](const Value& item) { return Equal(budget, item, part); });
}

inline bool Compare(Budget& budget, std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return Equal(budget, a, b) == (op == "==");
  if (op == "in" || op == "not in") return Contains(budget, b, a) == (op == "in");
  if (op == "<" || op == ">=") return Less(budget, a, b) == (op == "<");
  return Less(budget, b, a) == (op == ">");
}

// Integers are computed in doubles too, and must stay where those are exact.
inline Value Arithmetic(Budget& budget, std::string_view op, const Value& a, const Value& b) {
  const double x = *a.number(), y = *b.number();
  const bool divides = op == "/" || op == "//" || op == "%";
  if (divides && y == 0) budget.Fail("division by zero");
  double result = 0;
  if (op == "+" || op == "-") {
    result = op == "+" ? x + y : x - y;
  } else if (op == "*" || op == "/") {
    result = op == "*" ? x * y : x / y;
  } else if (op == "**") {
    result = std::pow(x, y);
  } else {
    double rest = std::fmod(x, y);
    if (rest != 0 && (rest < 0) != (y < 0)) rest += y;
    result = op == "%" ? rest : std::round((x - rest) / y);
  }
  const bool whole = a.whole_number() && b.whole_number() && op != "/" && (op != "**" || y >= 0);
  const double limit = whole ? 0x1p53 : std::numeric_limits<double>::max();
  if (!(std::abs(result) < limit && std::abs(x) < limit && std::abs(y) < limit))
    budget.Fail("a number is too large");
  return whole ? Value(static_cast<int64_t>(result)) : Value(result);
}

inline Text EscapedAsHtml(Budget& budget, const Text& text) {
  constexpr std::pair<const char*, const char*> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  std::string escaped = text.chars;
  for (const auto& [character, entity] : kEntities)
    escaped = ReplaceAll(escaped, character, entity);
  return text.Respelled(budget, escaped);
}

// Of strings, or of lists of one kind.
inline Value Concatenate(Budget& budget, const Values& parts, const Value& like) {
  if (like.text() != nullptr) return Join(budget, parts, {});
  Values items;
  for (const Value& part : parts) {
    budget.Spend(2 * part.list()->items.size());
    items.insert(items.end(), part.list()->items.begin(), part.list()->items.end());
  }
  return MakeList(budget, std::move(items), like.list()->kind);
}

inline Value AddStrings(Budget& budget, const Text& a, const Text& b) {
  Text sum = {.is_markup = a.is_markup || b.is_markup};
  for (const Text* part : {&a, &b}) {
    if (sum.is_markup && !part->is_markup) {
      sum.Append(budget, EscapedAsHtml(budget, *part));
    } else {
      sum.Append(budget, *part);
    }
  }
  return sum;
}

inline Value Calculate(Budget& budget, std::string_view op, const Value& a, const Value& b) {
  if (op == "~") return Join(budget, {Str(budget, a), Str(budget, b)}, {});
  if (a.number() && b.number()) return Arithmetic(budget, op, a, b);
  if (op == "+" && a.text() != nullptr && b.text() != nullptr)
    return AddStrings(budget, *a.text(), *b.text());
  if (op == "+" && a.list() != nullptr && b.list() != nullptr && a.list()->kind == b.list()->kind)
    return Concatenate(budget, {a, b}, a);
  const Value &count = a.whole_number() ? a : b, &repeated = a.whole_number() ? b : a;
  if (op != "*" || !count.whole_number() ||
      (repeated.text() == nullptr && repeated.list() == nullptr)) {
    budget.Fail("the operator ", op, " is not supported for ", a.kind(), " and ", b.kind());
  }
  const auto times = static_cast<size_t>(std::clamp<int64_t>(*count.whole_number(), 0, INT32_MAX));
  budget.Spend(2 * uint64_t{times});
  return Concatenate(budget, Values(times, repeated), repeated);
}

// An element of a list, a string or a dict; absent if there is no such element.
inline std::optional<Value> ElementOf(Budget& budget, const Value& whole, const Value& key) {
  if (whole.dict() != nullptr) {
    const Value* found = FindKey(budget, *whole.dict(), key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (!key.whole_number() || (whole.text() == nullptr && whole.list() == nullptr)) return {};
  const Values characters = whole.text() != nullptr ? ItemsOf(budget, whole) : Values();
  const Values& items = whole.list() != nullptr ? whole.list()->items : characters;
  int64_t index = *key.whole_number();
  if (index < 0) index += std::ssize(items);
  if (index < 0 || index >= std::ssize(items)) return {};
  return items[static_cast<size_t>(index)];
}

// whole[start:stop:step], where each of the three may be none.
inline Value Slice(Budget& budget, const Value& whole, const Value& start, const Value& stop,
                   const Value& step) {
  if (whole.text() == nullptr && whole.list() == nullptr)
    budget.Fail("cannot slice ", whole.kind());
  const Text* text = whole.text();
  if (text != nullptr) budget.SpendOnBytes(text->chars.size());
  const int64_t size =
      text != nullptr ? CountCharacters(text->chars) : std::ssize(whole.list()->items);
  const int64_t stride =
      step.is_none() ? 1 : std::clamp<int64_t>(RequireInteger(budget, step), INT32_MIN, INT32_MAX);
  if (stride == 0) budget.Fail("the step of a slice is zero");
  const int64_t lowest = stride < 0 ? -1 : 0, highest = size + lowest;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is_none()) return otherwise;
    const int64_t index = RequireInteger(budget, given);
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const int64_t first = bound(start, stride < 0 ? highest : lowest);
  const int64_t end = bound(stop, stride < 0 ? lowest : highest);
  if (text != nullptr && stride == 1) {
    return text->Part(budget, OffsetOfCharacter(text->chars, first),
                      OffsetOfCharacter(text->chars, std::max(first, end)));
  }
  const Values items = ItemsOf(budget, whole);
  Values chosen;
  for (int64_t i = first; stride < 0 ? i > end : i < end; i += stride)
    chosen.push_back(items[static_cast<size_t>(i)]);
  if (text != nullptr) return Join(budget, chosen, {});
  return MakeList(budget, std::move(chosen), whole.list()->kind);
}

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_OPERATORS_H_
