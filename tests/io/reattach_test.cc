// A user's own layer, saved with a model and attached to it again after loading.

#include <gtest/gtest.h>

#include "contraflow/io.h"
#include "contraflow/layers/linear.h"
#include "tests/io/text_fixtures.h"
#include "tests/layers/scramble.h"

namespace contraflow::text_test {
namespace {

using ReattachTest = FolderTest;

TEST_F(ReattachTest, ALoadedLinearComputesWhatTheSavedOneDid) {
  const LinearOptions options = {.in = 8, .out = 3, .bias = true};
  Context ctx;
  const auto output_of = [&](Linear& head) {
    Workspace workspace;
    Matrix<float> x(2, 8), y(2, 3);
    testing::FillNormal(x, Random(1));
    head.Forward({ctx, workspace}, x, y);
    return y;
  };
  Model<> saved(
      {.vocabulary = 11, .hidden = 8, .intermediate = 5, .layers = 1, .heads = 2, .head_size = 4});
  Linear saved_head(saved.parameters(), "head", options);
  test::Scramble(saved.parameters());
  io::SaveModel(saved, folder() / "model");

  Model<> loaded = io::LoadModel(folder() / "model");
  ExpectError([&] { Linear(loaded.parameters(), "head", options); }, "Reattach");
  Linear loaded_head(loaded.parameters().Reattach("head"), "head", options);
  EXPECT_TRUE(test::SameBits(output_of(loaded_head), output_of(saved_head)));
  EXPECT_EQ(loaded.parameters().size(), saved.parameters().size());
}

}  // namespace
}  // namespace contraflow::text_test
