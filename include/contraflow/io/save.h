// From a model to files that transformers and PEFT open. Nothing is replaced until all is written.

#ifndef CONTRAFLOW_IO_SAVE_H_
#define CONTRAFLOW_IO_SAVE_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/core/loss.h"
#include "contraflow/io/model_folder/saver.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/output/destination.h"
#include "contraflow/io/output/folder_lock.h"
#include "contraflow/io/output/result_writer.h"
#include "contraflow/io/output_file.h"
#include "contraflow/io/safetensors.h"
#include "contraflow/model/model.h"

namespace contraflow::io {

struct SaveOptions {
  // Of every weight. If absent, each is saved as it is in memory, and one with an adapter in f32.
  std::optional<ElementType> type = {};
};

// Writes a model folder, with the origin's tokenizer and generation files, in place of any model or
// adapter there. Adapters are merged into the weights that are written; the model does not change.
inline void SaveModel(const AnyModel& model, const std::filesystem::path& folder,
                      const SaveOptions& options = {}) {
  detail::SavedFiles files = detail::ModelFiles(model, options.type);
  detail::OutputFolder out(folder);
  const detail::FolderLock lock(folder);
  // Tokenizer files that belong to no earlier result are the user's.
  detail::Replacing replacing = {.old_files = detail::ResultFiles(folder),
                                 .backs_up = !HoldsResult(folder)};
  if (!files.origin) std::erase_if(replacing.old_files, detail::IsTextFileName);
  detail::WriteResult(std::move(files), replacing, out);
}

// Writes the adapters as a PEFT folder, in place of any adapter there. A model there stays. The
// origin's tokenizer goes along, unless the folder has one that no earlier call brought.
inline void SaveAdapter(const AnyModel& model, const std::filesystem::path& folder) {
  detail::SavedFiles files = detail::AdapterFiles(model);
  detail::OutputFolder out(folder);
  const detail::FolderLock lock(folder);
  detail::WriteResult(std::move(files), detail::ReplacingAdapter(folder), out);
}

struct GradientFileOptions {
  // Whether any file may be replaced, or only an earlier one of gradients.
  bool overwrite = true;
  // Files, and folders of models and adapters, that are never replaced. Nor is the model's origin.
  std::vector<std::filesystem::path> inputs = {};
};

// Refuses what SaveGradients would, before the work is done.
inline void CheckGradientFile(const AnyModel& model, const std::filesystem::path& file,
                              const GradientFileOptions& options = {}) {
  detail::Destination destination = {
      .path = file, .inputs = options.inputs, .overwrite = options.overwrite};
  destination.inputs.emplace_back(model.origin());
  destination.CheckForGradients();
}

// Writes the gradient of the mean of `loss` for each trained parameter, as f32 safetensors under
// the names and layouts of the origin's checkpoint, or of PEFT for adapters.
inline void SaveGradients(const AnyModel& model, const Loss& loss,
                          const std::filesystem::path& file,
                          const GradientFileOptions& options = {}) {
  CheckGradientFile(model, file, options);
  const detail::SavedForm form(model, model.config().tied_head);
  const detail::TensorNames names = form.Names(), modules = form.NamesInAdapter();
  const detail::ParameterOwners owners(model);
  const auto tokens = static_cast<float>(std::max<size_t>(loss.tokens, 1));

  std::vector<detail::TensorToWrite> tensors;
  for (const Parameter& parameter : model.parameters()) {
    if (parameter.frozen()) continue;
    const detail::ParameterOwner owner = owners(parameter.name());
    const bool beside_lora = form.IsBesideLora(parameter);
    const auto stored_form = [&] {
      if (owner == detail::ParameterOwner::kAdapter) return modules.InAdapter(parameter);
      return beside_lora ? modules.CopyInAdapter(parameter) : names.InCheckpoint(parameter);
    };
    detail::TensorToWrite tensor = owner == detail::ParameterOwner::kUser
                                       ? detail::WholeParameter(parameter.name(), parameter)
                                       : detail::ToWrite(stored_form(), parameter);
    tensor.change = [sums = parameter.gradient(), tokens](MatrixView<float> means) {
      for (size_t i = 0; i < means.rows() * means.cols(); ++i) {
        means.data()[i] = sums.empty() ? 0 : sums[i] / tokens;
      }
    };
    // A tied weight has its whole gradient under each name that the checkpoint gives it.
    if (model.config().tied_head && parameter.name() == detail::kEmbeddingName &&
        form.naming.has_head && !beside_lora) {
      if (form.naming.has_embedding) tensors.push_back(tensor);
      tensor.name = names.Name(detail::kHeadName);
    }
    tensors.push_back(std::move(tensor));
  }
  detail::OutputFile out(file);
  detail::WriteSafetensors(
      out, std::move(tensors),
      {{"format", "pt"}, {detail::kGradientsMark.key, detail::kGradientsMark.value}});
  out.Commit();
}

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_SAVE_H_
