// The "model" of tokenizer.json: its tokens and, for a byte-pair encoding, the ranked list of
// merges.

#ifndef CONTRAFLOW_IO_TOKENIZER_VOCABULARY_H_
#define CONTRAFLOW_IO_TOKENIZER_VOCABULARY_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "contraflow/core/random.h"
#include "contraflow/core/tokens.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/tokenizer/byte_alphabet.h"
#include "contraflow/io/utf8.h"

namespace contraflow::detail {

inline constexpr Token kNoToken = -1;
inline constexpr uint32_t kNoMerge = UINT32_MAX;

struct StringHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};

template <class Value>
using StringMap = std::unordered_map<std::string, Value, StringHash, std::equal_to<>>;

inline void CheckTokenSize(std::string_view token, const JsonView& place) {
  if (token.size() > kMaxTokenBytes) {
    place.Refuse("holds a token that exceeds the limit of ", kMaxTokenBytes, " bytes");
  }
}

// A merge is written "left right" or ["left", "right"]. Gives empty parts for anything else.
inline std::pair<std::string_view, std::string_view> PartsOfMerge(const Json& merge) {
  if (merge.is_string()) {
    const std::string_view both = merge.get_ref<const std::string&>();
    const size_t space = both.find(' ');
    if (space != std::string_view::npos) return {both.substr(0, space), both.substr(space + 1)};
  } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
             merge[1].is_string()) {
    return {merge[0].get_ref<const std::string&>(), merge[1].get_ref<const std::string&>()};
  }
  return {};
}

class Vocabulary {
 public:
  explicit Vocabulary(const JsonView& model) {
    // Early files, GPT-2's among them, name no type.
    const std::string type =
        model["type"].Or(model["max_input_chars_per_word"].present() ? "WordPiece" : "BPE");
    if (type == "WordPiece") {
      ReadWordPieces(model);
      return;
    }
    if (type != "BPE")
      model.Refuse("has the unsupported type ", Quoted(type), "; only BPE and WordPiece are read");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!model[key].Or("").empty()) model[key].Refuse("is not supported");
    }
    if (model["dropout"].Or(0.0) > 0) model["dropout"].Refuse("is not supported");
    ReadTokens(model["vocab"]);
    ReadMerges(model["merges"]);
    prefers_whole_words_ = model["ignore_merges"].Or(false);
    fuses_unknown_ = model["fuse_unk"].Or(false);
    if (model["unk_token"].present()) unknown_ = Find(model["unk_token"].As<std::string>());
    covers_all_bytes_ = model["byte_fallback"].Or(false);
    const bool falls_back = covers_all_bytes_;
    for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
      byte_ids_[byte] = falls_back ? Find(FallbackToken(byte)) : kNoToken;
      covers_all_bytes_ &= byte_ids_[byte] != kNoToken;
    }
  }

  const StringMap<Token>& ids() const { return ids_; }
  size_t id_limit() const { return id_limit_; }
  bool prefers_whole_words() const { return prefers_whole_words_; }
  bool fuses_unknown() const { return fuses_unknown_; }
  Token unknown() const { return unknown_; }

  bool has_word_pieces() const { return longest_word_ != 0; }
  size_t longest_word() const { return longest_word_; }  // in characters
  const std::string& inner_prefix() const {
    return inner_prefix_;
  }  // of the pieces after the first

  Token Find(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? kNoToken : found->second;
  }
  Token FindCharacter(char32_t code) const {
    return code < character_ids_.size() ? character_ids_[code] : kNoToken;
  }
  Token FindByte(char byte) const { return byte_ids_[static_cast<uint8_t>(byte)]; }

  uint32_t Rank(Token left, Token right) const {
    const auto found = ranks_.find(PairKey(left, right));
    return found == ranks_.end() ? kNoMerge : found->second;
  }
  Token Merged(uint32_t rank) const { return merged_[rank]; }

  // If false, the text on either side of these neighbours encodes independently. That gives short,
  // recurring words even to the families that hand over a whole document as one.
  bool MayJoin(char32_t left, char32_t right) const {
    const bool knows_left = FindCharacter(left) != kNoToken;
    const bool knows_right = FindCharacter(right) != kNoToken;
    if (!(knows_left && knows_right) && !covers_all_bytes_) return true;
    return seams_[SeamSlot(knows_left ? left : U'>', knows_right ? right : U'<')];
  }

 private:
  static constexpr size_t kSeamSlots = size_t{1} << 22;

  template <class Id>
  static uint64_t PairKey(Id left, Id right) {
    return static_cast<uint64_t>(left) << 32 | static_cast<uint64_t>(right);
  }
  static size_t SeamSlot(char32_t left, char32_t right) {
    return Mix64(PairKey(left, right)) % kSeamSlots;
  }

  void ReadWordPieces(const JsonView& model) {
    ReadTokens(model["vocab"]);
    unknown_ = Find(model["unk_token"].As<std::string>());
    if (unknown_ == kNoToken) model["unk_token"].Expected("a token of the vocabulary");
    inner_prefix_ = model["continuing_subword_prefix"].As<std::string>();
    CheckTokenSize(inner_prefix_, model["continuing_subword_prefix"]);
    longest_word_ = model["max_input_chars_per_word"].InRange<size_t>(1, kMaxWordPieceCharacters);
  }

  void ReadTokens(const JsonView& vocab) {
    if (!vocab.json().is_object()) vocab.Expected("an object");
    ids_.reserve(vocab.json().size());
    std::vector<bool> used(kMaxTokenizerIds);
    for (const auto& [token, number] : vocab.json().get_ref<const Json::object_t&>()) {
      if (!number.is_number_unsigned() || number.get<uint64_t>() >= kMaxTokenizerIds) {
        vocab[token].Expected(Concat("an id below the limit of ", kMaxTokenizerIds));
      }
      const auto id = number.get<size_t>();
      if (used[id]) vocab.Refuse("gives the id ", id, " to two tokens");
      used[id] = true;
      if (id >= id_limit_) id_limit_ = id + 1;
      ids_.emplace(token, static_cast<Token>(id));
      if (token.empty()) continue;
      CheckTokenSize(token, vocab);
      if (const Utf8Character first = FirstCharacter(token); first.size == token.size()) {
        if (first.code >= character_ids_.size()) character_ids_.resize(first.code + 1, kNoToken);
        character_ids_[first.code] = static_cast<Token>(id);
      }
    }
  }

  void ReadMerges(const JsonView& merges) {
    if (!merges.json().is_array()) merges.Expected("a list");
    ranks_.reserve(merges.json().size());
    for (uint32_t rank = 0; rank < merges.json().size(); ++rank) {
      const std::pair parts = PartsOfMerge(merges.json()[rank]);
      const std::string_view left = parts.first;
      const std::string_view right = parts.second;
      if (left.empty() || right.empty()) merges.Item(rank).Expected("a pair of tokens");
      const auto id = [&](std::string_view token) {
        const Token found = Find(token);
        if (found == kNoToken) merges.Item(rank).Refuse("needs the missing token ", Quoted(token));
        return found;
      };
      ranks_[PairKey(id(left), id(right))] = rank;
      merged_.push_back(id(Concat(left, right)));
      size_t last = left.size() - 1;
      while (IsContinuationByte(left[last])) --last;
      seams_[SeamSlot(FirstCharacter(left.substr(last)).code, FirstCharacter(right).code)] = true;
    }
  }

  StringMap<Token> ids_;
  size_t id_limit_ = 0;
  std::vector<Token> character_ids_;
  std::array<Token, 256> byte_ids_{};
  std::unordered_map<uint64_t, uint32_t> ranks_;
  std::vector<Token> merged_;
  // The pairs of characters that some merge joins, hashed. A collision only costs a cut.
  std::vector<bool> seams_ = std::vector<bool>(kSeamSlots);
  Token unknown_ = kNoToken;
  bool prefers_whole_words_ = false;
  bool fuses_unknown_ = false;
  bool covers_all_bytes_ = false;
  size_t longest_word_ = 0;
  std::string inner_prefix_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_VOCABULARY_H_
