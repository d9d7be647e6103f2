// Every command and flag, with its help and its range.

#include "flags.h"
#include "matrix_libraries.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "contraflow/io/printable.h"
#include "flag_file.h"
#include "flag_types.h"

namespace cli {
namespace {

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
  AddCount(app, "--threads", flags.context.threads, "Default: the physical cores that it may use",
           0, 4096);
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
  std::vector<std::string> kernels = MatrixLibraryNames();
  kernels.insert(kernels.begin(), "auto");
  app.add_option("--kernel", flags.kernel,
                 "For products; auto takes a library only for a matrix unit")
      ->transform(CLI::IsMember(kernels, CLI::ignore_case))
      ->type_name("");
  app.add_flag("--json", flags.json, "End the output with one line of JSON");
  app.add_option(std::string(kFileFlag), "More flags, as lines of name = value")->type_name("FILE");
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

CLI::Option* AddDataFiles(CLI::App& app, cf::io::JobOptions& job) {
  const auto set_columns = [&job](const std::vector<std::string>& pairs) {
    for (const std::string& pair : pairs) {
      const size_t sign = pair.find('=');
      if (sign == 0 || sign == std::string::npos)
        throw CLI::ValidationError("--columns", "needs pairs such as prompt=question, not " + pair);
      job.columns[pair.substr(0, sign)] = pair.substr(sign + 1);
    }
  };
  CLI::Option* data = AddFiles(app, "--data", job.data, job.more_data,
                               "Text, .jsonl, .json, .csv, .tsv, .gz or a folder; may be repeated");
  app.add_option_function<std::vector<std::string>>(
         "--columns", set_columns,
         "The data's own names, such as prompt=question,completion=answer")
      ->delimiter(',')
      ->take_all()
      ->type_name("PAIRS");
  return data;
}

void AddTemplate(CLI::App& app, cf::io::JobOptions& job) {
  AddPath(app, "--chat-template", job.tokenizer.chat_template, "FILE", "Default: the model's own");
  app.add_option("--chat-template-kwargs", job.chat.variables,
                 R"(Its variables, such as {"enable_thinking": false})")
      ->type_name("JSON");
  app.add_option("--end-token", job.tokenizer.end_token, "Default: the tokenizer's eos_token");
}

// All that decides which tokens are trained.
void AddData(CLI::App& app, cf::io::JobOptions& job, const char* length_help) {
  using cf::io::ObjectiveKind;
  AddDataFiles(app, job)->required();
  std::map<std::string, ObjectiveKind> objectives;
  for (const ObjectiveKind kind :
       {ObjectiveKind::kNextToken, ObjectiveKind::kDpo, ObjectiveKind::kClassify,
        ObjectiveKind::kDistill, ObjectiveKind::kEmbed}) {
    objectives[cf::io::NameOfObjective(kind)] = kind;
  }
  AddChoice(app, "--objective", job.objective, "Default: sft, the next token", objectives);
  app.add_flag("--append-eos", job.append_end_token, "End each text with the end token");
  AddCount(app, "--seq", job.length, length_help, 1);
  AddTemplate(app, job);
  KeepBrackets(
      AddNames(app, "--add-tokens", job.tokenizer.added_tokens, "New tokens; the embedding grows"));
  KeepBrackets(
      AddNames(app, "--add-special-tokens", job.tokenizer.special_tokens, "The same, for markers"));
}

void AddLoss(CLI::App& app, cf::io::JobOptions& job) {
  AddCount(app, "--batch", job.batch, "Sequences at a time, or pairs", 1)->capture_default_str();
  AddNumber(app, "--beta", job.beta, "Of dpo; default: 0.1", 1e9, kLeastPositive);
  AddPath(app, "--teacher", job.teacher, "PATH", "The model that distill learns from");
  AddNumber(app, "--temperature", job.temperature, "Of distill; default: 1", 1e9, kLeastPositive);
  AddNumber(app, "--scale", job.similarity_scale, "Of embed's cosines; default: 20", 1e9,
            kLeastPositive);
}

void AddBackward(CLI::App& app, cf::io::JobOptions& job) {
  AddNames(app, "--freeze", job.freeze, "Parameters not to train, such as embed_tokens,layers.0");
  app.add_flag("--recompute", job.recompute,
               "Keep only each layer's input: less memory, more time");
}

// For a command that has a result for each example.
void AddLinesFile(CLI::App& app, cf::io::JobOptions& job) {
  AddPath(app, "--out", job.out, "FILE", "For JSON Lines; default: text on the terminal");
  app.add_flag("--overwrite", job.overwrite, "Replace --out if it exists");
}

// One text, or else those of --data.
CLI::Option* AddTextOrData(CLI::App& app, Flags& flags, const char* name, const char* help) {
  CLI::Option* text = app.add_option(name, flags.prompt, help)->type_name("TEXT");
  AddDataFiles(app, flags.job)->excludes(text);
  AddCount(app, "--batch", flags.at_once, "Examples at a time", 1, 4096)->capture_default_str();
  AddLinesFile(app, flags.job);
  return text;
}

void AddLora(CLI::App& app, cf::LoraOptions& lora) {
  app.option_defaults()->group("LoRA");
  CLI::Option* rank =
      AddCount(app, "--lora-rank", lora.rank, "Train new adapters of this rank", 0, 65536);
  rank->excludes("--adapter");
  AddNumber(app, "--lora-alpha", lora.alpha, "Default: the rank", 1e9, kLeastPositive)->needs(rank);
  AddNumber(app, "--lora-dropout", lora.dropout, "Default: 0", 0.999)->needs(rank);
  AddNames(app, "--lora-targets", lora.targets,
           "Or all-linear; default: every attention and MLP projection")
      ->needs(rank);
}

void AddOptimizer(CLI::App& app, cf::io::JobOptions& job) {
  app.option_defaults()->group("Optimizer");
  AddNumber(app, "--lr", job.learning_rate,
            "Peak rate; default: 1e-3, or 5e-5 for a trained model without LoRA; dpo: a fiftieth");
  AddCount(app, "--warmup", job.warmup, "Steps to the peak; default: a twentieth of the run");
  AddNumber(app, "--warmup-share", job.warmup_share, "The same as a share of the run", 1)
      ->excludes("--warmup");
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
  AddLoss(app, job);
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
  AddNames(app, "--modules-to-save", job.modules_to_save,
           "Train these whole too, such as embed_tokens,lm_head");
  app.option_defaults()->group("Validation and checkpoints");
  AddFiles(app, "--val-data", job.validation_data, job.more_validation_data,
           "Default: the last tenth of --data");
  AddNumber(app, "--val-share", job.validation_share, "Hold out this share, drawn by the seed",
            0.999)
      ->excludes("--val-data");
  AddCount(app, "--eval-every", job.validate_every,
           "Steps between validations; 0: at the end only; default: up to ten times");
  AddCount(app, "--val-batches", job.validation_batches, "Validate on this many; default: all");
  app.add_flag("--val-generate", job.validates_answers,
               "Also answer the held-out prompts, for the exact match");
  app.add_flag("--keep-best", job.keep_best, "Save the model of the best validation, not the last");
  AddChoice(app, "--best-by", job.best_by, "What makes a validation better; default: loss",
            std::map<std::string, std::string>{{"loss", ""},
                                               {"accuracy", "accuracy"},
                                               {"macro_f1", "macro_f1"},
                                               {"exact_match", "exact_match"}});
  AddCount(app, "--patience", job.patience, "End after this many validations that are no better");
  AddCount(app, "--save-every", job.save_every, "Steps between checkpoints");
  app.add_flag("--resume", job.resume, "Go on from the checkpoint in --out, if there is one");
  app.add_flag("--overwrite", job.overwrite, "Replace an earlier result in --out");
}

void AddEval(CLI::App& app, Flags& flags) {
  AddModel(app, flags);
  AddData(app, flags.job, "Tokens in a sequence; default: whole examples, or up to 512 of text");
  AddLoss(app, flags.job);
}

void AddGrad(CLI::App& app, Flags& flags) {
  AddEval(app, flags);
  AddPath(app, "--out", flags.job.out, "FILE", "The gradients, as safetensors")->required();
  app.add_flag("--overwrite", flags.job.overwrite, "Replace --out even if it holds no gradients");
  AddBackward(app, flags.job);
}

void AddTokenize(CLI::App& app, Flags& flags) {
  AddModelFiles(app, flags);
  AddData(app, flags.job, "Tokens in a sequence; default: up to 512, as in train");
  AddLinesFile(app, flags.job);
}

void AddWriting(CLI::App& app, Flags& flags, const char* limit_help, const char* temperature_help) {
  SamplingFlags& sampling = flags.sampling;
  app.add_option("--system", flags.system, "The system message")->type_name("TEXT");
  AddTemplate(app, flags.job);
  KeepBrackets(
      app.add_option("--stop", sampling.stops, "End at this text; may be repeated")->take_all());
  AddCount(app, "--max-tokens", sampling.max_tokens, limit_help);
  AddNumber(app, "--temperature", sampling.temperature, temperature_help);
  AddCount(app, "--top-k", sampling.top_k, "Sample among this many likeliest; default: all");
  AddNumber(app, "--top-p", sampling.top_p, "Or the likeliest that reach this probability", 1,
            kLeastPositive);
  AddNumber(app, "--repetition-penalty", sampling.repetition_penalty,
            "Above 1, earlier tokens are less likely; default: 1", 1e9, kLeastPositive);
  app.add_flag("--follow-generation-config", sampling.follow_file,
               "Take the defaults from generation_config.json");
  AddSeed(app, sampling.seed, "Of the sampling");
}

void AddGenerate(CLI::App& app, Flags& flags) {
  AddModel(app, flags);
  CLI::Option* prompt = AddTextOrData(app, flags, "--prompt", "The text to continue");
  app.get_option("--out")->excludes(prompt);
  CLI::Option* chat =
      app.add_flag("--chat", flags.as_message, "Make the prompt a user's message")->needs(prompt);
  AddWriting(app, flags, "At most this many new ones; default: 100, or more for longer answers",
             "0: greedy; default: 1, or 0 with --data");
  app.get_option("--system")->needs(chat);
}

void AddChat(CLI::App& app, Flags& flags) {
  AddModel(app, flags);
  AddWriting(app, flags, "At most this many in an answer; default: 1024", "0: greedy; default: 1");
}

void AddClassify(CLI::App& app, Flags& flags) {
  AddModel(app, flags);
  AddTextOrData(app, flags, "--text", "The text to label");
  AddCount(app, "--seq", flags.job.length, "Cut texts to this many tokens", 1);
  app.add_flag("--append-eos", flags.job.append_end_token, "If it was trained with that flag");
}

void AddEmbed(CLI::App& app, Flags& flags) {
  AddModel(app, flags);
  AddTextOrData(app, flags, "--text", "The text to embed");
  AddCount(app, "--seq", flags.job.length,
           "Cut texts to this many tokens; default: the model's own", 1);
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

// What CLI11's own rules cannot say.
void CheckCombinations(const CLI::App& command, Flags& flags) {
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
  if (count("--modules-to-save") != 0 && flags.job.lora.rank == 0 && flags.job.adapter.empty())
    flags.warnings.emplace_back(
        "without LoRA, all is trained and saved, so --modules-to-save has no effect");

  const auto require = [](bool condition, const char* message) {
    if (!condition) throw CLI::ValidationError(message);
  };
  const bool distills = flags.job.objective == cf::io::ObjectiveKind::kDistill;
  const bool has_teacher_flag = command.get_option_no_throw("--teacher") != nullptr;
  const bool needs_text = flags.command == Command::kGenerate ||
                          flags.command == Command::kClassify || flags.command == Command::kEmbed;
  require(!needs_text || flags.prompt || count("--data") != 0,
          flags.command == Command::kGenerate ? "--prompt or --data is required"
                                              : "--text or --data is required");
  require(count("--beta") == 0 || flags.job.objective == cf::io::ObjectiveKind::kDpo,
          "--beta needs --objective dpo");
  require(count("--scale") == 0 || flags.job.objective == cf::io::ObjectiveKind::kEmbed,
          "--scale needs --objective embed");
  require(!has_teacher_flag || distills == (count("--teacher") != 0),
          "--objective distill and --teacher need each other");
  require(!has_teacher_flag || distills || count("--temperature") == 0,
          "--temperature needs --objective distill");
  require(count("--best-by") == 0 || flags.job.keep_best || flags.job.patience != 0,
          "--best-by needs --keep-best or --patience");
}

void AddCommands(CLI::App& app, Flags& flags) {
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
  add("tokenize", Command::kTokenize, AddTokenize, "Show exactly what would be trained");
  add("generate", Command::kGenerate, AddGenerate, "Continue a prompt, or answer those of a file");
  add("chat", Command::kChat, AddChat, "Talk with a model");
  add("classify", Command::kClassify, AddClassify, "Label texts with a classifier");
  add("embed", Command::kEmbed, AddEmbed, "Write the embeddings of texts");
  add("merge", Command::kMerge, AddMerge, "Merge an adapter into its base model");
  add("export", Command::kExport, AddExport, "Write a model or an adapter as GGUF, for llama.cpp");
  add("bench", Command::kBench, AddBench, "Time whole steps on random tokens");
  add("report", Command::kReport, nullptr,
      "Measure this machine: its peaks, each kernel and a step");
  add("targets", Command::kTargets, nullptr, "List the SIMD targets that run here, best first");
}

// False if no command is named.
bool ParseWith(CLI::App& app, const std::vector<std::string>& words, Flags& flags) {
  AddCommands(app, flags);
  std::vector<std::string> arguments = WithFlagsOfFile(words);
  std::ranges::reverse(arguments);  // as CLI11 takes them
  app.parse(arguments);
  if (app.get_subcommands().empty()) return false;
  CheckCombinations(*app.get_subcommands()[0], flags);
  return true;
}

}  // namespace

Flags ReadFlags(const std::vector<std::string>& words) {
  Flags flags;
  CLI::App app;
  cf::detail::Require(ParseWith(app, words, flags), "no command is named");
  return flags;
}

std::vector<FlagDescription> DescribeFlags(const std::string& command) {
  Flags unused;
  CLI::App app;
  AddCommands(app, unused);
  std::vector<FlagDescription> all;
  for (const CLI::Option* option : app.get_subcommand(command)->get_options()) {
    const std::string preset = option->get_default_str();
    const bool is_switch = option->get_expected_min() == 0;
    all.push_back(
        {.name = option->get_lnames().at(0),
         .value = is_switch ? "" : option->get_type_name(),
         .help = option->get_description() +
                 (is_switch || preset.empty() ? "" : "; default: " + preset),
         .repeats = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll});
  }
  return all;
}

std::optional<int> ParseFlags(const std::vector<std::string>& words, Flags& flags) {
  constexpr int kWrongCall = 2;
  CLI::App app("Trains and runs language models on a CPU.", "contraflow");
  try {
    if (ParseWith(app, words, flags)) return std::nullopt;
  } catch (const CLI::Success& answered) {
    return app.exit(answered);
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "contraflow: %s\nAdd --help to see the commands and their flags.\n",
                 cf::io::Printable(error.what()).c_str());
    return kWrongCall;
  }
  std::fputs(app.help().c_str(), stderr);
  return kWrongCall;
}

}  // namespace cli
