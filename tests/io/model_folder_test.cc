// Loading and saving model folders and adapters. That the results equal those of transformers and
// PEFT is shown in tests/python.

#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io.h"
#include "tests/io/text_fixtures.h"

namespace contraflow::detail {
namespace {

namespace fs = std::filesystem;
using text_test::ExpectError;
using Tensors = std::map<std::string, std::pair<TensorShape, std::vector<float>>>;

constexpr Config kSmall = {
    .vocabulary = 11, .hidden = 8, .intermediate = 5, .layers = 2, .heads = 2, .head_size = 4};

Json SmallJson(std::string_view model_type, std::string_view changes = "{}") {
  Json json = Json::parse(R"({"vocab_size": 11, "hidden_size": 8, "intermediate_size": 10,
      "num_hidden_layers": 3, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 4,
      "max_position_embeddings": 16, "sliding_window": 3})");
  json["model_type"] = model_type;
  json.update(Json::parse(changes));
  text_test::SaveSeed("config_fuzz", json.dump());
  return json;
}

Config Described(const Json& json) { return DescribeModel(json, "config.json").config; }

std::string Contents(const fs::path& path) { return ReadFile(path, kMaxJsonBytes); }

void Randomize(AnyModel& model, std::string_view pattern = "*") {
  for (Parameter& parameter : model.parameters()) {
    if (!NameMatches(pattern, parameter.name())) continue;
    const Random random = Random(1).Fork(parameter.name());
    for (size_t i = 0; i < parameter.size(); ++i) parameter.value().Set(0, i, random.Normal(i) / 4);
  }
}

Batch SomeTokens() {
  Batch batch;
  batch.Add(std::vector<Token>{1, 4, 10, 0, 7, 7, 2});
  return batch;
}

double LossOf(AnyModel&& model) {
  Context ctx({.threads = 1});
  return model.Evaluate(ctx, SomeTokens()).sum;
}

Tensors ReadTensors(const fs::path& path) {
  SafetensorsReader reader(path);
  Tensors tensors;
  for (const auto& [name, tensor] : reader.tensors()) {
    const TensorSource source = {&reader, &tensor};
    std::vector<float> values((tensor.end - tensor.begin) / SizeOf(source.type()));
    source.Read(0, values);
    tensors[name] = {tensor.shape, values};
  }
  return tensors;
}

void WriteTensors(const fs::path& path, const Tensors& tensors) {
  std::vector<TensorToWrite> list;
  for (const auto& [name, tensor] : tensors) {
    const size_t size = tensor.second.size();
    list.push_back({name, tensor.first, {tensor.second.data(), ElementType::kF32, 1, size, size}});
  }
  OutputFile file(path);
  WriteSafetensors(file, list);
  file.Commit();
}

TEST(ConfigTest, AbsentKeysTakeTheDefaultsOfTheFamily) {
  const Config gemma3 = Described({{"model_type", "gemma3_text"}});
  EXPECT_EQ(gemma3.rope.base, 1e6);
  EXPECT_EQ(gemma3.local_rope.base, 1e4);
  EXPECT_EQ(gemma3.mixers[4], Mixer::kLocalAttention);
  EXPECT_EQ(gemma3.mixers[5], Mixer::kGlobalAttention);
  EXPECT_EQ(gemma3.padding_token, 0);
  const Config griffin = Described({{"model_type", "recurrent_gemma"}});
  EXPECT_EQ(griffin.intermediate, 3840U);
  EXPECT_EQ(griffin.rotated_size, 128U);
  EXPECT_EQ(griffin.sqrt_slope_limit, 1000);
  const Config gpt2 = Described({{"model_type", "gpt2"}});
  EXPECT_EQ(gpt2.intermediate, 3072U);
  EXPECT_EQ(gpt2.residual_dropout, 0.1f);
  EXPECT_EQ(Described({{"model_type", "qwen2"}, {"num_attention_heads", 64}}).kv_heads, 32U);
  EXPECT_EQ(Described({{"model_type", "llama"}, {"num_attention_heads", 64}}).kv_heads, 64U);
}

TEST(ConfigTest, RefusesByName) {
  const auto refuses = [](std::string_view family, std::string_view changes, std::string_view key) {
    ExpectError([&] { Described(SmallJson(family, changes)); }, key);
  };
  refuses("mamba", "{}", R"("model_type" is "mamba")");
  refuses("mixtral", R"({"num_local_experts": 8})", R"("mixtral" a mixture of experts)");
  refuses("qwen3_5_moe", R"({"text_config": {"num_experts": 8}})", "mixture of experts");
  refuses("gemma4_text", R"({"enable_moe_block": true})", "mixture of experts");
  refuses("gemma", R"({"hidden_act": "mish"})", R"("hidden_act" is "mish")");
  refuses("gemma", R"({"pad_token_id": 11})", "pad_token_id");
  refuses("gemma", R"({"hidden_size": "8"})", "hidden_size");
  refuses("gemma", R"({"vocab_size": 16777217})", "from 1 to 16777216");
  refuses("gemma", R"({"num_hidden_layers": 257})", "num_hidden_layers");
  refuses("gemma", R"({"num_key_value_heads": 3})", "num_key_value_heads");
  refuses("gemma", R"({"attention_dropout": 1})", "attention_dropout");
  refuses("gemma", R"({"is_causal": false})", "is_causal");
  refuses("gemma2", R"({"layer_types": ["full_attention"]})", "layer_types");
  refuses("gemma2", R"({"sliding_window": null})", "sliding_window");
  refuses("gemma2", R"({"rope_parameters": {"full_attention": {}}})", "rope_parameters");
  refuses("gemma3_text", R"({"rope_parameters": {"rope_theta": 5}})", "rope_parameters");
  refuses("gemma3_text", R"({"use_bidirectional_attention": true})", "use_bidirectional");
  refuses("llama", R"({"rope_scaling": {"type": "dynamic"}})", R"("rope_scaling.type" is "dyn)");
  refuses("llama", R"({"rope_scaling": {"rope_type": "llama3", "factor": 8}})", "low_freq_factor");
  refuses("llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor");
  refuses("qwen2", R"({"quantization_config": {"bits": 4}})", "quantization_config");
  refuses("qwen3", R"({"rope_parameters": {"rope_type": "dynamic"}})", "dynamic");
  refuses("recurrent_gemma", R"({"block_types": []})", "block_types");
  refuses("recurrent_gemma", R"({"rope_scaling": {"type": "linear", "factor": 2}})", "linear");
  refuses("gpt2", R"({"scale_attn_by_inverse_layer_idx": true})", "inverse_layer_idx");
  refuses("gpt2", R"({"add_cross_attention": true})", "add_cross_attention");
  refuses("contraflow", R"({"format_version": 2})", "format_version");
  refuses("contraflow", R"({"format_version": 1, "fields": {"experts": 8}})", "fields.experts");
}

class ModelFolderTest : public text_test::FolderTest {
 protected:
  fs::path base() const { return folder() / "base"; }
  fs::path out() const { return folder() / "out"; }
  fs::path weights() const { return base() / kWeightsFile; }

  // Returns its loss.
  double SaveBase(const Config& config = kSmall, const io::SaveOptions& options = {}) const {
    Model<> model(config);
    Randomize(model);
    io::SaveModel(model, base(), options);
    return LossOf(std::move(model));
  }

  void ExpectRefused(std::string_view cause, const io::LoadOptions& options = {}) const {
    ExpectError([&] { io::LoadModel(base(), options); }, cause);
  }

  static void Change(const fs::path& path, const Json& changes) {
    Json json = ReadJson(path);
    json.update(changes);
    WriteFile(path, json.dump());
  }
};

TEST_F(ModelFolderTest, EachFamilyIsSavedAsItselfAndLoadThenSaveGivesTheSameBytes) {
  std::map<std::string_view, std::string_view> changes = {
      {"smollm3", R"({"pad_token_id": 1, "no_rope_layer_interval": 2})"},
      {"phi3", R"({"pad_token_id": 1})"},
      {"lfm2", R"({"block_multiple_of": 2, "full_attn_idxs": [1]})"},
      {"qwen3_5_text", R"({"partial_rotary_factor": 0.5, "full_attention_interval": 2,
          "linear_key_head_dim": 3, "linear_value_head_dim": 2})"},
      {"gemma4_text", R"({"vocab_size_per_layer_input": 11, "global_head_dim": 8})"}};
  for (const Family& family : kFamilies) {
    SCOPED_TRACE(family.model_type);
    changes.try_emplace(family.model_type, "{}");
    const Config config = Described(SmallJson(family.model_type, changes[family.model_type]));
    const double loss = SaveBase(config);
    EXPECT_EQ(ReadJson(base() / kConfigFile)["model_type"], family.model_type);
    EXPECT_EQ(io::ReadConfig(base()), config);
    EXPECT_EQ(LossOf(io::LoadModel(base())), loss);
    io::SaveModel(io::LoadModel(base()), out());
    EXPECT_EQ(Contents(out() / kWeightsFile), Contents(weights()));
    text_test::SaveSeed("config_fuzz", Contents(out() / kConfigFile));
  }
}

TEST_F(ModelFolderTest, AConfigOfNoFamilyIsSavedInOurOwnForm) {
  Config config = kSmall;
  config.norm = NormKind::kLayer;
  config.mixers[1] = Mixer::kRecurrent;
  config.recurrent_width = 6;
  config.residual_dropout = 0.3f;
  const double loss = SaveBase(config);
  EXPECT_EQ(ReadJson(base() / kConfigFile)["model_type"], "contraflow");
  EXPECT_EQ(io::ReadConfig(base()), config);
  EXPECT_EQ(LossOf(io::LoadModel(base())), loss);
  text_test::SaveSeed("config_fuzz", Contents(base() / kConfigFile));
}

TEST_F(ModelFolderTest, SquareWeightsDoNotHideGpt2sTranspose) {
  SaveBase(Described(SmallJson("gpt2", R"({"hidden_size": 2})")));
  Tensors tensors = ReadTensors(weights());
  tensors.at("transformer.h.0.attn.c_proj.weight").second = {1, 2, 3, 4};
  WriteTensors(weights(), tensors);
  const Model<> model = io::LoadModel(base());
  const AnyConstView w = model.parameters().at("layers.0.self_attn.o_proj.weight").value();
  EXPECT_EQ(w.Get(0, 0), 1);  // the first column is the result for x = [1, 0]
  EXPECT_EQ(w.Get(1, 0), 2);
}

TEST_F(ModelFolderTest, LoadsIntoAStaticModelOfTheSameArchitecture) {
  const double loss = SaveBase();
  Model<kSmall> model;
  io::LoadWeights(model, base());
  text_test::SaveSeed("model_folder_fuzz", Contents(base() / kConfigFile));
  Change(base() / kConfigFile, {{"rms_norm_eps", 0.5}});
  ExpectError([&] { io::LoadWeights(model, base()); }, "norm_epsilon is 0.5, not 1e-06");
  EXPECT_EQ(LossOf(std::move(model)), loss);
}

TEST_F(ModelFolderTest, FrozenWeightsKeepTheirStoredTypeThroughBothStages) {
  SaveBase(Described(SmallJson("gpt2")), {.type = ElementType::kBF16});
  EXPECT_EQ(ReadJson(base() / kConfigFile)["dtype"], "bfloat16");
  const io::LoadOptions options = {.model = {.weights = InitialWeights::kDeferred},
                                   .freeze = {"wte", "h.0.attn", "layers.1.mlp"}};
  Model<> model = io::LoadModel(base(), options);
  EXPECT_FALSE(model.parameters().allocated());
  ExpectError([&] { io::SaveModel(model, out()); }, "no weights");
  for (const Parameter& parameter : model.parameters()) {
    const std::string& name = parameter.name();
    const bool frozen = name == "embed_tokens.weight" || name.starts_with("layers.0.self_attn.") ||
                        name.starts_with("layers.1.mlp.");
    EXPECT_EQ(parameter.frozen(), frozen) << name;
    EXPECT_EQ(parameter.value().type(), frozen ? ElementType::kBF16 : ElementType::kF32) << name;
  }
  io::LoadWeights(model, base(), options);
  io::SaveModel(model, out());
  EXPECT_EQ(ReadJson(out() / kConfigFile)["dtype"], "float32");
  EXPECT_EQ(ReadTensors(out() / kWeightsFile), ReadTensors(weights()));
  ExpectRefused(R"(cannot freeze "h.3")", {.freeze = {"h.3"}});
}

TEST_F(ModelFolderTest, StartsAtRandomOnlyWithoutWeightsAndIfAllowed) {
  SaveBase();
  const io::LoadOptions allowed = {.model = {.seed = 5}, .allow_random_weights = true};
  fs::rename(weights(), base() / "pytorch_model.bin");
  ExpectRefused("pytorch_model.bin: this is a pickle checkpoint", allowed);
  fs::rename(base() / "pytorch_model.bin", base() / "model-00001-of-00002.safetensors");
  ExpectRefused("needs model.safetensors or model.safetensors.index.json", allowed);
  fs::remove(base() / "model-00001-of-00002.safetensors");
  ExpectRefused("has no weights");
  EXPECT_EQ(LossOf(io::LoadModel(base(), allowed)), LossOf(Model<kSmall>({.seed = 5})));
}

TEST_F(ModelFolderTest, AMismatchedTensorIsNamedAndLeavesTheModelAlone) {
  const double loss = SaveBase();
  const Tensors good = ReadTensors(weights());
  Model<kSmall> model;
  const auto refuses = [&](const std::function<void(Tensors&)>& change, std::string_view cause) {
    Tensors tensors = good;
    change(tensors);
    WriteTensors(weights(), tensors);
    ExpectError([&] { io::LoadWeights(model, base(), {.freeze = {"*"}}); }, cause);
  };
  const std::string norm = "model.norm.weight";
  refuses([&](Tensors& t) { t.erase(norm); }, R"("model.norm.weight" is missing)");
  refuses([&](Tensors& t) { t[norm].first = {2, 4}; }, R"("model.norm.weight" has the shape)");
  refuses([&](Tensors& t) { t["value.weight"] = t[norm]; }, R"("value.weight" has no place)");
  refuses(
      [](Tensors& t) { (t["lm_head.weight"] = t["model.embed_tokens.weight"]).second.back() += 1; },
      R"("lm_head.weight" differs)");
  EXPECT_FALSE(model.parameters()[0].frozen());
  EXPECT_EQ(LossOf(std::move(model)), LossOf(Model<kSmall>()));

  Tensors with_buffer = good;
  with_buffer["model.layers.0.self_attn.rotary_emb.inv_freq"] = good.at(norm);
  WriteTensors(weights(), with_buffer);
  EXPECT_EQ(LossOf(io::LoadModel(base())), loss);
}

TEST_F(ModelFolderTest, HugeDimensionsBesideSmallWeightsAllocateNothing) {
  SaveBase();
  Change(base() / kConfigFile, {{"vocab_size", kMaxDimension},
                                {"hidden_size", kMaxDimension},
                                {"head_dim", kMaxDimension / 2},
                                {"max_position_embeddings", kMaxLength},
                                {"num_hidden_layers", kMaxLayers}});
  ExpectRefused("has the shape [11, 8], where [16777216, 16777216] is expected");
}

TEST_F(ModelFolderTest, ShardsStayInTheirFolderAndGoWhenOutdated) {
  const double loss = SaveBase();
  Tensors first = ReadTensors(weights());
  const Tensors second = {*first.begin()};
  const std::string moved = second.begin()->first;
  first.erase(moved);
  fs::remove(weights());
  WriteTensors(base() / "model-1-of-2.safetensors", first);
  WriteTensors(base() / "model-2-of-2.safetensors", second);
  WriteTensors(folder() / "outside.safetensors", second);
  const auto place = [&](const std::string& shard) {
    Json map = {{moved, shard}};
    for (const auto& tensor : first) map[tensor.first] = "model-1-of-2.safetensors";
    WriteFile(base() / kShardIndexFile, Json({{"weight_map", map}}).dump());
    text_test::SaveSeed("model_folder_fuzz", Contents(base() / kShardIndexFile));
  };
  place("../outside.safetensors");
  ExpectRefused("outside the model's folder");
  place((folder() / "outside.safetensors").string());
  ExpectRefused("outside the model's folder");
  place("absent.safetensors");
  ExpectRefused("absent.safetensors: No such file");
  place("model-1-of-2.safetensors");
  ExpectRefused("places it here");
  place("model-2-of-2.safetensors");
  io::SaveModel(io::LoadModel(base()), base());
  EXPECT_EQ(FileNames(base()), (NameSet{"config.json", "model.safetensors"}));
  EXPECT_EQ(LossOf(io::LoadModel(base())), loss);
}

TEST_F(ModelFolderTest, CarriesTheOriginsFilesAndSurvivesItsLoss) {
  const double loss = SaveBase();
  EXPECT_TRUE(io::ReadEndTokens(base()).empty());
  Change(base() / kConfigFile, {{"eos_token_id", 3}, {"note", "kept"}});
  EXPECT_EQ(io::ReadEndTokens(base()), std::vector<Token>{3});
  WriteFile(base() / "generation_config.json", R"({"eos_token_id": [4, 5]})");
  WriteFile(base() / "tokenizer.json", "as it is");
  const Model<> model = io::LoadModel(base());
  fs::create_directory(out());
  WriteFile(out() / "merges.txt", "of an earlier model");
  io::SaveModel(model, out());
  EXPECT_FALSE(fs::exists(out() / "merges.txt"));
  EXPECT_EQ(io::ReadEndTokens(out()), (std::vector<Token>{4, 5}));
  EXPECT_EQ(Contents(out() / "tokenizer.json"), "as it is");
  EXPECT_EQ(ReadJson(out() / kConfigFile)["note"], "kept");
  fs::remove_all(base());
  io::SaveModel(model, folder() / "later");
  EXPECT_EQ(LossOf(io::LoadModel(folder() / "later")), loss);
}

TEST_F(ModelFolderTest, UsersParametersTravelWithModelsAndAdapters) {
  SaveBase();
  Model<> model = io::LoadModel(base(), {.model = {.lora = {.rank = 2}}});
  model.parameters().Add({.name = "score", .rows = 2, .cols = 8, .decay_multiplier = 0.1f});
  model.parameters().at("score").value().Set(1, 7, 3);
  io::SaveModel(model, out());
  io::SaveAdapter(model, folder() / "adapter");
  EXPECT_EQ(ReadTensors(out() / kWeightsFile), ReadTensors(weights()));
  text_test::SaveSeed("model_folder_fuzz", Contents(out() / kUserParametersFile));
  for (const Model<>& loaded :
       {io::LoadModel(out()), io::LoadModel(base(), {.adapter = folder() / "adapter"})}) {
    const Parameter& score = loaded.parameters().at("score");
    EXPECT_EQ(score.value().Get(1, 7), 3);
    EXPECT_EQ(score.decay_multiplier(), 0.1f);
    EXPECT_FALSE(score.frozen());
  }
  Model<kSmall> other;
  other.parameters().Add({.name = "score", .rows = 3, .cols = 8});
  ExpectError([&] { io::LoadWeights(other, out()); }, R"("score" has the shape [2, 8])");
}

TEST_F(ModelFolderTest, AdaptersComeBackAndMergeWithoutLoss) {
  const double plain = SaveBase(Described(SmallJson("gpt2")), {.type = ElementType::kBF16});
  const LoraOptions lora = {
      .rank = 3, .alpha = 4.5f, .targets = {"c_attn", "layers.1.mlp.down_proj", "lm_head"}};
  Model<> model = io::LoadModel(base(), {.model = {.lora = lora}});
  Randomize(model, "lora_B");
  io::SaveModel(model, folder() / "merged");
  io::SaveAdapter(model, out());
  const double loss = LossOf(std::move(model));
  EXPECT_GT(std::abs(loss - plain), 0.01);
  EXPECT_NEAR(LossOf(io::LoadModel(folder() / "merged")), loss, 1e-4);
  EXPECT_FALSE(io::ReadConfig(folder() / "merged").tied_head);
  EXPECT_EQ(LossOf(io::LoadModel(base(), {.adapter = out()})), loss);
  EXPECT_EQ(ReadJson(out() / kAdapterConfigFile)["target_modules"],
            Json({"c_attn", "lm_head", "transformer.h.1.mlp.c_proj"}));
}

TEST_F(ModelFolderTest, RefusesAdaptersThatDoNotFit) {
  SaveBase();
  ExpectRefused(R"("c_attn" matches no)", {.model = {.lora = {.rank = 1, .targets = {"c_attn"}}}});
  const Model<> model =
      io::LoadModel(base(), {.model = {.lora = {.rank = 2, .targets = {"q_proj"}}}});
  const auto refuses = [&](std::string_view changes, std::string_view cause) {
    io::SaveAdapter(model, out());
    Change(out() / kAdapterConfigFile, Json::parse(changes));
    text_test::SaveSeed("model_folder_fuzz", Contents(out() / kAdapterConfigFile));
    ExpectRefused(cause, {.adapter = out()});
  };
  refuses(R"({"peft_type": "IA3"})", "peft_type");
  refuses(R"({"option_of_a_later_release": 1})", "option_of_a_later_release");
  refuses(R"({"r": 16777216})", "has the shape [2, 8]");
  refuses(R"({"target_modules": ["v_proj"]})", "leaves out");
  refuses(R"({"target_modules": ["q_proj", "v_proj"]})", R"(v_proj.lora_A.weight" is missing)");
  io::SaveAdapter(model, out());
  text_test::SaveSeed("model_folder_fuzz", Contents(out() / kAdapterWeightsFile));
  ExpectRefused("has rank 2", {.model = {.lora = {.rank = 4}}, .adapter = out()});
  ExpectError([&] { io::LoadModel(out()); }, "this is an adapter folder");
  Model<kSmall> plain;
  ExpectError([&] { io::LoadWeights(plain, base(), {.adapter = out()}); }, "LoRA rank 2");
  ExpectError([&] { io::SaveAdapter(plain, out()); }, "no adapters");
  Model<kSmall> partly_frozen({.lora = {.rank = 1}});
  partly_frozen.parameters().Unfreeze("norm");
  ExpectError([&] { io::SaveAdapter(partly_frozen, out()); }, "norm.weight is trained too");
}

TEST_F(ModelFolderTest, SavesTheGradientOfTheMeanForTrainedParameters) {
  SaveBase();
  Model<> model = io::LoadModel(base(), {.freeze = {"layers", "embed_tokens"}});
  Context ctx({.threads = 1});
  io::SaveGradients(model, model.LossAndGradient(ctx, SomeTokens()), out());
  std::vector<float> expected;
  for (const float sum : model.parameters().at("norm.weight").gradient())
    expected.push_back(sum / 6);
  EXPECT_EQ(ReadTensors(out()), (Tensors{{"model.norm.weight", {{8}, expected}}}));
}

}  // namespace
}  // namespace contraflow::detail
