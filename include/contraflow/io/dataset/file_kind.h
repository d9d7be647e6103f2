// A data file's name says how it is read. Its first bytes only tell the user when that is unlikely
// to be what was meant.

#ifndef CONTRAFLOW_IO_DATASET_FILE_KIND_H_
#define CONTRAFLOW_IO_DATASET_FILE_KIND_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/rules.h"

namespace contraflow::detail {

inline std::string Lowercase(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

inline bool IsJsonLines(const std::filesystem::path& path, io::Rules rules) {
  const std::string ending = Lowercase(path.extension().string());
  return ending == ".jsonl" || ending == ".ndjson" || ending == ".json" ||
         (ending == ".jsonlines" && rules != io::Rules::kVersion1);
}

inline void RefuseContainer(const std::filesystem::path& path) {
  using std::string_view_literals::operator""sv;
  constexpr const char* kUnpack = "; unpack it first";
  constexpr const char* kConvert = "; convert it to JSON Lines first, as Dataset.to_json does";
  const struct {
    std::string_view magic;
    const char* name;
    const char* cure;
    size_t offset = 0;
  } containers[] = {{"\x1F\x8B"sv, "compressed with gzip", "; unpack it first, with gunzip"},
                    {"\x28\xB5\x2F\xFD"sv, "compressed with zstd", kUnpack},
                    {"\xFD\x37zXZ\0"sv, "compressed with xz", kUnpack},
                    {"1AY&SY"sv, "compressed with bzip2", kUnpack, 4},
                    {"ustar\0"sv, "a tar archive", kUnpack, 257},
                    {"ustar  \0"sv, "a tar archive", kUnpack, 257},
                    {"PK\x03\x04"sv, "a zip archive, or a spreadsheet or document",
                     "; unpack it, or export it as text"},
                    {"PAR1\x15"sv, "in the Parquet format", kConvert},
                    {"ARROW1\0\0"sv, "in the Arrow format", kConvert},
                    {"\xFF\xFF\xFF\xFF"sv, "in the Arrow format, or other binary data", kConvert},
                    {"%PDF-"sv, "a PDF", "; export its text first"}};
  const std::string start = ReadBeginning(path, 512);
  for (const auto& container : containers) {
    Require(start.find(container.magic, container.offset) != container.offset, path,
            ": the file is ", container.name, container.cure);
  }
}

// For a file that is read as text and begins with `start`. Empty if it may well be prose.
inline std::string DoubtAboutText(const std::filesystem::path& path, std::string_view start) {
  const std::string ending = Lowercase(path.extension().string());
  if (ending == ".csv" || ending == ".tsv") {
    return Concat(path, " is read as plain text, with its header and separators, and not as a ",
                  "table; to train on its columns, convert it to JSON Lines");
  }
  std::string marks;
  for (const char c : start.substr(0, 256)) {
    if (std::string_view(" \t\n").find(c) == std::string_view::npos) marks += c;
  }
  if (!marks.starts_with("{\"") && !marks.starts_with("[{\"")) return "";
  return Concat(path, " looks like JSON, but is read as plain text; to read it as JSON Lines, ",
                "end its name in .jsonl");
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_FILE_KIND_H_
