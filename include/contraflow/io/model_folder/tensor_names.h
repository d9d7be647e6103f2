// What a family's checkpoints and adapters call each of our parameters, and how they lay it out.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_TENSOR_NAMES_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_TENSOR_NAMES_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/frozen_types.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/parameter_source.h"
#include "contraflow/io/safetensors.h"
#include "contraflow/layers/parameter.h"
#include "contraflow/model/model.h"

namespace contraflow::detail {

inline constexpr std::string_view kLoraASuffix = ".lora_A.weight";
inline constexpr std::string_view kLoraBSuffix = ".lora_B.weight";
inline constexpr std::string_view kAdapterPrefix = "base_model.model.";

// A classifier's head. Our name is longer, since users may have parameters of the stored one.
inline constexpr std::string_view kClassHeadName = "sequence_classifier.score.weight";
inline constexpr std::string_view kClassBiasName = "sequence_classifier.score.bias";

constexpr bool IsClassHead(std::string_view ours) {
  return ours == kClassHeadName || ours == kClassBiasName;
}

// A checkpoint may lack it.
constexpr bool IsPooler(std::string_view ours) {
  return ours == "pooler.weight" || ours == "pooler.bias";
}

enum class ParameterOwner : uint8_t { kBase, kAdapter, kUser };

// A model with names and shapes but no memory.
inline Model<> Outline(const Config& config, ModelOptions options = {}) {
  options.weights = InitialWeights::kDeferred;
  return Model<>(config, options);
}

// Tells which file each parameter of a model belongs in.
class ParameterOwners {
 public:
  explicit ParameterOwners(const AnyModel& model)
      : outline_(Outline(model.config(), model.options())) {}

  ParameterOwner operator()(std::string_view name) const {
    if (IsClassHead(name)) return ParameterOwner::kBase;
    if (outline_.parameters().Find(name) == nullptr) return ParameterOwner::kUser;
    const bool adapts = name.ends_with(kLoraASuffix) || name.ends_with(kLoraBSuffix);
    return adapts ? ParameterOwner::kAdapter : ParameterOwner::kBase;
  }

  std::vector<const Parameter*> Base(const AnyModel& model) const {
    std::vector<const Parameter*> base;
    for (const Parameter& parameter : model.parameters()) {
      if ((*this)(parameter.name()) == ParameterOwner::kBase) base.push_back(&parameter);
    }
    return base;
  }

 private:
  Model<> outline_;
};

struct StoredForm {
  std::string name;
  TensorShape shape;
  size_t transposed_blocks = 0;  // see ForEachStoredPiece
};

// How a file names its tensors, where the family leaves a choice.
struct Naming {
  // Checkpoints of the bare model, without a head, have none.
  std::string_view prefix = {};
  std::string_view head_prefix = {};
  bool older_norms = false;  // gamma and beta, as BERT first had them
};

// Of the text tower in a multimodal model: as transformers names its modules, and as it once did.
inline constexpr Naming kTowerNamings[] = {{"model.language_model."},
                                           {"language_model.model.", "language_model."}};

// The first that `has_prefix(text)` finds in a file.
std::optional<Naming> FindNaming(const Family& family, const auto& has_prefix) {
  for (const Naming& naming : {kTowerNamings[0], kTowerNamings[1], Naming{family.prefix}}) {
    if (has_prefix(naming.prefix)) return naming;
  }
  return std::nullopt;
}

// Of a map by name.
bool HasNameThatBegins(const auto& tensors, std::string_view prefix) {
  const auto next = tensors.lower_bound(prefix);
  return next != tensors.end() && next->first.starts_with(prefix);
}

class TensorNames {
 public:
  TensorNames(const Family& family, const Config& config, const Naming& naming)
      : family_(&family), blocks_(config.heads), naming_(naming) {}

  // Whether the model has other towers, whose modules may end in the same names as ours.
  bool in_tower() const { return naming_.prefix.find("language_model") != std::string_view::npos; }

  // Of a parameter or a whole layer.
  std::string Name(std::string_view ours) const { return Rename(ours).first; }

  StoredForm InCheckpoint(const Parameter& parameter) const {
    const auto [name, layout] = Rename(parameter.name());
    const size_t rows = parameter.rows();
    const size_t cols = parameter.cols();
    if (layout == TensorLayout::kBlockBias) return {name, {blocks_, cols / blocks_}};
    if (layout == TensorLayout::kVector || parameter.name().ends_with(".bias") ||
        parameter.name().ends_with("norm.weight")) {
      return {name, {cols}};
    }
    switch (layout) {
      case TensorLayout::kTransposed:
        return {name, {cols, rows}, 1};
      case TensorLayout::kFilters:
        return {name, {cols, 1, rows}, 1};
      case TensorLayout::kBlockWeights:
        return {name, {blocks_, cols, rows / blocks_}, blocks_};
      case TensorLayout::kPlain:
      case TensorLayout::kVector:
      case TensorLayout::kBlockBias:
        break;
    }
    return {name, {rows, cols}};
  }

  // PEFT keeps A and B as we do, even beside a transposed weight.
  StoredForm InAdapter(const Parameter& parameter) const {
    return {Concat(kAdapterPrefix, Name(parameter.name())), {parameter.rows(), parameter.cols()}};
  }

  // Of a base's parameter that an adapter holds whole.
  StoredForm CopyInAdapter(const Parameter& parameter) const {
    StoredForm form = InCheckpoint(parameter);
    form.name = InAdapter(parameter).name;
    return form;
  }

  bool Transposed(std::string_view layer) const {
    return Rename(layer).second == TensorLayout::kTransposed;
  }

  // Whether a user's pattern means this, in either spelling.
  bool Matches(std::string_view pattern, std::string_view ours) const {
    return NameMatches(pattern, ours) || NameMatches(pattern, Name(ours));
  }

 private:
  std::pair<std::string, TensorLayout> Rename(std::string_view ours) const {
    if (IsClassHead(ours))
      return {Concat(family_->class_head, ours.substr(ours.rfind('.'))), TensorLayout::kPlain};
    constexpr std::string_view kLayers = "layers.";
    std::string name(ours.starts_with("lm_head") ? naming_.head_prefix : naming_.prefix);
    if (ours.starts_with(kLayers)) {
      const size_t rest = ours.find('.', kLayers.size()) + 1;
      name += Concat(family_->layers, ours.substr(kLayers.size(), rest - kLayers.size()));
      ours.remove_prefix(rest);
    }
    for (const Renaming& rule : family_->names) {
      if (!ours.starts_with(rule.ours)) continue;
      const std::string_view tail = ours.substr(rule.ours.size());
      if (!tail.empty() && tail[0] != '.') continue;
      const bool is_older =
          naming_.older_norms && rule.theirs.ends_with("LayerNorm") && !tail.empty();
      const char* older = tail == ".bias" ? ".beta" : ".gamma";
      return {Concat(name, rule.theirs, is_older ? older : tail), rule.layout};
    }
    return {Concat(name, ours), TensorLayout::kPlain};
  }

  const Family* family_;
  size_t blocks_;
  Naming naming_;
};

// The names of the modules in transformers' class for a model, which PEFT uses. An encoder that
// classifies nothing is the bare model.
inline TensorNames ModuleNames(const ModelDescription& model, bool classifies) {
  Naming naming = {model.config.bidirectional && !classifies ? "" : model.family->prefix};
  if (model.multimodal != nullptr) naming = kTowerNamings[0];
  return {*model.family, model.config, naming};
}

inline TensorToWrite ToWrite(StoredForm form, const Parameter& parameter) {
  TensorToWrite tensor = WholeParameter(std::move(form.name), parameter);
  tensor.shape = std::move(form.shape);
  tensor.transposed_blocks = form.transposed_blocks;
  return tensor;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_TENSOR_NAMES_H_
