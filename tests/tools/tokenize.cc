// Lets tests/python/test_tokenizer.py compare the tokenizer with the `tokenizers` package.
//
//   tokenize FOLDER VOCAB_SIZE TEXTS.json   prints, for each text in that list, a line of JSON
//   tokenize FOLDER VOCAB_SIZE FILE --time  prints the seconds taken to encode the file
//
// The tokenizer's warnings go to stderr.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/tokenizer.h"

namespace {

namespace cf = contraflow;
using cf::detail::Json;

// Feeds the text a character at a time, the worst that reading a file in blocks could do.
std::vector<cf::Token> EncodeStreamed(const cf::io::Tokenizer& tokenizer, std::string_view text) {
  cf::detail::Encoder encoder(cf::detail::TokenizerAccess::PipelineOf(tokenizer), "text");
  while (!text.empty()) {
    const size_t size = cf::detail::FirstCharacter(text).size;
    encoder.Write(text.substr(0, size));
    text.remove_prefix(size);
  }
  encoder.Finish("");
  return encoder.ids();
}

Json Describe(const cf::io::Tokenizer& tokenizer, const std::string& text) {
  const std::vector<cf::Token> ids = tokenizer.Encode(text);
  return {{"ids", ids},
          {"bare_ids", tokenizer.Encode(text, cf::io::SpecialTokens::kOmit)},
          {"streamed_ids", EncodeStreamed(tokenizer, text)},
          {"text", tokenizer.Decode(ids, cf::io::SpecialTokens::kInclude)},
          {"bare_text", tokenizer.Decode(ids)}};
}

Json Time(const cf::io::Tokenizer& tokenizer, const std::string& text) {
  const auto start = std::chrono::steady_clock::now();
  const size_t tokens = tokenizer.Encode(text).size();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  return {{"tokens", tokens}, {"seconds", seconds.count()}};
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() != 3 && (args.size() != 4 || args[3] != "--time")) {
    std::cerr << "usage: tokenize FOLDER VOCAB_SIZE FILE [--time]\n";
    return 2;
  }
  const cf::io::Tokenizer tokenizer = cf::io::LoadTokenizer(args[0], std::stoul(args[1]));
  for (const std::string& warning : tokenizer.warnings()) std::cerr << warning << '\n';
  const std::string file = cf::detail::ReadFile(args[2], SIZE_MAX);
  if (args.size() == 4) {
    std::cout << Time(tokenizer, file) << '\n';
    return 0;
  }
  for (const Json& text : cf::detail::ParseJson(file, args[2])) {
    std::cout << Describe(tokenizer, text.get<std::string>()) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
