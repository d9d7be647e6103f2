// The two ways in which vocabularies spell raw bytes as text.

#ifndef CONTRAFLOW_IO_TOKENIZER_BYTE_ALPHABET_H_
#define CONTRAFLOW_IO_TOKENIZER_BYTE_ALPHABET_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "contraflow/io/utf8.h"

namespace contraflow::detail {

// Byte-level BPE: visible Latin-1 bytes stand for themselves, and the rest count up from U+0100.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < 0x100; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      letters[byte] = visible ? byte : spare++;
      bytes[letters[byte]] = static_cast<int>(byte);
    }
  }

  std::array<char32_t, 0x100> letters{};
  std::array<int, 0x200> bytes{};  // -1 where a code is no letter
};

inline constexpr ByteAlphabet kByteAlphabet;

inline void AppendByteLetters(std::string_view bytes, std::string& letters) {
  for (const char byte : bytes)
    AppendCharacter(kByteAlphabet.letters[static_cast<uint8_t>(byte)], letters);
}

// Nothing if `letters` holds a character from outside the alphabet.
inline std::optional<std::string> BytesOfLetters(std::string_view letters) {
  std::string bytes;
  while (!letters.empty()) {
    const Utf8Character letter = FirstCharacter(letters);
    if (letter.code >= kByteAlphabet.bytes.size() || kByteAlphabet.bytes[letter.code] < 0) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kByteAlphabet.bytes[letter.code]);
    letters.remove_prefix(letter.size);
  }
  return bytes;
}

// Byte fallback: each byte has a token such as <0x0A>.
inline constexpr std::string_view kFallbackDigits = "0123456789ABCDEF";

inline std::string FallbackToken(size_t byte) {
  return {'<', '0', 'x', kFallbackDigits[byte / 16], kFallbackDigits[byte % 16], '>'};
}

inline std::optional<char> ByteOfFallbackToken(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token[5] != '>') return std::nullopt;
  const size_t high = kFallbackDigits.find(token[3]);
  const size_t low = kFallbackDigits.find(token[4]);
  if (high == std::string_view::npos || low == std::string_view::npos) return std::nullopt;
  return static_cast<char>(high * 16 + low);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_BYTE_ALPHABET_H_
