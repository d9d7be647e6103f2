// The constants of the GGUF container. A file is a header of typed keys and of tensors' names,
// shapes and places, and then the tensors' bytes. All numbers are little-endian.

#ifndef CONTRAFLOW_IO_GGUF_FORMAT_H_
#define CONTRAFLOW_IO_GGUF_FORMAT_H_

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "contraflow/core/quantized.h"
#include "contraflow/io/input_file.h"

namespace contraflow::detail {

inline constexpr std::string_view kGgufMagic = "GGUF";
inline constexpr uint32_t kGgufVersion = 3;
inline constexpr size_t kGgufAlignment = 32;  // unless general.alignment gives another

enum class GgufValue : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kList,
  kU64,
  kI64,
  kF64,
};

struct GgufTensorType {
  uint32_t id;
  std::string_view name;
  std::optional<WeightType> type = {};  // absent for those that are not read
};

inline constexpr GgufTensorType kGgufTensorTypes[] = {
    {0, "F32", ElementType::kF32},
    {1, "F16", ElementType::kF16},
    {30, "BF16", ElementType::kBF16},
    {2, "Q4_0", BlockType::kQ4_0},
    {3, "Q4_1", BlockType::kQ4_1},
    {6, "Q5_0", BlockType::kQ5_0},
    {7, "Q5_1", BlockType::kQ5_1},
    {8, "Q8_0", BlockType::kQ8_0},
    {12, "Q4_K", BlockType::kQ4_K},
    {13, "Q5_K", BlockType::kQ5_K},
    {14, "Q6_K", BlockType::kQ6_K},
    {9, "Q8_1"},
    {10, "Q2_K"},
    {11, "Q3_K"},
    {15, "Q8_K"},
    {16, "IQ2_XXS"},
    {17, "IQ2_XS"},
    {18, "IQ3_XXS"},
    {19, "IQ1_S"},
    {20, "IQ4_NL"},
    {21, "IQ3_S"},
    {22, "IQ2_S"},
    {23, "IQ4_XS"},
    {24, "I8"},
    {25, "I16"},
    {26, "I32"},
    {27, "I64"},
    {28, "F64"},
    {29, "IQ1_M"},
    {31, "Q4_0_4_4"},
    {32, "Q4_0_4_8"},
    {33, "Q4_0_8_8"},
    {34, "TQ1_0"},
    {35, "TQ2_0"},
    {39, "MXFP4"},
    {40, "NVFP4"},
    {41, "Q1_0"},
};

// How a token of the vocabulary is used.
enum class GgufToken : int32_t {
  kUndefined,
  kNormal,
  kUnknown,
  kControl,
  kUserDefined,
  kUnused,
  kByte
};

inline bool HasGgufEnding(const std::filesystem::path& path) {
  return std::ranges::equal(path.extension().string(), std::string_view(".gguf"),
                            [](unsigned char c, char lower) { return std::tolower(c) == lower; });
}

// Whether a user means a GGUF file by `path`. Ollama's have no ending.
inline bool IsGguf(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return false;
  return HasGgufEnding(path) || ReadBeginning(path, kGgufMagic.size()) == kGgufMagic;
}

// A split model lies in NAME-00001-of-00003.gguf and so on. `part` counts from 0.
inline std::string GgufPartEnding(size_t part, size_t parts) {
  const auto padded = [](size_t number) { return Concat(100000 + number).substr(1); };
  return Concat("-", padded(part + 1), "-of-", padded(parts), ".gguf");
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_FORMAT_H_
