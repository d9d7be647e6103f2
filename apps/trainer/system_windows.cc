// The part of system.h that needs <windows.h>.

#define WIN32_LEAN_AND_MEAN
#include <windows.h>
// After windows.h.
#include <shellapi.h>

#include <clocale>
#include <filesystem>

#include "apps/trainer/system.h"

namespace cli {

// All text is UTF-8, whatever the system's code page is.
void PrepareProcess() {
  std::setlocale(LC_CTYPE, ".UTF8");
  SetConsoleOutputCP(CP_UTF8);
}

std::vector<std::string> Arguments(int /*argc*/, char** /*argv*/) {
  int count = 0;
  wchar_t** wide = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) {
    const std::u8string text = std::filesystem::path(wide[i]).u8string();
    arguments.emplace_back(text.begin(), text.end());
  }
  LocalFree(wide);
  return arguments;
}

// The physical cores, of the group of up to 64 logical ones that this process runs in.
size_t DefaultThreads() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(
      bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  DWORD_PTR allowed = 0, all = 0;
  if (!GetLogicalProcessorInformation(parts.data(), &bytes) ||
      !GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all))
    return 0;
  size_t cores = 0;
  for (const auto& part : parts) {
    if (part.Relationship == RelationProcessorCore && (part.ProcessorMask & allowed) != 0) ++cores;
  }
  return cores;
}

}  // namespace cli
