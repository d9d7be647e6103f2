// What the command needs of POSIX or Windows, beyond the standard library.

#ifndef CONTRAFLOW_APPS_TRAINER_SYSTEM_H_
#define CONTRAFLOW_APPS_TRAINER_SYSTEM_H_

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#ifdef _WIN32
#include <io.h>
#else
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>
#endif

namespace cli {

inline constexpr int kFailure = 1;

// Arguments are UTF-8, which a path on Windows has to be told.
inline std::filesystem::path PathOf(const std::string& text) {
  return std::u8string(text.begin(), text.end());
}

#ifdef _WIN32

// In system_windows.cc, which keeps the macros of <windows.h> away from the library.
void PrepareProcess();
std::vector<std::string> Arguments(int argc, char** argv);
size_t DefaultThreads();

inline void Say(std::string_view text) {
  _write(2, text.data(), static_cast<unsigned>(text.size()));
}
inline bool InputIsTyped() { return _isatty(0) != 0; }
inline size_t TerminalColumns() { return 0; }

#else

// On the error stream. A signal handler may call it.
inline void Say(std::string_view text) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, text.data(), text.size());
}

inline bool InputIsTyped() { return isatty(STDIN_FILENO) != 0; }

// 0 unless the output is a terminal that can redraw a line.
inline size_t TerminalColumns() {
  const char* kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe)
  winsize size = {};
  if (kind != nullptr && std::string_view(kind) == "dumb") return 0;
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col != 0 ? size.ws_col : 80;
}

// Otherwise the first files to be opened would get their numbers, and what is meant for the
// terminal.
inline void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) == -1 && open("/dev/null", O_RDWR) != stream) std::_Exit(kFailure);
  }
}

// Reading a mapped file past its end raises this signal. Every output is safe from a kill.
inline void ReportShrunkenFile(int /*signal*/) {
  Say("contraflow: the file of the frozen weights has shrunk or become unreadable during the "
      "run\n");
  std::_Exit(kFailure);
}

inline void PrepareProcess() {
  OccupyClosedStreams();
  std::signal(SIGXFSZ, SIG_IGN);  // the failed write then reports which file grew too large
  std::signal(SIGBUS, ReportShrunkenFile);
}

// Without the program's name.
inline std::vector<std::string> Arguments(int argc, char** argv) {
  return {argv + std::min(argc, 1), argv + argc};
}

// 0 leaves it to the library.
inline size_t DefaultThreads() { return 0; }

#endif

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_SYSTEM_H_
