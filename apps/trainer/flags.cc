// Every command and flag, with its help and its range.

#include "flags.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <type_traits>
#include <vector>

#include "contraflow/io/printable.h"

namespace cli {
namespace {

// For a flag whose 0 would be taken for its absence, or be refused later.
constexpr double kLeastPositive = 1e-9;

bool Parse(const std::string& text, uint64_t& value) {
  const char* end = text.data() + text.size();
  const std::from_chars_result read = std::from_chars(text.data(), end, value);
  return read.ec == std::errc() && read.ptr == end;
}

// libc++ has no from_chars for floating point before version 20. The command never sets a locale.
bool Parse(const std::string& text, double& value) {
  char* end = nullptr;
  value = std::strtod(text.c_str(), &end);
  return !text.empty() && *end == '\0';
}

// CLI11's own Range lets NaN pass, and reads -1 as a huge count and 010 as eight.
template <class Number>
CLI::Validator Within(Number low, Number high) {
  const auto check = [=](std::string& text) -> std::string {
    Number value = 0;
    if (!Parse(text, value) || !(value >= low && value <= high)) {
      return (std::is_integral_v<Number> ? "needs a whole number from " : "needs a number from ") +
             CLI::detail::to_string(low) + " to " + CLI::detail::to_string(high) + ", not " + text;
    }
    if constexpr (std::is_integral_v<Number>) text = std::to_string(value);
    return "";
  };
  return {check, ""};
}

template <class Value>
CLI::Option* AddCount(CLI::App& app, const char* name, Value& value, const char* help,
                      uint64_t low = 0, uint64_t high = 1'000'000'000) {
  return app.add_option(name, value, help)->transform(Within(low, high))->type_name("N");
}

template <class Value>
CLI::Option* AddNumber(CLI::App& app, const char* name, Value& value, const char* help,
                       double high = 1e9, double low = 0) {
  return app.add_option(name, value, help)->transform(Within(low, high))->type_name("X");
}

template <class Value, class Choice>
void AddChoice(CLI::App& app, const char* name, Value& value, const char* help,
               const std::map<std::string, Choice>& choices) {
  const auto set = [&value, choices](const std::string& text) { value = choices.at(text); };
  app.add_option_function<std::string>(name, set, help)
      ->transform(CLI::IsMember(choices, CLI::ignore_case))
      ->type_name("");
}

std::string Named(const std::string& path) { return path.empty() ? "is empty" : ""; }

CLI::Option* AddPath(CLI::App& app, const char* name, std::filesystem::path& path, const char* kind,
                     const char* help) {
  const auto set = [&path](const std::string& text) { path = text; };
  return app.add_option_function<std::string>(name, set, help)->check(Named)->type_name(kind);
}

// The flag may be given several times, with one file each time.
CLI::Option* AddFiles(CLI::App& app, const char* name, std::filesystem::path& first,
                      std::vector<std::filesystem::path>& more, const char* help) {
  const auto set = [&first, &more](const std::vector<std::string>& files) {
    first = files[0];
    more.assign(files.begin() + 1, files.end());
  };
  return app.add_option_function<std::vector<std::string>>(name, set, help)
      ->check(Named)
      ->take_all()
      ->type_name("FILE");
}

void AddSeed(CLI::App& app, uint64_t& seed, const char* help) {
  AddCount(app, "--seed", seed, help, 0, std::numeric_limits<uint64_t>::max());
}

template <class Type>
void AddType(CLI::App& app, const char* name, std::optional<Type>& type, const char* help) {
  std::map<std::string, Type> types;
  for (const auto each : {cf::ElementType::kF32, cf::ElementType::kBF16, cf::ElementType::kF16})
    types.emplace(cf::NameOf(each), each);
  if constexpr (std::is_same_v<Type, cf::WeightType>) {
    for (const auto each : {cf::BlockType::kQ8_0, cf::BlockType::kQ4_0})
      types.emplace(cf::NameOf(each), each);
  }
  AddChoice(app, name, type, help, types);
}

void AddShared(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("For every command");
  AddCount(app, "--threads", flags.context.threads, "Default: the cores that it may use", 0, 4096);
  app.add_option("--target", flags.context.target, "SIMD target; default: the best")
      ->transform(CLI::IsMember(cf::Targets(), CLI::ignore_case))
      ->type_name("");
  AddChoice(app, "--precision", flags.job.precision, "Of activations and products; default: f32",
            std::map<std::string, cf::Precision>{{"f32", cf::Precision::kF32},
                                                 {"bf16", cf::Precision::kBF16},
                                                 {"int8", cf::Precision::kInt8}});
  AddChoice(app, "--bf16-method", flags.context.bf16_method, "How bf16 products are computed",
            std::map<std::string, cf::Bf16Method>{{"auto", cf::Bf16Method::kAuto},
                                                  {"dot", cf::Bf16Method::kDot},
                                                  {"widen", cf::Bf16Method::kWiden}});
  app.add_flag("--json", flags.json, "End the output with one line of JSON");
}

void AddModelFiles(CLI::App& app, Flags& flags) {
  AddPath(app, "--model", flags.job.model, "PATH", "A Hugging Face model folder, or a GGUF file")
      ->required();
  AddPath(app, "--adapter", flags.job.adapter, "DIR", "A PEFT adapter folder for that model");
}

void AddMemoryLimit(CLI::App& app, Flags& flags) {
  const auto set_limit = [&flags](uint64_t mib) { flags.job.memory_limit = mib << 20; };
  app.add_option_function<uint64_t>("--memory-limit", set_limit,
                                    "Default: what the system has free")
      ->transform(Within<uint64_t>(0, 1'000'000'000))
      ->type_name("MIB");
}

void AddModel(CLI::App& app, Flags& flags) {
  AddModelFiles(app, flags);
  AddType(app, "--frozen-type", flags.job.frozen.type,
          "Hold frozen weights in this type; default: as stored");
  flags.job.frozen.mapped = true;
  app.add_flag_callback(
      "--no-mmap", [&flags] { flags.job.frozen.mapped = false; },
      "Copy frozen weights, instead of leaving them in their file");
  AddMemoryLimit(app, flags);
}

void AddData(CLI::App& app, cf::io::JobOptions& job, const char* length_help) {
  AddFiles(app, "--data", job.data, job.more_data, "Text, or .jsonl; several are read in turn")
      ->required();
  app.add_flag("--append-eos", job.append_end_token, "End each text with the end token");
  AddCount(app, "--batch", job.batch, "Sequences at a time", 1)->capture_default_str();
  AddCount(app, "--seq", job.length, length_help, 1);
}

void AddBackward(CLI::App& app, cf::io::JobOptions& job) {
  app.add_option("--freeze", job.freeze, "Parameters not to train, such as embed_tokens,layers.0")
      ->delimiter(',')
      ->type_name("NAMES");
  app.add_flag("--recompute", job.recompute,
               "Keep only each layer's input: less memory, more time");
}

void AddLora(CLI::App& app, cf::LoraOptions& lora) {
  app.option_defaults()->group("LoRA");
  CLI::Option* rank =
      AddCount(app, "--lora-rank", lora.rank, "Train new adapters of this rank", 0, 65536);
  rank->excludes("--adapter");
  AddNumber(app, "--lora-alpha", lora.alpha, "Default: the rank", 1e9, kLeastPositive)->needs(rank);
  AddNumber(app, "--lora-dropout", lora.dropout, "Default: 0", 0.999)->needs(rank);
  app.add_option("--lora-targets", lora.targets, "Default: every attention and MLP projection")
      ->delimiter(',')
      ->type_name("NAMES")
      ->needs(rank);
}

void AddOptimizer(CLI::App& app, cf::io::JobOptions& job) {
  app.option_defaults()->group("Optimizer");
  AddNumber(app, "--lr", job.learning_rate,
            "Peak rate; default: 1e-3, or 5e-5 for a trained model without LoRA");
  AddCount(app, "--warmup", job.warmup, "Steps to the peak; default: a twentieth of the run");
  AddNumber(app, "--final-lr-share", job.final_rate_share, "Where the cosine ends; 1: no decay", 1)
      ->capture_default_str();
  cf::OptimizerOptions& optimizer = job.optimizer;
  AddChoice(app, "--optimizer", optimizer.kind, "Default: adamw",
            std::map<std::string, cf::OptimizerKind>{{"adamw", cf::OptimizerKind::kAdamW},
                                                     {"sgd", cf::OptimizerKind::kSgd}});
  AddNumber(app, "--momentum", optimizer.momentum, "Also AdamW's beta1", 0.99999)
      ->capture_default_str();
  AddNumber(app, "--beta2", optimizer.beta2, "Of AdamW", 0.99999)->capture_default_str();
  AddNumber(app, "--weight-decay", optimizer.weight_decay, "Of matrices")->capture_default_str();
  AddNumber(app, "--clip", optimizer.clip, "Largest gradient norm; 0: none")->capture_default_str();
}

void AddTrain(CLI::App& app, Flags& flags) {
  cf::io::JobOptions& job = flags.job;
  AddModel(app, flags);
  AddData(app, job, "Tokens in a sequence; default: up to 512");
  AddPath(app, "--out", job.out, "DIR", "For the model or adapter, metrics and chart")->required();
  CLI::Option* steps = AddCount(app, "--steps", job.steps, "Optimizer steps; default: one epoch");
  AddNumber(app, "--epochs", job.epochs, "Passes over the data, instead of --steps")
      ->excludes(steps);
  AddCount(app, "--accumulate", job.accumulate, "Batches in a step", 1, 1'000'000)
      ->capture_default_str();
  AddSeed(app, job.seed, "Of random weights, the data's order and dropout");
  AddBackward(app, job);
  AddOptimizer(app, job);
  AddLora(app, job.lora);
  app.option_defaults()->group("Validation and checkpoints");
  AddFiles(app, "--val-data", job.validation_data, job.more_validation_data,
           "Default: the last tenth of --data");
  AddCount(app, "--eval-every", job.validate_every,
           "Steps between validations; 0: at the end only; default: up to ten times");
  AddCount(app, "--val-batches", job.validation_batches, "Validate on this many; default: all");
  AddCount(app, "--save-every", job.save_every, "Steps between checkpoints");
  app.add_flag("--resume", job.resume, "Go on from the checkpoint in --out, if there is one");
  app.add_flag("--overwrite", job.overwrite, "Replace an earlier result in --out");
}

void AddEval(CLI::App& app, Flags& flags) {
  AddModel(app, flags);
  AddData(app, flags.job, "Tokens in a sequence; default: whole examples, or up to 512 of text");
}

void AddGrad(CLI::App& app, Flags& flags) {
  AddEval(app, flags);
  AddPath(app, "--out", flags.job.out, "FILE", "The gradients, as safetensors")->required();
  app.add_flag("--overwrite", flags.job.overwrite, "Replace --out even if it holds no gradients");
  AddBackward(app, flags.job);
}

void AddGenerate(CLI::App& app, Flags& flags) {
  SamplingFlags& sampling = flags.sampling;
  AddModel(app, flags);
  app.add_option("--prompt", flags.prompt, "The text to continue")->required();
  AddCount(app, "--max-tokens", sampling.max_tokens, "At most this many new ones; default: 100");
  AddNumber(app, "--temperature", sampling.temperature, "0: greedy; default: 1");
  AddCount(app, "--top-k", sampling.top_k, "Sample among this many likeliest; default: all");
  AddNumber(app, "--top-p", sampling.top_p, "Or the likeliest that reach this probability", 1,
            kLeastPositive);
  AddNumber(app, "--repetition-penalty", sampling.repetition_penalty,
            "Above 1, earlier tokens are less likely; default: 1", 1e9, kLeastPositive);
  app.add_flag("--follow-generation-config", sampling.follow_file,
               "Take the defaults from generation_config.json");
  AddSeed(app, sampling.seed, "Of the sampling");
}

void AddBench(CLI::App& app, Flags& flags) {
  cf::TimingOptions& timing = flags.timing;
  AddModel(app, flags);
  AddCount(app, "--batch", timing.sequences, "Sequences in a step", 1)->capture_default_str();
  AddCount(app, "--seq", timing.length, "Tokens in each, or in its prompt", 1)
      ->capture_default_str();
  AddCount(app, "--steps", timing.steps, "Steps to time", 1)->capture_default_str();
  AddCount(app, "--warmup", timing.warmup, "Steps before those")->capture_default_str();
  app.add_flag("--profile", flags.profile, "Show the time and rate of each stage");
  app.add_flag("--decode", flags.decode,
               "Time cached decoding, a token a step, instead of training");
  AddBackward(app, flags.job);
  AddLora(app, flags.job.lora);
}

void AddMerge(CLI::App& app, Flags& flags) {
  AddModelFiles(app, flags);
  AddMemoryLimit(app, flags);
  app.get_option("--adapter")->required();
  AddPath(app, "--out", flags.job.out, "DIR", "For the merged model")->required();
  AddType(app, "--type", flags.merged_type,
          "Of all weights; default: f32 if adapted, else as stored");
  app.add_flag("--overwrite", flags.job.overwrite, "Replace an earlier result in --out");
}

void AddExport(CLI::App& app, Flags& flags) {
  AddModelFiles(app, flags);
  AddPath(app, "--out", flags.job.out, "FILE", "The GGUF file")->required();
  AddType(app, "--type", flags.exported_type, "Of matrices; default: f16, or f32 for an adapter");
  app.add_flag("--adapter-only", flags.adapter_only, "Write the adapter alone, and no model")
      ->needs("--adapter");
  app.add_flag("--overwrite", flags.job.overwrite, "Replace --out if it exists");
}

void NoteFlagsWithoutEffect(const CLI::App& command, Flags& flags) {
  const auto count = [&](const char* name) {
    const CLI::Option* option = command.get_option_no_throw(name);
    return option != nullptr ? option->count() : 0;
  };
  if (count("--adapter") > 1) flags.warnings.emplace_back("only the last --adapter is used");
  const size_t lora_flags =
      count("--lora-alpha") + count("--lora-dropout") + count("--lora-targets");
  if (flags.job.lora.rank == 0 && lora_flags != 0) {
    flags.warnings.emplace_back(
        "--lora-rank 0 trains all weights, so the other LoRA flags have no effect");
  }
}

}  // namespace

std::optional<int> ParseFlags(int argc, const char* const* argv, Flags& flags) {
  CLI::App app("Trains and runs language models on a CPU.", "contraflow");
  app.set_version_flag("--version", "contraflow " CONTRAFLOW_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->take_last();
  app.get_formatter()->column_width(34);

  const auto add = [&](const char* name, Command command, void (*add_flags)(CLI::App&, Flags&),
                       const char* help) {
    CLI::App& sub = *app.add_subcommand(name, help);
    sub.callback([&flags, command] { flags.command = command; });
    if (add_flags != nullptr) add_flags(sub, flags);
    AddShared(sub, flags);
  };
  add("train", Command::kTrain, AddTrain, "Train or fine-tune a model");
  add("eval", Command::kEval, AddEval, "Find the loss over a whole file");
  add("grad", Command::kGrad, AddGrad, "Write the gradient of that loss");
  add("generate", Command::kGenerate, AddGenerate, "Continue a prompt");
  add("merge", Command::kMerge, AddMerge, "Merge an adapter into its base model");
  add("export", Command::kExport, AddExport, "Write a model or an adapter as GGUF, for llama.cpp");
  add("bench", Command::kBench, AddBench, "Time whole steps on random tokens");
  add("targets", Command::kTargets, nullptr, "List the SIMD targets that run here, best first");

  constexpr int kWrongCall = 2;
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& answered) {
    return app.exit(answered);
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "contraflow: %s\nAdd --help to see the commands and their flags.\n",
                 cf::io::Printable(error.what()).c_str());
    return kWrongCall;
  }
  if (!app.get_subcommands().empty()) {
    NoteFlagsWithoutEffect(*app.get_subcommands()[0], flags);
    return std::nullopt;
  }
  std::fputs(app.help().c_str(), stderr);
  return kWrongCall;
}

}  // namespace cli
