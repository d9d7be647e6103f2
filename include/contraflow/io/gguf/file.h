// A model in GGUF, in one file or split over several, seen as one header and one set of tensors.

#ifndef CONTRAFLOW_IO_GGUF_FILE_H_
#define CONTRAFLOW_IO_GGUF_FILE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "contraflow/io/gguf/header.h"
#include "contraflow/io/input_file.h"

namespace contraflow::detail {

class GgufFile {
 public:
  explicit GgufFile(const std::filesystem::path& path) {
    Open(path);
    const JsonView split = header()["split.count"];
    const size_t parts = split.present() ? split.InRange<size_t>(0, kMaxShards) : 1;
    if (parts <= 1) return;
    const std::string name = path.string(), first_ending = GgufPartEnding(0, parts);
    Require(header()["split.no"].Or(0) == 0 && name.ends_with(first_ending), path,
            ": this is one of ", parts, " parts; give the first, whose name ends in ",
            first_ending);
    for (size_t part = 1; part < parts; ++part)
      Open(name.substr(0, name.size() - first_ending.size()) + GgufPartEnding(part, parts));
  }

  const GgufHeader& header() const { return *parts_[0].header; }
  // For what outlives the file.
  std::shared_ptr<const GgufHeader> shared_header() const { return parts_[0].header; }
  const GgufTensors& tensors() const { return tensors_; }
  const std::filesystem::path& path(size_t part = 0) const { return parts_[part].path; }

  // Refuses a tensor that is missing, of a type that cannot be read, or of another shape.
  const GgufTensor& Expect(std::string_view name, size_t rows, size_t cols) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) Fail(path(), ": tensor ", Quoted(name), " is missing");
    const GgufTensor& tensor = found->second;
    if (!tensor.type) {
      std::string known;
      for (const GgufTensorType& type : kGgufTensorTypes) {
        if (type.type) AppendListed(known, type.name);
      }
      Fail(path(tensor.part), ": tensor ", Quoted(name), " has the type ", tensor.type_name,
           ", which is not supported; these are: ", known);
    }
    if (tensor.rows != rows || tensor.cols != cols) {
      Fail(path(tensor.part), ": tensor ", Quoted(name), " has the shape [", tensor.rows, ", ",
           tensor.cols, "], where [", rows, ", ", cols, "] is expected");
    }
    return tensor;
  }

  // The bytes of a tensor from `offset` on. Several threads may call it.
  void Read(const GgufTensor& tensor, uint64_t offset, std::span<std::byte> to) {
    const std::scoped_lock lock(parts_[tensor.part].reading);
    std::ifstream& stream = parts_[tensor.part].stream;
    stream.seekg(static_cast<std::streamoff>(tensor.begin + offset));
    stream.read(reinterpret_cast<char*>(to.data()), static_cast<std::streamsize>(to.size()));
    Require(stream.good(), path(tensor.part), ": cannot read the file");
  }

 private:
  struct Part {
    Part(const std::filesystem::path& file, uint64_t size)
        : path(file),
          stream(file, std::ios::binary),
          header(std::make_shared<const GgufHeader>(stream, size, file.string())) {}

    std::filesystem::path path;
    std::ifstream stream;
    std::mutex reading;
    std::shared_ptr<const GgufHeader> header;
  };

  void Open(const std::filesystem::path& path) {
    const Part& part = parts_.emplace_back(path, InputFile(path).size());
    for (auto [name, tensor] : part.header->tensors()) {
      tensor.part = parts_.size() - 1;
      if (!tensors_.emplace(name, tensor).second)
        Fail(path, ": tensor ", Quoted(name), " is also in another part");
    }
    Require(tensors_.size() <= kMaxTensors, path, ": the tensors exceed the limit of ",
            kMaxTensors);
  }

  std::deque<Part> parts_;
  GgufTensors tensors_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_FILE_H_
