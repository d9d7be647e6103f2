// Pairs the parameters of a model with the tensors of a GGUF file, and undoes what the converter
// did to them.

#ifndef CONTRAFLOW_IO_GGUF_WEIGHTS_H_
#define CONTRAFLOW_IO_GGUF_WEIGHTS_H_

#include <cstddef>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "contraflow/io/gguf/config_reader.h"
#include "contraflow/io/gguf/file.h"
#include "contraflow/io/gguf/tensor_form.h"
#include "contraflow/io/parameter_source.h"

namespace contraflow::detail {

// A checked tensor, read in our order of rows.
struct GgufSource {
  void ReadBytes(size_t first_row, std::span<std::byte> to) const {
    const size_t row_bytes = RowBytes(*tensor.type, tensor.cols);
    if (!rows.moves()) return file->Read(tensor, first_row * row_bytes, to);
    for (size_t row = 0; row < to.size() / row_bytes; ++row) {
      file->Read(tensor, rows.Stored(first_row + row) * row_bytes,
                 to.subspan(row * row_bytes, row_bytes));
    }
  }

  void ReadElements(size_t first_row, AnyView to) const {
    const auto type = std::get<ElementType>(*tensor.type);
    if (to.type() == type) return ReadBytes(first_row, {to.data(), to.bytes()});
    ForEachBand(to.rows(), to.cols(), 1, [&](size_t row, AnyView buffer) {
      const AnyView stored(buffer.data(), type, buffer.rows(), to.cols(), to.cols());
      ReadBytes(first_row + row, {stored.data(), stored.bytes()});
      ConvertElements(stored, to.Rows(row, stored.rows()), false);
    });
  }

  ParameterSource ForParameter() const {
    ParameterSource source = {
        .type = *tensor.type,
        .read_elements = [*this](size_t row, AnyView to) { ReadElements(row, to); },
        .read_blocks = [*this](size_t row, std::span<std::byte> to) { ReadBytes(row, to); }};
    if (!rows.moves()) source.place = {file->path(tensor.part), tensor.begin};
    return source;
  }

  GgufFile* file;
  GgufTensor tensor;
  SwappedAxes rows;
};

// In f32, with the rest of `form` undone.
inline ParameterSource Restored(const GgufSource& stored, const GgufForm& form) {
  const auto read = [source = stored.ForParameter(), tensor = stored.tensor, form](size_t first_row,
                                                                                   AnyView to) {
    Context ctx({.threads = 1});
    Matrix<float> values(form.transposed ? tensor.rows : to.rows(), tensor.cols);
    ReadValues(ctx, source, form.transposed ? 0 : first_row, values);
    for (size_t row = 0; row < to.rows(); ++row) {
      for (size_t col = 0; col < to.cols(); ++col) {
        const size_t at = form.cols.Stored(col);
        to.Set(row, col,
               form.FromStored(form.transposed ? values(at, first_row + row) : values(row, at)));
      }
    }
  };
  return {.type = ElementType::kF32, .read_elements = read};
}

inline bool IsVector(const Parameter& parameter) {
  return parameter.rows() == 1 && !IsMatrix(parameter);
}

class GgufPairing {
 public:
  GgufPairing(GgufFile& file, const Config& config)
      : file_(file), config_(config), architecture_(ArchitectureOf(file.header())) {}

  ParameterSource SourceOf(const Parameter& parameter) {
    const GgufForm form(architecture_, config_, parameter.name());
    const size_t rows = parameter.rows(), cols = parameter.cols();
    const GgufSource stored = {
        &file_, form.transposed ? Take(form.name, cols, rows) : Take(form.name, rows, cols),
        form.rows};
    return IsMatrix(parameter) && form.keeps_rows() ? stored.ForParameter()
                                                    : Restored(stored, form);
  }

  void RefuseOthers() const {
    for (const auto& [name, tensor] : file_.tensors()) {
      if (used_.contains(name) || IsUnused(name)) continue;
      Fail(file_.path(tensor.part), ": tensor ", Quoted(name), " has no place in a ",
           architecture_.name, " model with these settings");
    }
  }

 private:
  // Later converters store two matrices of one input as one.
  GgufTensor Take(const std::string& name, size_t rows, size_t cols) {
    const size_t values = config_.delta_heads * config_.delta_value_size;
    const size_t qkv = 2 * config_.delta_key_heads * config_.delta_key_size + values;
    const struct {
      std::string_view part, whole;
      size_t first_row, whole_rows;
    } merges[] = {{"attn_qkv.weight", "attn_qkv_gate.weight", 0, qkv + values},
                  {"attn_gate.weight", "attn_qkv_gate.weight", qkv, qkv + values},
                  {"ssm_beta.weight", "ssm_beta_alpha.weight", 0, 2 * rows},
                  {"ssm_alpha.weight", "ssm_beta_alpha.weight", rows, 2 * rows}};
    for (const auto& merge : merges) {
      if (values == 0 || !name.ends_with(merge.part)) continue;
      const std::string whole =
          Concat(name.substr(0, name.size() - merge.part.size()), merge.whole);
      if (!file_.tensors().contains(whole)) continue;
      used_.insert(whole);
      GgufTensor part = file_.Expect(whole, merge.whole_rows, cols);
      part.begin += merge.first_row * (part.bytes() / part.rows);
      part.rows = rows;
      return part;
    }
    used_.insert(name);
    return file_.Expect(name, rows, cols);
  }

  // RoPE's factors, what a layer that borrows its keys has for them, and the layers after the last,
  // which predict further tokens.
  bool IsUnused(const std::string& name) const {
    if (name == kGgufRopeFactors) return architecture_.has_rope_factors;
    if (name == kGgufShortFactors || name == kGgufLongFactors) return config_.short_context != 0;
    const size_t stored_layers =
        file_.header()[Concat(architecture_.name, ".block_count")].As<size_t>();
    for (size_t i = config_.layers - config_.shared_kv_layers; i < stored_layers; ++i) {
      const auto begins = [&](const char* part) {
        return name.starts_with(Concat("blk.", i, part));
      };
      if (i >= config_.layers ? begins(".") : begins(".attn_k") || begins(".attn_v")) return true;
    }
    return false;
  }

  GgufFile& file_;
  const Config& config_;
  const GgufArchitecture& architecture_;
  NameSet used_;
};

inline ParameterSources PairWithGguf(GgufFile& file, const Config& config,
                                     std::span<const Parameter* const> parameters) {
  GgufPairing pairing(file, config);
  ParameterSources sources;
  for (const Parameter* parameter : parameters) {
    if (!IsPooler(parameter->name())) sources[parameter->name()] = pairing.SourceOf(*parameter);
  }
  pairing.RefuseOthers();
  return sources;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_WEIGHTS_H_
