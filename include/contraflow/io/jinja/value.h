// The values of a template. They behave as Python's do, but only a namespace can change.

#ifndef CONTRAFLOW_IO_JINJA_VALUE_H_
#define CONTRAFLOW_IO_JINJA_VALUE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "contraflow/io/jinja/budget.h"
#include "contraflow/io/jinja/text.h"

namespace contraflow::detail::jinja {

struct Builtin;
struct Callable;
struct Dict;
struct List;
struct Loop;
struct Namespace;
struct Statement;

struct Undefined {
  std::string_view name = {};  // for messages; empty for an argument that was left out
};
struct None {};

class Value {
 public:
  Value() = default;

  // NOLINTBEGIN(google-explicit-constructor): each of these is a value
  Value(Undefined undefined) : held_(undefined) {}
  Value(None none) : held_(none) {}
  Value(bool truth) : held_(truth) {}
  Value(int64_t integer) : held_(integer) {}
  Value(double real) : held_(real) {}
  Value(Text text) : held_(std::make_shared<const Text>(std::move(text))) {}
  Value(std::string chars) : Value(Text{std::move(chars)}) {}
  Value(const char* chars) : Value(std::string(chars)) {}
  template <class Object>
  Value(std::shared_ptr<Object> object) : held_(std::move(object)) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_defined() const { return undefined() == nullptr; }
  bool is_none() const { return std::holds_alternative<None>(held_); }
  bool is_given() const { return is_defined() || !undefined()->name.empty(); }

  // Each is null for a value of another kind.
  const Undefined* undefined() const { return std::get_if<Undefined>(&held_); }
  const bool* boolean() const { return std::get_if<bool>(&held_); }
  const int64_t* integer() const { return std::get_if<int64_t>(&held_); }
  const double* real() const { return std::get_if<double>(&held_); }
  const Text* text() const { return Shared<const Text>(); }
  const List* list() const { return Shared<const List>(); }
  const Dict* dict() const { return Shared<const Dict>(); }
  const Loop* loop() const { return Shared<const Loop>(); }
  const Callable* callable() const { return Shared<const Callable>(); }
  Namespace* space() const { return Shared<Namespace>(); }

  // Python counts a boolean among the integers.
  std::optional<int64_t> whole_number() const {
    if (boolean() != nullptr) return *boolean() ? 1 : 0;
    return integer() != nullptr ? std::optional(*integer()) : std::nullopt;
  }
  std::optional<double> number() const {
    if (const std::optional<int64_t> whole = whole_number()) return static_cast<double>(*whole);
    return real() != nullptr ? std::optional(*real()) : std::nullopt;
  }

  // For a message.
  std::string kind() const {
    if (!is_defined()) return Concat("the undefined \"", undefined()->name, "\"");
    constexpr const char* kKinds[] = {"",         "none",       "a boolean",  "an integer",
                                      "a number", "a string",   "a list",     "a dict",
                                      "a loop",   "a function", "a namespace"};
    return kKinds[held_.index()];
  }

 private:
  template <class Object>
  Object* Shared() const {
    const auto* pointer = std::get_if<std::shared_ptr<Object>>(&held_);
    return pointer != nullptr ? pointer->get() : nullptr;
  }

  std::variant<Undefined, None, bool, int64_t, double, std::shared_ptr<const Text>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>,
               std::shared_ptr<const Loop>, std::shared_ptr<const Callable>,
               std::shared_ptr<Namespace>>
      held_;
};

using Values = std::vector<Value>;

enum class ListKind : uint8_t {
  kList,
  kTuple,
  kGenerator,  // as from `select`: it is true even if it is empty
};

struct List {
  Values items;
  ListKind kind;
  size_t depth;
};

// In the order of insertion.
struct Dict {
  // Null if there is none.
  const Value* Find(std::string_view key) const {
    const auto found = places.find(key);
    return found != places.end() ? &entries[found->second].second : nullptr;
  }

  std::vector<std::pair<Value, Value>> entries = {};
  std::map<std::string, size_t, std::less<>> places = {};
  size_t depth = 1;
};

struct Namespace {
  Dict fields;
};

struct Loop {
  Value list;
  size_t index;
};

struct Callable {
  const Statement* macro = nullptr;
  const Builtin* builtin = nullptr;
  Value subject = {};  // of a method
};

// The depth of what would hold `value`. It is bounded, because values are printed, compared and
// freed by recursion.
inline size_t DepthAround(Budget& budget, const Value& value) {
  if (value.space() != nullptr) budget.Fail("a namespace inside another value is not supported");
  if (value.loop() != nullptr) return DepthAround(budget, value.loop()->list);
  if (value.callable() != nullptr) return DepthAround(budget, value.callable()->subject);
  const size_t depth = value.list() != nullptr   ? value.list()->depth
                       : value.dict() != nullptr ? value.dict()->depth
                                                 : 0;
  if (depth >= 2 * kMaxJsonDepth)
    budget.Fail("a value's nesting exceeds the limit of ", 2 * kMaxJsonDepth);
  return depth + 1;
}

inline Value MakeList(Budget& budget, Values items, ListKind kind = ListKind::kList) {
  budget.Spend(4 + 2 * items.size());
  size_t depth = 1;
  for (const Value& item : items) depth = std::max(depth, DepthAround(budget, item));
  return std::make_shared<const List>(List{std::move(items), kind, depth});
}

inline Value MakeDict(Dict dict) { return std::make_shared<const Dict>(std::move(dict)); }

// How a dict files `key`; absent if it can be no key. No string begins with the byte FF.
inline std::optional<std::string> PlaceOf(Budget& budget, const Value& key) {
  if (const std::optional<int64_t> number = key.whole_number()) return Concat("\xFF", *number);
  if (key.text() == nullptr) return {};
  budget.SpendOnBytes(key.text()->chars.size());
  return key.text()->chars;
}

inline void Set(Budget& budget, Dict& dict, const Value& key, Value value) {
  const std::optional<std::string> place = PlaceOf(budget, key);
  if (!place) budget.Fail(key.kind(), " as the key of a dict is not supported");
  dict.depth = std::max(dict.depth, DepthAround(budget, value));
  const auto [found, is_new] = dict.places.emplace(*place, dict.entries.size());
  if (is_new) {
    budget.Spend(10);
    dict.entries.emplace_back(key, Value());
  }
  dict.entries[found->second].second = std::move(value);
}

inline bool IsTrue(const Value& value) {
  if (const std::optional<double> number = value.number()) return *number != 0;
  if (const Text* text = value.text()) return !text->chars.empty();
  if (const Dict* dict = value.dict()) return !dict->entries.empty();
  if (const List* list = value.list())
    return !list->items.empty() || list->kind == ListKind::kGenerator;
  return value.is_defined() && !value.is_none();
}

inline const Text& RequireText(const Budget& budget, const Value& value) {
  if (value.text() == nullptr) budget.Fail("expected a string, not ", value.kind());
  return *value.text();
}

inline int64_t RequireInteger(const Budget& budget, const Value& value) {
  if (!value.whole_number()) budget.Fail("expected an integer, not ", value.kind());
  return *value.whole_number();
}

inline const Dict& RequireDict(const Budget& budget, const Value& value) {
  if (value.dict() == nullptr) budget.Fail("expected a dict, not ", value.kind());
  return *value.dict();
}

}  // namespace contraflow::detail::jinja

#endif  // CONTRAFLOW_IO_JINJA_VALUE_H_
