// GGUF names the way in which a byte-level tokenizer cuts text into words, and does not describe
// it.

#ifndef CONTRAFLOW_IO_GGUF_PRE_TOKENIZERS_H_
#define CONTRAFLOW_IO_GGUF_PRE_TOKENIZERS_H_

#include <array>
#include <string_view>

namespace contraflow::detail {

struct GgufPreTokenizer {
  std::array<std::string_view, 7> names;  // the first is written
  std::string_view words = {};            // a regular expression; empty: GPT-2's
  bool splits_digits = false;             // before that
  bool prefers_whole_words = false;       // to what merges would give
  bool adds_bos = false;                  // unless the file says otherwise
};

inline constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

inline constexpr GgufPreTokenizer kGgufPreTokenizers[] = {
    {.names = {"gpt-2", "phi-2", "olmo", "mpt"}},
    {.names = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"},
     .splits_digits = true},
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2"},
     .words = kLlama3Words,
     .prefers_whole_words = true,
     .adds_bos = true},
    {.names = {"smaug-bpe", "dbrx"}, .words = kLlama3Words},
    {.names = {"qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"}, .words = kQwen2Words},
    {.names = {"qwen35"}, .words = kQwen35Words},
    {.names = {"gpt-4o"}, .words = kGpt4oWords},
    {.names = {"tekken"}, .words = kTekkenWords, .prefers_whole_words = true, .adds_bos = true},
};

// SentencePiece's sign for a space.
inline constexpr std::string_view kSpaceSign = "\xE2\x96\x81";

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_PRE_TOKENIZERS_H_
