#include "contraflow/io/utf8.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace contraflow::text_test {
namespace {

using detail::Utf8Character;

TEST(Utf8Test, EachCharacterComesBackAndItsBeginningsAreUnfinished) {
  for (const char32_t code :
       {0x0U, 0x7FU, 0x80U, 0x7FFU, 0x800U, 0xD7FFU, 0xE000U, 0xFFFFU, 0x10000U, 0x10FFFFU}) {
    std::string text;
    detail::AppendCharacter(code, text);
    const Utf8Character whole = detail::FirstCharacter(text + "\x80");
    EXPECT_TRUE(whole.state == Utf8Character::kValid && whole.size == text.size() &&
                whole.code == code);
    for (size_t size = 1; size < text.size(); ++size) {
      const Utf8Character cut = detail::FirstCharacter(text.substr(0, size));
      EXPECT_TRUE(cut.state == Utf8Character::kUnfinished && cut.size == size);
      const Utf8Character broken = detail::FirstCharacter(text.substr(0, size) + "x");
      EXPECT_TRUE(broken.state == Utf8Character::kInvalid && broken.size == size);
    }
  }
}

TEST(Utf8Test, OverlongFormsSurrogatesAndStrayBytesFailAtTheirFirstByte) {
  for (const std::string_view text : {"\x80", "\xC1", "\xC0\x80", "\xE0\x9F", "\xED\xA0\x80",
                                      "\xF0\x8F\xBF", "\xF4\x90\x80\x80", "\xF5", "\xFF"}) {
    const Utf8Character character = detail::FirstCharacter(text);
    EXPECT_TRUE(character.state == Utf8Character::kInvalid && character.size == 1);
  }
}

}  // namespace
}  // namespace contraflow::text_test
