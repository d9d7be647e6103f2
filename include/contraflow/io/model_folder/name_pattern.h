// Python's regular expressions, as far as PEFT's configs use them to select layers. std::regex
// would throw on a bad pattern, and could backtrack without end on a good one.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_NAME_PATTERN_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_NAME_PATTERN_H_

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/limits.h"

namespace contraflow::detail {

// Knows classes, groups, alternatives, repetition, anchors and lookaround, but no flags,
// backreferences, named groups or possessive repetition. Names are ASCII.
class NamePattern {
 public:
  explicit NamePattern(std::string_view pattern) : rest_(pattern) {
    understood_ = pattern.size() <= kMaxPatternBytes;
    root_ = ReadAlternatives(0);
    understood_ &= rest_.empty();
    rest_ = {};
  }

  // As re.fullmatch. Absent if the pattern is not understood, or has taken too long on the names
  // so far.
  std::optional<bool> Matches(std::string_view name) {
    if (!understood_ || name.size() >= kPlaces) return std::nullopt;
    const Places ends = Advance(root_, name, Places().set(0));
    return steps_ > kMaxSteps ? std::nullopt : std::optional(ends[name.size()]);
  }

 private:
  static constexpr size_t kPlaces = 128;
  static constexpr size_t kMaxDepth = 32;
  static constexpr size_t kMaxSteps = 1'000'000;

  // All places in a name that a match may have reached. Advancing them together needs no
  // backtracking.
  using Places = std::bitset<kPlaces>;
  using Characters = std::bitset<256>;

  enum Kind : uint8_t { kOneOf, kSequence, kEither, kRepeat, kAhead, kBehind, kStart, kEnd, kEdge };

  struct Node {
    Kind kind = kSequence;
    std::vector<Node> parts = {};
    Characters characters = {};
    bool negated = false;
    size_t least = 0;
    size_t most = kPlaces;
  };

  static Characters Range(char first, char last) {
    Characters set;
    for (size_t c = static_cast<uint8_t>(first); c <= static_cast<uint8_t>(last); ++c) set.set(c);
    return set;
  }
  static Characters Letters() { return Range('a', 'z') | Range('A', 'Z'); }
  static Characters WordCharacters() { return Letters() | Range('0', '9') | Range('_', '_'); }

  bool Take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char TakeCharacter() {
    understood_ &= !rest_.empty();
    if (rest_.empty()) return '\0';
    return std::exchange(rest_, rest_.substr(1))[0];
  }

  Node ReadAlternatives(size_t depth) {
    understood_ &= depth <= kMaxDepth;
    Node either = {kEither};
    do {
      Node& sequence = either.parts.emplace_back();
      while (understood_ && !rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.parts.push_back(ReadRepetition(ReadAtom(depth)));
      }
    } while (understood_ && Take("|"));
    return either;
  }

  Node ReadAtom(size_t depth) {
    if (Take("(")) return ReadGroup(depth);
    if (Take("^") || Take("\\A")) return {kStart};
    if (Take("$") || Take("\\Z")) return {kEnd};
    if (Take("\\b")) return {kEdge};
    if (Take(".")) return {kOneOf, {}, Characters().set()};
    if (Take("[")) return {kOneOf, {}, ReadClass()};
    if (Take("\\")) return {kOneOf, {}, ReadEscape()};
    const char c = TakeCharacter();
    understood_ &= std::string_view("*+?{").find(c) == std::string_view::npos;
    return {kOneOf, {}, Range(c, c)};
  }

  Node ReadGroup(size_t depth) {
    Node group;
    if (Take("?") && !Take(":")) {
      group.kind = Take("<") ? kBehind : kAhead;
      group.negated = Take("!");
      understood_ &= group.negated || Take("=");
    }
    group.parts.push_back(ReadAlternatives(depth + 1));
    understood_ &= Take(")");
    return group;
  }

  Characters ReadEscape() {
    const char c = TakeCharacter();
    if (c == 'd' || c == 'D') return c == 'd' ? Range('0', '9') : ~Range('0', '9');
    if (c == 'w' || c == 'W') return c == 'w' ? WordCharacters() : ~WordCharacters();
    understood_ &= !(Letters() | Range('0', '9'))[static_cast<uint8_t>(c)];
    return Range(c, c);
  }

  Characters ReadClass() {
    const bool negated = Take("^");
    Characters set;
    do {
      const char first = TakeCharacter();
      const Characters single = first == '\\' ? ReadEscape() : Range(first, first);
      if (rest_.starts_with("-]") || !Take("-")) {
        set |= single;
        continue;
      }
      const char last = TakeCharacter();
      understood_ &= first != '\\' && last != '\\';
      set |= Range(first, last);
    } while (understood_ && !Take("]"));
    return negated ? ~set : set;
  }

  // No name is long enough to tell larger counts apart.
  size_t ReadCount(size_t fallback) {
    const size_t digits = std::min(rest_.find_first_not_of("0123456789"), rest_.size());
    size_t count = digits == 0 ? fallback : 0;
    for (size_t i = 0; i < digits; ++i) {
      count = std::min(10 * count + static_cast<size_t>(TakeCharacter() - '0'), kPlaces);
    }
    return count;
  }

  Node ReadRepetition(Node atom) {
    Node repeat = {kRepeat};
    if (Take("+")) {
      repeat.least = 1;
    } else if (Take("?")) {
      repeat.most = 1;
    } else if (Take("{")) {
      understood_ &= !rest_.starts_with('}');
      repeat.least = ReadCount(0);
      repeat.most = Take(",") ? ReadCount(kPlaces) : repeat.least;
      understood_ &= Take("}") && repeat.least <= repeat.most;
    } else if (!Take("*")) {
      return atom;
    }
    Take("?");  // laziness changes which match is found, not whether there is one
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  Places Advance(const Node& node, std::string_view name, Places from) {
    if (from.none() || ++steps_ > kMaxSteps) return {};
    Places to;
    switch (node.kind) {
      case kSequence:
        for (size_t i = 0; i < node.parts.size() && from.any(); ++i) {
          from = Advance(node.parts[i], name, from);
        }
        return from;
      case kEither:
        for (const Node& part : node.parts) to |= Advance(part, name, from);
        return to;
      case kRepeat:
        for (size_t i = 0; i < node.least; ++i) from = Advance(node.parts[0], name, from);
        to = from;
        for (size_t i = node.least; i < node.most && from.any(); ++i) {
          from = Advance(node.parts[0], name, from) & ~to;
          to |= from;
        }
        return to;
      default:
        for (size_t at = 0; at <= name.size(); ++at) {
          if (from[at] && HoldsAt(node, name, at)) to.set(node.kind == kOneOf ? at + 1 : at);
        }
        return to;
    }
  }

  bool HoldsAt(const Node& node, std::string_view name, size_t at) {
    const auto is_in = [&](const Characters& set, size_t index) {
      return index < name.size() && set[static_cast<uint8_t>(name[index])];
    };
    switch (node.kind) {
      case kOneOf:
        return is_in(node.characters, at);
      case kAhead:
        return Advance(node.parts[0], name, Places().set(at)).any() != node.negated;
      case kBehind:
        return Advance(node.parts[0], name, Places().set())[at] != node.negated;
      case kEdge:
        return (at > 0 && is_in(word_characters_, at - 1)) != is_in(word_characters_, at);
      default:
        return at == (node.kind == kStart ? 0 : name.size());
    }
  }

  Characters word_characters_ = WordCharacters();
  std::string_view rest_;  // of the pattern, while it is read
  bool understood_ = true;
  Node root_;
  size_t steps_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_NAME_PATTERN_H_
