// The safetensors files of a model folder, single or sharded, seen as one set of tensors.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_WEIGHT_FILES_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_WEIGHT_FILES_H_

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "contraflow/io/gguf/format.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/safetensors.h"

namespace contraflow::detail {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";

// As transformers names them: model-00001-of-00002.safetensors.
inline bool IsShard(std::string_view name) {
  return name.starts_with("model-") && name.find("-of-") != std::string_view::npos &&
         name.ends_with(".safetensors");
}

// For a folder without `expected`: weights in another form must not pass for none at all.
inline void RefuseOtherWeights(const std::filesystem::path& folder, std::string_view expected) {
  for (const std::string& name : FileNames(folder)) {
    const auto ends_with_any = [&](std::initializer_list<std::string_view> endings) {
      return std::any_of(endings.begin(), endings.end(),
                         [&](std::string_view ending) { return name.ends_with(ending); });
    };
    const std::filesystem::path path = folder / Escape(name, "");
    Require(!ends_with_any({"model.bin", ".bin.index.json", ".pt", ".pth", ".ckpt"}), path,
            ": this is a pickle checkpoint, which is never read; convert it to ", expected);
    Require(!HasGgufEnding(name) || expected != kWeightsFile, path,
            ": to use these weights, give this file as the model, and not its folder");
    Require(!ends_with_any({".safetensors", ".gguf", ".h5", ".msgpack", ".onnx"}), path,
            ": these weights cannot be read; the folder needs ", expected,
            expected == kWeightsFile ? Concat(" or ", kShardIndexFile) : "");
  }
}

// A tensor whose type and shape have been checked, in its open file.
struct TensorSource {
  SafetensorsReader* file = nullptr;
  const StoredTensor* tensor = nullptr;
  size_t transposed_blocks = 0;

  ElementType type() const { return tensor->type.value_or(ElementType::kF32); }

  // Elements from `first` on, in the file's order.
  void Read(size_t first, AnyView to) const {
    StoredTensor part = *tensor;
    part.begin += first * SizeOf(type());
    part.end = part.begin + to.size() * SizeOf(type());
    file->Read(part, to);
  }
  void Read(size_t first, std::vector<float>& to) const {
    Read(first, AnyView(to.data(), ElementType::kF32, 1, to.size(), to.size()));
  }

  // Of our matrix.
  void ReadRows(size_t first_row, AnyView to) const {
    if (to.size() * SizeOf(type()) == tensor->end - tensor->begin)
      return file->Read(*tensor, to, transposed_blocks);
    if (transposed_blocks == 0) return Read(first_row * to.cols(), to);
    const size_t height = tensor->shape.back();  // of a block
    for (size_t done = 0, count = 0; done < to.rows(); done += count) {
      const size_t block = (first_row + done) / height, row = (first_row + done) % height;
      count = std::min(height - row, to.rows() - done);
      for (size_t col = 0; col < to.cols(); ++col)
        Read((block * to.cols() + col) * height + row, to.Rows(done, count).Columns(col, 1));
    }
  }

  ParameterSource ForParameter() const {
    ParameterSource source = {.type = type()};
    if (transposed_blocks == 0) source.place = {file->path(), file->data_start() + tensor->begin};
    source.read_elements = [*this](size_t first_row, AnyView to) { ReadRows(first_row, to); };
    return source;
  }
};

inline TensorSource FindTensor(SafetensorsReader& file, const StoredForm& form) {
  return {&file, &file.Expect(form.name, form.shape), form.transposed_blocks};
}

// For two tensors of one shape.
inline bool SameValues(const TensorSource& a, const TensorSource& b) {
  const size_t size = (a.tensor->end - a.tensor->begin) / SizeOf(a.type());
  std::vector<float> first;
  std::vector<float> second;
  for (size_t done = 0; done < size; done += first.size()) {
    first.resize(std::min<size_t>(size - done, 1 << 16));
    second.resize(first.size());
    a.Read(done, first);
    b.Read(done, second);
    if (std::memcmp(first.data(), second.data(), first.size() * sizeof(float)) != 0) return false;
  }
  return true;
}

// A tensor that the model does not use, but that is saved with it. It waits in its open file, which
// may be renamed or deleted meanwhile.
struct CarriedTensor {
  TensorToWrite ToWrite() const {
    const TensorSource source = {file.get(), tensor};
    const size_t size = (tensor->end - tensor->begin) / SizeOf(source.type());
    const size_t cols = size == 0 || tensor->shape.empty() ? 1 : tensor->shape.back();
    return {
        .name = tensor->name,
        .shape = tensor->shape,
        .values = AnyConstView(nullptr, source.type(), size / cols, cols, cols),
        .type = source.type(),
        .expand = [source](size_t first_row, AnyView rows) { source.ReadRows(first_row, rows); }};
  }

  std::shared_ptr<SafetensorsReader> file;
  const StoredTensor* tensor;
};

class WeightFiles {
 public:
  // No tensors.
  WeightFiles() = default;

  // The single file wins over an index, as in transformers.
  explicit WeightFiles(const std::filesystem::path& folder) {
    if (FileExists(folder / kWeightsFile)) {
      path_ = folder / kWeightsFile;
      Open(folder, std::string(kWeightsFile));
    } else if (FileExists(folder / kShardIndexFile)) {
      path_ = folder / kShardIndexFile;
      OpenShards(folder);
    }
  }

  bool present() const { return !path_.empty(); }
  bool Has(std::string_view name) const { return file_of_.contains(name); }

  // Of a tensor that it has.
  const TensorShape& ShapeOf(std::string_view name) const {
    return file_of_.find(name)->second->tensors().find(name)->second.shape;
  }

  bool HasAnyThatBegins(std::string_view prefix) const {
    return HasNameThatBegins(file_of_, prefix);
  }

  // Those that `wanted(name)`, from files of their own that stay open.
  std::vector<CarriedTensor> Reopened(const std::function<bool(const std::string&)>& wanted) const {
    std::vector<CarriedTensor> carried;
    for (const auto& file : files_) {
      std::shared_ptr<SafetensorsReader> again;
      for (const auto& [name, tensor] : file.second.tensors()) {
        if (IsDerived(name) || !wanted(name)) continue;
        if (again == nullptr) again = std::make_shared<SafetensorsReader>(file.second.path());
        carried.push_back({again, &again->Expect(name, tensor.shape)});
      }
    }
    return carried;
  }

  TensorSource Find(const StoredForm& form) {
    const auto found = file_of_.find(form.name);
    if (found == file_of_.end()) Fail(path_, ": tensor ", Quoted(form.name), " is missing");
    return FindTensor(*found->second, form);
  }

  void RefuseOthers(const std::function<bool(const std::string&)>& has_place) const {
    for (const auto& [name, file] : file_of_) {
      if (IsDerived(name) || has_place(name)) continue;
      Fail(file->path(), ": tensor ", Quoted(name), " has no place in the model of config.json");
    }
  }

 private:
  // Buffers that older releases of transformers saved, and that follow from the config.
  static bool IsDerived(std::string_view name) {
    return name.ends_with("inv_freq") || name.ends_with(".attn.bias") ||
           name.ends_with(".attn.masked_bias") || name.ends_with("normalizer") ||
           name.ends_with("embeddings.position_ids");
  }

  SafetensorsReader& Open(const std::filesystem::path& folder, const std::string& name) {
    const auto [entry, added] = files_.try_emplace(name, folder / name);
    SafetensorsReader& file = entry->second;
    if (!added) return file;
    for (const auto& tensor : file.tensors()) {
      if (file_of_.emplace(tensor.first, &file).second) continue;
      Fail(file.path(), ": tensor ", Quoted(tensor.first), " is also in another shard");
    }
    Require(files_.size() <= kMaxShards, path_, ": the shards exceed the limit of ", kMaxShards);
    Require(file_of_.size() <= kMaxTensors, path_, ": the tensors exceed the limit of ",
            kMaxTensors);
    return file;
  }

  // Links are followed, since the Hugging Face cache is made of them.
  void OpenShards(const std::filesystem::path& folder) {
    const Json json = ReadJson(path_, kMaxSafetensorsHeaderBytes);
    const JsonView map = JsonView(json, path_.string())["weight_map"];
    if (!map.json().is_object()) map.Expected("an object");
    for (const auto& item : map.json().items()) {
      const auto shard = map[item.key()].As<std::string>();
      if (shard.empty() || shard == ".." || shard.find_first_of("/\\:") != std::string::npos ||
          Excerpt(shard, 255) != shard) {
        Fail(path_, ": the shard ", Quoted(shard), " is outside the model's folder");
      }
      if (Open(folder, shard).tensors().contains(item.key())) continue;
      Fail(folder / shard, ": tensor ", Quoted(item.key()), " is missing, though ", kShardIndexFile,
           " places it here");
    }
  }

  std::filesystem::path path_;
  std::map<std::string, SafetensorsReader> files_;
  std::map<std::string, SafetensorsReader*, std::less<>> file_of_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_WEIGHT_FILES_H_
