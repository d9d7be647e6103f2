// A file that gzip has compressed. CONTRAFLOW_ZLIB says that the program links zlib; the CMake
// target and the pkg-config file define it.

#ifndef CONTRAFLOW_IO_DATASET_GZIP_FILE_H_
#define CONTRAFLOW_IO_DATASET_GZIP_FILE_H_

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>

#include "contraflow/core/error.h"
#include "contraflow/io/input_file.h"

#ifdef CONTRAFLOW_ZLIB
#include <zlib.h>
#endif

namespace contraflow::detail {

#ifdef CONTRAFLOW_ZLIB
class GzipFile {
 public:
  explicit GzipFile(const std::filesystem::path& path)
      : path_(path), file_(gzopen(path.string().c_str(), "rb"), gzclose) {
    Require(file_ != nullptr, path, ": cannot open the file for reading");
  }

  // As InputFile::Append.
  size_t Append(size_t count, std::string& text) {
    const size_t start = text.size();
    text.resize(start + count);
    const int size = gzread(file_.get(), text.data() + start, static_cast<unsigned>(count));
    int status = Z_OK;
    gzerror(file_.get(), &status);
    Require(size >= 0 && status == Z_OK, path_, ": the compressed file is damaged or cut short");
    text.resize(start + static_cast<size_t>(size));
    return static_cast<size_t>(size);
  }

 private:
  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};
#else
struct GzipFile : InputFile {
  explicit GzipFile(const std::filesystem::path& path) : InputFile(path) {
    Fail(path, ": this program was built without zlib; unpack the file first, with gunzip");
  }
};
#endif

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_GZIP_FILE_H_
