// Turns tokenizer.json into a pipeline that behaves as the `tokenizers` package does. Whatever it
// cannot reproduce is refused by name. Both versions of the file, 1.0 and 2.0, are read.

#ifndef CONTRAFLOW_IO_TOKENIZER_READER_H_
#define CONTRAFLOW_IO_TOKENIZER_READER_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/core/tokens.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/tokenizer/added_tokens.h"
#include "contraflow/io/tokenizer/components.h"
#include "contraflow/io/tokenizer/decoding.h"
#include "contraflow/io/tokenizer/listed_tokens.h"
#include "contraflow/io/tokenizer/merging.h"
#include "contraflow/io/tokenizer/pipeline.h"
#include "contraflow/io/tokenizer/rewriting.h"
#include "contraflow/io/tokenizer/splitting.h"
#include "contraflow/io/tokenizer/stage.h"
#include "contraflow/io/tokenizer/unapplied_settings.h"
#include "contraflow/io/tokenizer/vocabulary.h"
#include "contraflow/io/tokenizer/word_pieces.h"

namespace contraflow::detail {

inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";  // as BERT sees it
inline constexpr std::string_view kOneDigit = R"(\p{N})";

// The end of a chain that yields text in place of ids.
class CollectStage final : public Stage {
 public:
  CollectStage(Links links, std::string* text) : Stage(links), text_(text) {}

 private:
  size_t Take(std::string_view text, bool /*ends_piece*/) override {
    *text_ += text;
    return text.size();
  }

  std::string* text_;
};

class PipelineReader {
 public:
  static Pipeline Read(const JsonView& file, size_t vocab_size) {
    return std::move(PipelineReader(file, vocab_size, {}).pipeline_);
  }

  // With the tokens that `settings` add, and a warning for each of them that is not applied.
  static Pipeline Read(const JsonView& file, size_t vocab_size, const TokenizerSettings& settings) {
    PipelineReader reader(file, vocab_size, settings.Tokens());
    WarnOfUnappliedSettings(settings.config(), reader.space_prefix_, reader.pipeline_);
    return std::move(reader.pipeline_);
  }

 private:
  PipelineReader(const JsonView& file, size_t vocab_size, std::span<const ListedToken> more) {
    pipeline_.source = file.source();
    pipeline_.vocab_size = vocab_size;
    if (!file["model"].present()) file["model"].Expected("an object");
    const auto vocabulary = std::make_shared<const Vocabulary>(file["model"]);
    Require(vocabulary->id_limit() <= vocab_size, file.source(), ": its ", vocabulary->id_limit(),
            " tokens do not fit the model's vocabulary of ", vocab_size);
    pipeline_.entries.resize(vocabulary->id_limit());
    for (const auto& [text, id] : vocabulary->ids()) Entry(id).text = text;

    for (const Component& step : Components(file["normalizer"], "normalizers")) AddNormalizer(step);
    std::vector<ListedToken> tokens = OwnAddedTokens(file["added_tokens"]);
    IncludeTokens(more, *vocabulary, tokens);
    SurroundWithAddedTokens(tokens, *vocabulary);
    if (const JsonView step = file["piece_normalizer"]; step.present()) {
      AddPieceNormalizer({step["type"].As<std::string>(), step});
    }
    for (const Component& step : Components(file["pre_tokenizer"], "pretokenizers")) {
      AddPreTokenizer(step);
    }
    if (const JsonView byte_level = file["model"]["byte_level"]; byte_level.Or(false)) {
      MayGrow({"", byte_level}, 2);
      Add<ByteLevelStage>();
    }
    pipeline_.recipe.word_pieces = vocabulary->has_word_pieces();
    if (vocabulary->has_word_pieces()) {
      Add<WordPieceStage>(vocabulary);
    } else {
      Add<MergeStage>(vocabulary);
    }
    for (const Component& step : Components(file["post_processor"], "processors")) {
      AddPostProcessor(step);
    }
    pipeline_.decoding = TokenDecoding(file["decoder"]);
  }

  template <class Kind, class... Settings>
  void Add(Settings... settings) {
    pipeline_.recipe.composes |= std::is_same_v<Kind, NfcStage>;
    pipeline_.recipe.prefixes_space |= std::is_same_v<Kind, PrefixStage>;
    pipeline_.recipe.byte_level |= std::is_same_v<Kind, ByteLevelStage>;
    pipeline_.stages.push_back(MakerOf<Kind>(std::move(settings)...));
  }

  void AddSplit(std::string_view pattern, Syntax syntax, SplitStage::Cut cut) {
    pipeline_.recipe.splits.emplace_back(pattern);
    Add<SplitStage>(CompilePattern(pattern, syntax, pipeline_.source), cut);
  }

  void AddPrefix(const std::string& prefix, PrefixStage::When when) {
    Add<PrefixStage>(prefix, when);
    space_prefix_ = when == PrefixStage::kIfMissingAtStart ? SpacePrefix::kAtStart
                                                           : SpacePrefix::kAfterAddedTokensToo;
  }

  void AddMetaspace(const Component& step, const std::string& scheme) {
    const std::string space = OneCharacter(step.json["replacement"]);
    MayGrow(step, 1 + space.size());
    Add<ReplaceStage>(" ", space);
    if (scheme == "always") AddPrefix(space, PrefixStage::kIfMissing);
    if (scheme == "first") AddPrefix(space, PrefixStage::kIfMissingAtStart);
  }

  Pipeline::Entry& Entry(Token id) {
    const auto index = static_cast<size_t>(id);
    if (index >= pipeline_.entries.size()) pipeline_.entries.resize(index + 1);
    return pipeline_.entries[index];
  }

  // Steps that each lengthen the text could otherwise fill the memory from one character.
  void MayGrow(const Component& step, size_t factor) {
    growth_ *= std::clamp<size_t>(factor, 1, kMaxTextGrowth + 1);
    if (growth_ > kMaxTextGrowth) {
      step.json.Refuse("could lengthen text past the limit of ", kMaxTextGrowth, " times");
    }
  }

  void AddNormalizer(const Component& step) {
    if (step.type == "NFC") {
      Add<NfcStage>();
    } else if (step.type == "BertNormalizer") {
      const bool lowercases = pipeline_.recipe.lowercases = step.json["lowercase"].Or(true);
      pipeline_.recipe.strips_accents = step.json["strip_accents"].Or(lowercases);
      MayGrow(step, 3);
      Add<BertNormalizerStage>(
          BertNormalization{.cleans = step.json["clean_text"].Or(true),
                            .spaces_ideographs = step.json["handle_chinese_chars"].Or(true),
                            .strips_accents = pipeline_.recipe.strips_accents,
                            .lowercases = lowercases});
    } else if (step.type == "Prepend") {
      const auto prefix = step.json["prepend"].As<std::string>();
      MayGrow(step, 1 + prefix.size());
      AddPrefix(prefix, PrefixStage::kAlways);
    } else if (step.type == "Replace") {
      const auto content = step.json["content"].As<std::string>();
      MayGrow(step, content.size());
      Add<ReplaceStage>(ReplacedCharacter(step.json), content);
    } else {
      step.RefuseType();
    }
  }

  void AddPieceNormalizer(const Component& step) {
    if (step.type == "PrefixSpace") {
      MayGrow(step, 2);
      AddPrefix(" ", PrefixStage::kIfMissing);
    } else if (step.type == "Metaspace") {
      const JsonView replaced = step.json["whitespace_match"];
      if (replaced.Or("only_space") != "only_space") replaced.Expected("only_space");
      AddMetaspace(step, ReadScheme(step.json["prepend"]));
    } else {
      step.RefuseType();
    }
  }

  void AddPreTokenizer(const Component& step) {
    const JsonView& json = step.json;
    if (step.type == "ByteLevel") {
      MayGrow(step, 4);
      if (json["add_prefix_space"].As<bool>()) AddPrefix(" ", PrefixStage::kIfMissing);
      if (json["use_regex"].Or(true)) AddSplit(kGpt2Words, Syntax::kRegex, SplitStage::kAround);
      Add<ByteLevelStage>();
    } else if (step.type == "Metaspace") {
      AddMetaspace(step, PrependScheme(json));
      if (json["split"].Or(true)) {
        AddSplit(OneCharacter(json["replacement"]), Syntax::kLiteral, SplitStage::kBefore);
      }
    } else if (step.type == "BertPreTokenizer") {
      AddSplit(R"(\s)", Syntax::kRegex, SplitStage::kOut);
      AddSplit(kPunctuation, Syntax::kRegex, SplitStage::kAround);
    } else if (step.type == "Digits") {
      AddSplit(json["individual_digits"].As<bool>() ? kOneDigit : R"(\p{N}+)", Syntax::kRegex,
               SplitStage::kAround);
    } else if (step.type == "Split") {
      if (json["invert"].Or(false)) json["invert"].Refuse("is not supported");
      const bool literal = json["pattern"]["String"].present();
      const JsonView pattern = json["pattern"][literal ? "String" : "Regex"];
      AddSplit((pattern.json().is_object() ? pattern["pattern"] : pattern).As<std::string>(),
               literal ? Syntax::kLiteral : Syntax::kRegex, ReadCut(json["behavior"]));
    } else {
      step.RefuseType();
    }
  }

  static SplitStage::Cut ReadCut(const JsonView& json) {
    const std::string behavior = json.Or("Isolated");
    if (behavior == "Isolated") return SplitStage::kAround;
    if (behavior == "MergedWithPrevious") return SplitStage::kAfter;
    if (behavior == "MergedWithNext") return SplitStage::kBefore;
    json.Expected("Isolated, MergedWithPrevious or MergedWithNext");
  }

  static std::vector<ListedToken> OwnAddedTokens(const JsonView& list) {
    std::vector<ListedToken> tokens;
    if (list.present() && !list.json().is_array()) list.Expected("a list");
    for (size_t i = 0; i < list.json().size(); ++i) {
      const ListedToken& token = tokens.emplace_back(ReadListedToken(list.Item(i)));
      if (token.single_word) token.place["single_word"].Refuse("is not supported");
      if (token.text.empty()) token.place["content"].Expected("some text");
    }
    return tokens;
  }

  // Only the first fault of each kind is named, since one shifted id tends to shift all the others.
  void IncludeTokens(std::span<const ListedToken> more, const Vocabulary& vocabulary,
                     std::vector<ListedToken>& tokens) {
    if (more.empty()) return;
    StringMap<size_t> indices;
    for (size_t i = 0; i < tokens.size(); ++i) {
      IdOf(tokens[i].text, vocabulary);
      indices[tokens[i].text] = i;
    }
    bool warned_of_id = false;
    bool warned_of_word = false;
    for (const ListedToken& token : more) {
      const auto [earlier, is_new] = indices.emplace(token.text, tokens.size());
      const bool is_applied = is_new || token.overrides;
      if (is_new) tokens.push_back(token);
      if (token.overrides) {
        ListedToken& kept = tokens[earlier->second];
        const bool was_special = kept.special;  // `tokenizers` never takes that back
        kept = token;
        kept.special |= was_special;
      }

      const Token id = IdOf(token.text, vocabulary);
      const bool stated = token.stated_id != kNoToken;
      const bool guessed = !stated && is_new && vocabulary.Find(token.text) == kNoToken;
      if ((guessed || (stated && token.stated_id != id)) && !std::exchange(warned_of_id, true)) {
        Warn(token, guessed ? Concat("is in no vocabulary, and takes the next free id, ", id)
                            : Concat("is listed with the id ", token.stated_id, " but takes ", id,
                                     ", as in transformers"));
      }
      if (is_applied && token.single_word && !std::exchange(warned_of_word, true)) {
        Warn(token, "is found inside words too; \"single_word\" is not applied");
      }
    }
  }

  void Warn(const ListedToken& token, std::string_view what) {
    pipeline_.warnings.push_back(
        Concat(token.place.source(), ": the token ", Quoted(token.text), " ", what));
  }

  // The stages so far are the normalizers. Some tokens are sought before them, and some after.
  void SurroundWithAddedTokens(std::span<const ListedToken> tokens, const Vocabulary& vocabulary) {
    std::string normal;
    Encoding unused;
    std::vector<StageMaker> stages = pipeline_.stages;
    stages.push_back(MakerOf<CollectStage>(&normal));
    Chain normalizer(stages, unused);

    std::vector<AddedToken> before;
    std::vector<AddedToken> after;
    for (const ListedToken& listed : tokens) {
      CheckTokenSize(listed.text, listed.place);
      AddedToken token = {listed.text, IdOf(listed.text, vocabulary), listed.strips_left,
                          listed.strips_right};
      pipeline_.recipe.added[token.id] = listed.text;
      if (listed.normalized) {
        normalizer.Push(token.text, true);
        token.text = std::exchange(normal, "");
        CheckTokenSize(token.text, listed.place);
        if (token.text.empty()) listed.place.Refuse("holds a token that the normalizer erases");
      }
      Entry(token.id) = {token.text, listed.special};
      auto& group = listed.normalized ? after : before;
      group.push_back(std::move(token));
    }
    if (!after.empty()) Add<AddedTokenStage>(std::make_shared<const AddedTokens>(std::move(after)));
    pipeline_.stages.insert(
        pipeline_.stages.begin(),
        MakerOf<AddedTokenStage>(std::make_shared<const AddedTokens>(std::move(before))));
  }

  // As in `tokenizers`, a new token takes the next free id, whatever the file says.
  Token IdOf(const std::string& text, const Vocabulary& vocabulary) {
    if (const Token id = vocabulary.Find(text); id != kNoToken) return id;
    const auto next = static_cast<Token>(vocabulary.ids().size() + new_ids_.size());
    return new_ids_.emplace(text, next).first->second;
  }

  void AddPostProcessor(const Component& step) {
    if (step.type == "ByteLevel") return;  // only moves offsets
    const auto last_id = static_cast<Token>(std::min(pipeline_.vocab_size, kMaxTokenizerIds)) - 1;
    if (step.type == "BertProcessing") {
      pipeline_.opening.insert(pipeline_.opening.begin(),
                               step.json["cls"].Item(1).InRange(0, last_id));
      pipeline_.closing.push_back(step.json["sep"].Item(1).InRange(0, last_id));
      return;
    }
    if (step.type != "TemplateProcessing") step.RefuseType();
    const JsonView single = step.json["single"];
    std::vector<Token> opening;
    size_t texts = 0;
    for (const JsonView& item : ShortList(single)) {
      if (item["Sequence"].present() || item["seq"].present()) {
        ++texts;
        continue;
      }
      const JsonView holder =
          item["ids"].present()
              ? item
              : step.json["special_tokens"][item["SpecialToken"]["id"].As<std::string>()];
      for (const JsonView& id : ShortList(holder["ids"])) {
        auto& side = texts == 0 ? opening : pipeline_.closing;
        side.push_back(id.InRange(0, last_id));
      }
    }
    if (texts != 1) single.Refuse("should hold the text once, not ", texts, " times");
    pipeline_.opening.insert(pipeline_.opening.begin(), opening.begin(), opening.end());
  }

  Pipeline pipeline_;
  StringMap<Token> new_ids_;
  size_t growth_ = 1;
  SpacePrefix space_prefix_ = SpacePrefix::kNowhere;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_READER_H_
