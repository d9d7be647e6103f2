// UTF-8 a character at a time. utf8proc does the decoding, the encoding and the checks; ASCII skips
// the call, since the tokenizer asks for each character.

#ifndef CONTRAFLOW_IO_UTF8_H_
#define CONTRAFLOW_IO_UTF8_H_

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace contraflow::detail {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

constexpr bool IsContinuationByte(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

struct Utf8Character {
  enum State : uint8_t { kValid, kInvalid, kUnfinished };

  State state = kValid;
  size_t size = 1;    // if not valid, the bytes that one U+FFFD stands for
  char32_t code = 0;  // if valid
};

inline constexpr size_t kMaxCharacterBytes = 4;

// The size of the valid character with which `text` begins, or 0.
inline size_t DecodeCharacter(std::string_view text, utf8proc_int32_t& code) {
  const utf8proc_ssize_t size =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                       static_cast<utf8proc_ssize_t>(text.size()), &code);
  return size > 0 ? static_cast<size_t>(size) : 0;
}

// Whether more bytes could make one character of these. utf8proc judges only whole characters, and
// each range of bytes that may follow holds the lowest or the highest continuation byte.
inline bool BeginsCharacter(std::string_view bytes) {
  for (const char filler : {'\x80', '\xBF'}) {
    std::string whole(bytes);
    whole.resize(kMaxCharacterBytes, filler);
    utf8proc_int32_t code = 0;
    if (DecodeCharacter(whole, code) > bytes.size()) return true;
  }
  return false;
}

// As the Unicode Standard recommends, the longest beginning of a character counts as one fault.
inline Utf8Character FirstFault(std::string_view text) {
  size_t size = 0;
  while (size < text.size() && BeginsCharacter(text.substr(0, size + 1))) ++size;
  return {.state = size == text.size() ? Utf8Character::kUnfinished : Utf8Character::kInvalid,
          .size = std::max<size_t>(size, 1)};
}

// The character with which `text`, not empty, begins.
inline Utf8Character FirstCharacter(std::string_view text) {
  if (const auto lead = static_cast<uint8_t>(text[0]); lead < 0x80) return {.code = lead};
  utf8proc_int32_t code = 0;
  const size_t size = DecodeCharacter(text, code);
  if (size == 0) return FirstFault(text);
  return {.size = size, .code = static_cast<char32_t>(code)};
}

inline void AppendCharacter(char32_t code, std::string& text) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, kMaxCharacterBytes> bytes{};
  const utf8proc_ssize_t size =
      utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(size));
}

// The length of the longest prefix that is valid UTF-8.
inline size_t ValidUtf8Prefix(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Utf8Character character = FirstCharacter(text.substr(size));
    if (character.state != Utf8Character::kValid) break;
    size += character.size;
  }
  return size;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_UTF8_H_
