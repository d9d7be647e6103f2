#include "contraflow/io/parameter_file.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tests/io/text_fixtures.h"
#include "tests/train/small_run.h"

namespace contraflow::train_test {
namespace {

using text_test::ExpectError;

struct MixedList : Parameters {
  explicit MixedList(uint64_t seed, size_t last_cols = 5) {
    for (const char* name : {"trained", "frozen", "brain", "half"})
      Add({.name = name, .rows = 3, .cols = 5, .initializer = {.deviation = 1}});
    Add({.name = "empty"});
    Add({.name = "last", .cols = last_cols, .initializer = {.deviation = 1}});
    Initialize(seed);
    at("frozen").Freeze();
    at("brain").Freeze(ElementType::kBF16);
    at("half").Freeze(ElementType::kF16);
  }
};

class ParameterFileTest : public text_test::FolderTest {
 protected:
  std::filesystem::path file() const { return folder() / "net.safetensors"; }
  std::string Contents() const { return detail::ReadFile(file(), 1 << 20); }

  void ExpectRefusal(Parameters& parameters, const char* cause) const {
    const std::vector<float> before = Weights(parameters);
    ExpectError([&] { io::LoadParameters(parameters, file()); }, cause);
    EXPECT_EQ(Weights(parameters), before);
  }
};

TEST_F(ParameterFileTest, KeepsEveryBitAndType) {
  const MixedList saved(0);
  io::SaveParameters(saved, file());
  EXPECT_EQ(detail::SafetensorsReader(file()).Expect("half", {3, 5}).type, ElementType::kF16);
  MixedList loaded(1);
  loaded.at("brain").Unfreeze();
  io::LoadParameters(loaded, file());
  EXPECT_EQ(Weights(loaded), Weights(saved));
  EXPECT_TRUE(loaded.at("half").frozen() && !loaded.at("brain").frozen());
  EXPECT_EQ(loaded.at("half").value().type(), ElementType::kF16);
}

TEST_F(ParameterFileTest, FillsDeferredWeightsButDoesNotSaveThem) {
  Model<> deferred(kSmallModel, {.weights = InitialWeights::kDeferred});
  ExpectError([&] { io::SaveParameters(deferred.parameters(), file()); }, "not allocated");
  const Model<> saved(kSmallModel);
  io::SaveParameters(saved.parameters(), file());
  io::LoadParameters(deferred.parameters(), file());
  EXPECT_EQ(Weights(deferred), Weights(saved));
}

TEST_F(ParameterFileTest, ReadsAVectorAsOneRow) {
  std::vector<float> values = {1, 2, 3};
  detail::OutputFile out(file());
  detail::WriteSafetensors(
      out, {{.name = "bias", .shape = {3}, .values = {values.data(), ElementType::kF32, 1, 3, 3}}});
  out.Commit();
  Parameters row, column;
  row.Add({.name = "bias", .cols = 3});
  io::LoadParameters(row, file());
  EXPECT_EQ(Weights(row), values);
  column.Add({.name = "bias", .rows = 3, .cols = 1});
  ExpectRefusal(column, "has the shape [3], where [3, 1] is expected");
}

TEST_F(ParameterFileTest, ARefusedFileChangesNoValue) {
  MixedList saved(0), wider(1, 6), longer(1), narrow(1), same(1);
  saved.at("last").value().Set(0, 4, 1e6f);
  io::SaveParameters(saved, file());
  ExpectRefusal(wider, "\"last\" has the shape [1, 5], where [1, 6] is expected");
  longer.Add({.name = "more", .cols = 1});
  ExpectRefusal(longer, "\"more\" is missing");
  narrow.at("last").Freeze(ElementType::kF16);
  ExpectRefusal(narrow, "the value 1e+06 is too large");
  io::SaveParameters(longer, file());
  ExpectRefusal(saved, "\"more\" is not a parameter of this network");
  Write("net.safetensors", Contents().substr(0, Contents().size() - 1));
  ExpectRefusal(same, "cut off");
}

TEST_F(ParameterFileTest, ReplacesOnlyAFileOfParametersUnlessTold) {
  MixedList parameters(0);
  Write("net.safetensors", "notes");
  ExpectError([&] { io::SaveParameters(parameters, file()); },
              "not marked as a file of parameters");
  EXPECT_EQ(Contents(), "notes");
  io::SaveParameters(parameters, file(), {.overwrite = true});
  const std::string first = Contents();
  io::SaveParameters(MixedList(1), file());
  const std::string second = Contents();
  EXPECT_NE(second, first);

  parameters.Add({.name = "\xFF", .cols = 1});
  ExpectError([&] { io::SaveParameters(parameters, file()); }, "is not UTF-8");
  EXPECT_EQ(Contents(), second);
  Write("config.json", "{}");
  ExpectError(
      [&] {
        io::SaveParameters(MixedList(0), folder() / "model.safetensors", {.overwrite = true});
      },
      "that name belongs to the model");
}

}  // namespace
}  // namespace contraflow::train_test
