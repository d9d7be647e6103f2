// What a TrainingJob is given, and what it tells. The options mirror the flags of `contraflow
// train`.

#ifndef CONTRAFLOW_IO_TRAINING_JOB_OPTIONS_H_
#define CONTRAFLOW_IO_TRAINING_JOB_OPTIONS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "contraflow/io/dataset/data_options.h"
#include "contraflow/io/load_options.h"
#include "contraflow/io/metrics.h"
#include "contraflow/model/options.h"
#include "contraflow/train/trainer.h"

namespace contraflow::io {

struct JobOptions {
  std::filesystem::path model;  // with config.json alone, training starts from random weights
  std::filesystem::path data;
  std::filesystem::path out;
  std::filesystem::path validation_data = {};  // empty: the last tenth of the data
  std::filesystem::path adapter = {};          // a PEFT folder to go on from

  Precision precision = Precision::kF32;
  bool recompute = false;
  LoraOptions lora = {};
  std::vector<std::string> freeze = {};

  size_t batch = 4;       // sequences at a time, on each rank
  size_t length = 0;      // of a sequence; 0: 512, or the model's positions if they are fewer
  size_t accumulate = 1;  // batches in a step
  std::optional<uint64_t> steps = {};
  double epochs = 1;  // sets the steps if they are absent
  uint64_t seed = 0;

  // The peak. Absent: 1e-3 for random weights and adapters, 5e-5 for a trained model's own.
  std::optional<float> learning_rate = {};
  std::optional<uint64_t> warmup = Schedule().warmup;
  float final_rate_share = Schedule().final_share;
  OptimizerOptions optimizer = {};

  // 0: at the end only. Absent: ten times, or fewer if that would take over a tenth of the time.
  std::optional<uint64_t> validate_every = {};
  uint64_t validation_batches = 0;  // 0: all

  uint64_t save_every = 0;
  bool resume = false;  // from the checkpoint in `out`, if there is one
  bool overwrite = false;
  std::optional<uint64_t> memory_limit = {};  // in bytes; absent: what the system has room for

  Communicator* communicator = nullptr;

  std::vector<std::filesystem::path> more_data = {};  // further files, which follow `data`
  std::vector<std::filesystem::path> more_validation_data = {};
  bool append_end_token = false;  // as in DataOptions
  FrozenWeights frozen = {};      // mapped, unless it says otherwise

  ObjectiveKind objective = ObjectiveKind::kNextToken;
  float beta = 0.1f;                   // of DPO
  std::filesystem::path teacher = {};  // for distillation, as is the temperature
  float temperature = 1;

  std::map<std::string, std::string> columns = {};  // as in DataOptions
  ChatOptions chat = {};
  TokenizerChanges tokenizer = {};                // they are saved with the result
  std::vector<std::string> modules_to_save = {};  // as in LoadOptions
  std::optional<double> warmup_share = {};        // of the run, in place of `warmup`

  std::optional<double> validation_share = {};  // drawn by the seed, in place of the last tenth
  bool validates_answers = false;               // each validation also finds "exact_match"
  bool keep_best = false;    // the result is the model of the best validation, and not the last
  std::string best_by = {};  // the name of a figure; empty: the loss
  uint64_t patience = 0;  // the run ends after this many validations that are no better; 0: never

  float similarity_scale = 20;  // of the cosines, in kEmbed
};

inline DataOptions DataOptionsOf(const JobOptions& job, Rules rules = kLatestRules) {
  return {.tokenizer = {job.adapter, rules, job.tokenizer},
          .append_end_token = job.append_end_token,
          .columns = job.columns,
          .chat = job.chat,
          .objective = job.objective,
          .keeps_questions = job.validates_answers};
}

// The length into which text is cut unless one is given.
inline size_t DefaultLength(const Config& config) {
  return std::min<size_t>(config.max_positions, 512);
}

// What a run reads of its training or validation data.
struct DataSummary {
  std::string format = {};
  size_t examples = 0;  // 0 for plain text
  size_t counted_tokens = 0;
};

// What is known before any weight is read.
struct JobPlan {
  uint64_t steps = 0;
  double epochs = 0;
  size_t length = 0;
  float learning_rate = 0;
  uint64_t validate_every = 0;
  bool validates = false;  // false if the data is too small to hold any out
  bool random_weights = false;
  size_t parameters = 0;
  size_t trained_parameters = 0;
  size_t examples_cut = 0;      // to `length`, and used
  size_t examples_skipped = 0;  // with nothing to count
  TrainingMemory memory = {};
  DataSummary training = {};
  DataSummary validation = {};
  std::vector<std::string> warnings = {};  // a sentence each, for the user
};

// The loss before the first step.
struct InitialLoss {
  Loss loss = {};
  bool held_out = false;  // or else on training data
  bool whole = false;     // on all that later validations cover, and so comparable with them
};

// All are optional, and are called on every rank.
struct JobCallbacks {
  // Once the weights are loaded. On rank 0, `changes` are those of Checkpoint::Restore.
  std::function<void(uint64_t resumed_from_step, const std::vector<std::string>& changes)>
      on_start = {};
  // A report of step 0 holds only the validation before training.
  std::function<void(const StepReport&)> on_step = {};
  std::function<void(uint64_t done, uint64_t batches)> on_validation_batch = {};
  std::function<void(const InitialLoss&)> on_initial_loss = {};  // unless the run is resumed
  std::function<void(const Validation&)> on_validation = {};     // before that step's on_step
  std::function<void(uint64_t done, uint64_t batches)> on_reference_batch = {};  // of DPO
};

struct JobResult {
  uint64_t resumed_from_step = 0;
  uint64_t step = 0;                           // short of the plan's if the job was stopped
  uint64_t steps_not_applied = 0;              // since resuming, like the speed
  double tokens_per_second = 0;                // within steps
  std::optional<double> train_loss = {};       // of the last step; known to rank 0
  std::optional<double> validation_loss = {};  // of the weights that were saved
  std::optional<InitialLoss> initial_loss = {};
  bool stopped = false;  // before the end of its steps, or of its last validation
  bool saved =
      false;  // by rank 0, unless a stop before the first step has spared an earlier result

  // Known to rank 0, and of the weights that were saved.
  Figures validation_figures = {};
  std::optional<uint64_t> best_step = {};  // with `keep_best`
  bool out_of_patience = false;            // which is a proper end, and no stop
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_TRAINING_JOB_OPTIONS_H_
