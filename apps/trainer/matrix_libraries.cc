#include "apps/trainer/matrix_libraries.h"

#include "contraflow/core/error.h"

#ifdef CONTRAFLOW_WITH_CBLAS
#include "contraflow/cblas.h"
#endif
#ifdef CONTRAFLOW_WITH_ONEDNN
#include "contraflow/onednn.h"
#endif

namespace cli {
namespace {

struct BuiltLibrary {
  const char* name;
  contraflow::MatrixLibrary (*open)();
};

constexpr BuiltLibrary kBuiltLibraries[] = {
    {"own", [] { return contraflow::MatrixLibrary(); }},
#ifdef CONTRAFLOW_WITH_ONEDNN
    {"onednn", contraflow::OneDnn},
#endif
#ifdef CONTRAFLOW_WITH_CBLAS
    {"cblas", contraflow::Cblas},
#endif
};

}  // namespace

std::vector<std::string> MatrixLibraryNames() {
  std::vector<std::string> names;
  for (const BuiltLibrary& library : kBuiltLibraries) names.emplace_back(library.name);
  return names;
}

contraflow::MatrixLibrary MatrixLibraryNamed(std::string_view name) {
  std::string choices;
  for (const BuiltLibrary& library : kBuiltLibraries) {
    if (name == library.name) return library.open();
    contraflow::detail::AppendListed(choices, library.name);
  }
  contraflow::detail::Fail("this build has no kernel '", name, "'; it has: ", choices);
}

contraflow::MatrixLibrary UsualMatrixLibrary([[maybe_unused]] contraflow::Precision precision) {
#if defined(CONTRAFLOW_WITH_CBLAS) && defined(__APPLE__)
  if (const auto library = contraflow::Cblas(); library.has_matrix_unit(precision)) return library;
#endif
#ifdef CONTRAFLOW_WITH_ONEDNN
  if (precision == contraflow::Precision::kBF16) {
    if (const auto library = contraflow::OneDnn(); library.has_matrix_unit(precision))
      return library;
  }
#endif
  return {};
}

}  // namespace cli
