// The safetensors reader and writer, and the files that they replace.

#include "contraflow/io/safetensors.h"

#include <gtest/gtest.h>
#ifndef _WIN32
#include <sys/resource.h>
#endif

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/output/folder.h"
#include "contraflow/io/output_file.h"
#include "tests/io/text_fixtures.h"

namespace contraflow::detail {
namespace {

using text_test::ExpectError;

constexpr ElementType kTypes[] = {ElementType::kF32, ElementType::kBF16, ElementType::kF16};

template <class T>
AnyView ViewOf(std::vector<T>& values, size_t rows, size_t cols) {
  return {values.data(), kElementType<T>, rows, cols, values.size() / rows};
}

std::string WithLength(std::string_view header, size_t data_bytes, uint64_t length = 0) {
  if (length == 0) length = header.size();
  return Concat(std::string_view(reinterpret_cast<const char*>(&length), sizeof length), header,
                std::string(data_bytes, '\0'));
}

class SafetensorsTest : public text_test::FolderTest {
 protected:
  std::filesystem::path path() const { return folder() / "x.safetensors"; }
  std::string Contents() const { return ReadFile(path(), size_t{1} << 24); }

  void Save(std::vector<TensorToWrite> tensors, const TensorMetadata& metadata = {}) const {
    OutputFile file(path());
    WriteSafetensors(file, std::move(tensors), metadata);
    file.Commit();
    text_test::SaveSeed("safetensors_fuzz", Contents());
  }

  void ExpectRefused(std::string_view contents, std::string_view cause) const {
    Write("x.safetensors", contents);
    text_test::SaveSeed("safetensors_fuzz", contents);
    ExpectError([&] { SafetensorsReader{path()}; }, cause);
    ExpectError([&] { SafetensorsReader{path()}; }, path().string());
  }
};

TEST_F(SafetensorsTest, WritesTheBytesOfTheFormat) {
  std::vector<bf16> narrow = {1.0f};
  std::vector<float> wide = {-2};
  Save({WholeTensor("a", ViewOf(narrow, 1, 1)), WholeTensor("b", ViewOf(wide, 1, 1))},
       {{"k", "v"}});
  const std::string header =
      R"({"__metadata__":{"k":"v"},"a":{"data_offsets":[4,6],"dtype":"BF16","shape":[1,1]},)"
      R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[1,1]}}       )";
  EXPECT_EQ(header.size() % 8, 0U);
  EXPECT_EQ(Contents(), WithLength(header, 0) + std::string("\0\0\0\xC0\x80\x3F", 6));
  EXPECT_EQ(SafetensorsReader(path()).metadata().at("k"), "v");
}

TEST_F(SafetensorsTest, TransposesEachBlock) {
  std::vector<float> values = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  Save({{"w", {2, 3, 2}, ViewOf(values, 4, 3), ElementType::kF16, 2}});
  SafetensorsReader reader(path());
  reader.Read(reader.Expect("w", {2, 3, 2}), ViewOf(values, 1, 12));
  EXPECT_EQ(values, (std::vector<float>{1, 4, 2, 5, 3, 6, 7, 10, 8, 11, 9, 12}));
}

TEST_F(SafetensorsTest, StridedMatricesOfManyPiecesComeBack) {
  for (const auto& [rows, cols] : {std::pair<size_t, size_t>{302, 301}, {2, 70001}, {70002, 1}}) {
    std::vector<float> values(rows * (cols + 1));
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = i % (cols + 1) == cols ? -1 : static_cast<float>(i % 251);
    }
    for (const size_t blocks : {0U, 1U, 2U}) {
      Save({{"w", {rows * cols}, ViewOf(values, rows, cols), kTypes[blocks], blocks}});
      std::vector<float> read(values.size(), -1);
      SafetensorsReader reader(path());
      reader.Read(reader.Expect("w", {rows * cols}), ViewOf(read, rows, cols), blocks);
      EXPECT_TRUE(read == values) << rows << " x " << cols << ", blocks " << blocks;
    }
  }
}

TEST_F(SafetensorsTest, NamesTheTensorThatDoesNotFit) {
  Write("x.safetensors", WithLength(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
                                    R"("i":{"dtype":"I8","shape":[2],"data_offsets":[8,10]}})",
                                    10));
  const SafetensorsReader reader(path());
  ExpectError([&] { reader.Expect("b", {2}); }, R"(tensor "b" is missing)");
  ExpectError([&] { reader.Expect("a", {1, 2}); }, R"("a" has the shape [2], where [1, 2] is)");
  ExpectError([&] { reader.Expect("i", {2}); }, R"("i" has the type "I8")");
}

TEST_F(SafetensorsTest, RefusesDamagedFiles) {
  const auto one = [](std::string_view shape, std::string_view offsets, size_t data_bytes) {
    return WithLength(
        Concat(R"({"a":{"dtype":"F32","shape":)", shape, R"(,"data_offsets":)", offsets, "}}"),
        data_bytes);
  };
  const std::string whole = one("[2]", "[0,8]", 8);
  for (size_t size = 0; size < whole.size(); ++size)
    ExpectRefused(whole.substr(0, size), "cut off");
  ExpectRefused("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer");
  ExpectRefused("PK\x03\x04 archive/data.pkl", "pickle checkpoint");
  ExpectRefused("<!DOCTYPE html><html>", "not a safetensors file");
  ExpectRefused(WithLength("{}", 0, uint64_t{1} << 63), "exceeds the limit");
  ExpectRefused(WithLength("{\"a\":" + std::string(100, '['), 0), "nesting");
  ExpectRefused(WithLength(R"({"__metadata__":{"k":1}})", 0), "should be a string");
  ExpectRefused(one("[2]", "[0,8]", 9), "1 bytes follow the last tensor");
  ExpectRefused(one("[2]", "[4,12]", 12), "follows a gap");
  ExpectRefused(one("[2]", "[8,0]", 8), "ends before it begins");
  ExpectRefused(one("[-2]", "[0,8]", 8), "should be an integer");
  ExpectRefused(one("[3]", "[0,8]", 8), "does not fit its shape");
  ExpectRefused(one("[4294967296,4294967296]", "[0,0]", 0), "does not fit its shape");
  ExpectRefused(one("[1,1,1,1,1,1,1,1,1]", "[0,4]", 4), "limit of 8 dimensions");
  ExpectRefused(one("[1099511627776]", "[0,4398046511104]", 8), "cut off");
  ExpectRefused(WithLength(R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]},)"
                           R"("b":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})",
                           4),
                "overlaps another");
}

#ifndef _WIN32

// While it lives, no file can grow past `bytes`, as on a full disk.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit = {bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_ = {};
};

TEST_F(SafetensorsTest, AFullDiskLeavesEveryOldFileWhole) {
  WriteFile(path(), "old");
  // The smaller size fails only when the buffer is flushed.
  for (const size_t size : {200U, 200000U}) {
    for (const std::filesystem::path& target : {folder(), folder() / "new"}) {
      ExpectError(
          [&] {
            const FullDisk full(100);
            OutputFolder out(target);
            out.Add("x.safetensors").Write("new");
            out.Add("large").Write(std::string(size, 'x'));
            out.Commit();
          },
          "large: cannot write");
      EXPECT_EQ(Contents(), "old");
      EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder()), {}), 1);
    }
  }
}

#endif  // _WIN32

TEST_F(SafetensorsTest, ReplacesWhatAKilledWriterLeft) {
  Write(".x.safetensors.partial", "half");
  WriteFile(path(), "whole");
  EXPECT_EQ(Contents(), "whole");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder()), {}), 1);
  ExpectError([&] { WriteFile(folder(), ""); }, "not a regular file");
}

}  // namespace
}  // namespace contraflow::detail
