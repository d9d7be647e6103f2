// A data file's name says how it is read. Its first bytes only tell the user when that is unlikely
// to be what was meant.

#ifndef CONTRAFLOW_IO_DATASET_FILE_KIND_H_
#define CONTRAFLOW_IO_DATASET_FILE_KIND_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "contraflow/core/error.h"
#include "contraflow/io/dataset/gzip_file.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/rules.h"

namespace contraflow::detail {

inline std::string Lowercase(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

inline bool IsGzip(const std::filesystem::path& path) {
  return Lowercase(path.extension().string()) == ".gz";
}

// In lower case, and without a ".gz" that follows it.
inline std::string EndingOf(const std::filesystem::path& path) {
  return Lowercase((IsGzip(path) ? path.stem() : path).extension().string());
}

enum class FileKind : uint8_t { kText, kJson, kCsv, kTsv };

inline FileKind KindOf(const std::filesystem::path& path, io::Rules rules = io::kLatestRules) {
  const std::string ending = EndingOf(path);
  const bool json = ending == ".jsonl" || ending == ".ndjson" || ending == ".json";
  if (rules == io::Rules::kVersion1)
    return json && !IsGzip(path) ? FileKind::kJson : FileKind::kText;
  if (json || ending == ".jsonlines") return FileKind::kJson;
  return ending == ".csv" ? FileKind::kCsv : ending == ".tsv" ? FileKind::kTsv : FileKind::kText;
}

// For a person, of a file of records.
inline const char* NameOfKind(const std::filesystem::path& path) {
  if (KindOf(path) == FileKind::kJson) return EndingOf(path) == ".json" ? "JSON" : "JSON Lines";
  return KindOf(path) == FileKind::kCsv ? "CSV" : "TSV";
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
  } containers[] = {{"\x1F\x8B"sv, "compressed with gzip", "; end its name in .gz"},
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
  const bool packed = IsGzip(path);
  std::string start = packed ? "" : ReadBeginning(path, 512);
  if (packed) GzipFile(path).Append(512, start);
  for (const auto& container : containers) {
    Require(start.find(container.magic, container.offset) != container.offset, path,
            ": the file is ", container.name, container.cure);
  }
}

// For a file that is read as text and begins with `start`. Empty if it may well be prose.
inline std::string DoubtAboutText(const std::filesystem::path& path, std::string_view start) {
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
