// The limits on what is read from files. Each lies above anything real, so that a damaged file is
// refused before it costs time or memory.

#ifndef CONTRAFLOW_IO_LIMITS_H_
#define CONTRAFLOW_IO_LIMITS_H_

#include <cstddef>

namespace contraflow::detail {

// JSON.
inline constexpr size_t kMaxJsonBytes = size_t{16} << 20;
inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxJsonValues = size_t{1} << 22;  // a merge in a tokenizer takes three

// Checkpoints. A tensor takes about 120 bytes of a header.
inline constexpr size_t kMaxSafetensorsHeaderBytes = size_t{4} << 20;
inline constexpr size_t kMaxTensorRank = 8;
inline constexpr size_t kMaxTensors = size_t{1} << 14;
inline constexpr size_t kMaxShards = 512;
inline constexpr size_t kMaxConfigBytes = size_t{1} << 20;

// GGUF files. Their header holds the tokenizer.
inline constexpr size_t kMaxGgufHeaderBytes = size_t{64} << 20;
inline constexpr size_t kMaxGgufKeys = 4096;
inline constexpr size_t kMaxGgufRank = 4;
inline constexpr size_t kMaxGgufAlignment = size_t{1} << 20;
inline constexpr size_t kMaxPieceBytes = 256;  // of a SentencePiece token that merges can make

// Tokenizers. Gemma 3's file has 33 MB and 262,144 tokens.
inline constexpr size_t kMaxTokenizerBytes = size_t{128} << 20;
inline constexpr size_t kMaxTokenizerIds = size_t{1} << 22;
inline constexpr size_t kMaxWordPieceCharacters = 256;  // the search for pieces is cubic in them
inline constexpr size_t kMaxTokenBytes = 4096;
inline constexpr size_t kMaxTokenizerSteps = 16;
inline constexpr size_t kMaxPatternBytes = 4096;
inline constexpr size_t kMaxTextGrowth = 64;  // by normalizers and pre-tokenizers together

// Chat templates. The steps cover all the renderings that one conversation takes.
inline constexpr size_t kMaxTemplateBytes = size_t{1} << 20;
inline constexpr size_t kMaxTemplateSteps = 20'000'000;
inline constexpr size_t kMaxTemplateDepth = 256;
inline constexpr size_t kMaxTemplateOutputBytes = size_t{16} << 20;

// Data: one record, or a stretch of plain text in which no token boundary is certain.
inline constexpr size_t kMaxLineBytes = size_t{64} << 20;
inline constexpr size_t kMaxClasses = 65536;

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_LIMITS_H_
