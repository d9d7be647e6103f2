// Linked into a test program, this gives the products of its contexts to a matrix library.

#include <gtest/gtest.h>

#include "apps/trainer/matrix_libraries.h"
#include "tests/support/tested_library.h"

namespace contraflow::test {
namespace {

class UseMatrixLibrary final : public ::testing::Environment {
  void SetUp() override {
    detail::LibraryFacts facts = StateOf(cli::MatrixLibraryNamed(CONTRAFLOW_TESTED));
    facts.least_extent = 1;  // the tests' shapes are small
    TestedLibrary() = MatrixLibrary(facts);
  }
};

[[maybe_unused]] const auto* const kRegistered =
    ::testing::AddGlobalTestEnvironment(new UseMatrixLibrary);

}  // namespace
}  // namespace contraflow::test
