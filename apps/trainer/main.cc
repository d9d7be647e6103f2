// The `contraflow` command. It parses flags and prints; the library does everything else.
// The commands are headers, so that the library is compiled once for all of them.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "bench.h"
#include "chat.h"
#include "classify.h"
#include "contraflow/core/context.h"
#include "contraflow/io/printable.h"
#include "embed.h"
#include "evaluate.h"
#include "export.h"
#include "flags.h"
#include "generate.h"
#include "merge.h"
#include "outcome.h"
#include "tokenize.h"
#include "train.h"

#ifdef CONTRAFLOW_WITH_MPI
#include "contraflow/train/mpi.h"
#endif

namespace cli {
namespace {

constexpr int kFailure = 1;

Outcome ListTargets() {
  for (const std::string& name : cf::Targets()) std::puts(name.c_str());
  return {{{"targets", cf::Targets()}}};
}

void WarnIfInt8IsSlow(cf::Context& ctx, const Flags& flags) {
  const bool fast = (StateOf(ctx).target & cf::detail::kInt8FastTargets) != 0;
  if (flags.job.precision != cf::Precision::kInt8 || fast || !Leads(flags)) return;
  Warn(cf::detail::Concat("the SIMD target ", ctx.target(),
                          " has no int8 dot product, so on most such CPUs int8 is slower than "
                          "--precision f32"));
}

Outcome Dispatch(const Flags& flags) {
  cf::Context ctx(flags.context);
  WarnIfInt8IsSlow(ctx, flags);
  switch (flags.command) {
    case Command::kTrain:
      return Train(ctx, flags);
    case Command::kEval:
    case Command::kGrad:
      return Evaluate(ctx, flags);
    case Command::kTokenize:
      return Tokenize(flags);
    case Command::kChat:
      return Chat(ctx, flags);
    case Command::kClassify:
      return Classify(ctx, flags);
    case Command::kEmbed:
      return Embed(ctx, flags);
    case Command::kGenerate:
      return Generate(ctx, flags);
    case Command::kBench:
      return Bench(ctx, flags);
    case Command::kMerge:
      return Merge(flags);
    case Command::kExport:
      return Export(ctx, flags);
    case Command::kTargets:
      break;
  }
  return ListTargets();
}

int Run(const Flags& flags) {
  try {
    if (Leads(flags)) Warn(flags.warnings);
    const Outcome outcome = Dispatch(flags);
    if (flags.json && Leads(flags)) {
      std::puts(outcome.figures.dump(-1, ' ', true, Json::error_handler_t::replace).c_str());
    }
    if (std::fflush(stdout) == 0 || outcome.status != 0) return outcome.status;
    std::perror("contraflow: standard output");
  } catch (const std::bad_alloc&) {
    std::fputs("contraflow: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "contraflow: %s\n", cf::io::Printable(error.what()).c_str());
  }
  return kFailure;
}

// How many processes mpirun, mpiexec or srun says that it has started. Starting MPI to ask would
// slow every other call.
std::string LaunchedRanks() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists yet
  const char* ranks = std::getenv("OMPI_COMM_WORLD_SIZE");
  if (ranks == nullptr) ranks = std::getenv("PMI_SIZE");
  if (ranks == nullptr && std::getenv("PMIX_RANK") != nullptr) ranks = std::getenv("SLURM_NTASKS");
  // NOLINTEND(concurrency-mt-unsafe)
  return ranks != nullptr ? ranks : "1";
}

// Otherwise the first files to be opened would get their numbers, and what is meant for the
// terminal.
void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) == -1 && open("/dev/null", O_RDWR) != stream) std::_Exit(kFailure);
  }
}

// Reading a mapped file past its end raises this signal. Every output is safe from a kill.
void ReportShrunkenFile(int /*signal*/) {
  constexpr std::string_view kMessage =
      "contraflow: the file of the frozen weights has shrunk or become unreadable during the run\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  std::_Exit(kFailure);
}

#ifdef CONTRAFLOW_WITH_MPI
[[noreturn]] void EndAllRanks(cf::MpiCommunicator& world, const std::string& cause) {
  std::fprintf(stderr, "contraflow: %s\n", cf::io::Printable(cause).c_str());
  world.Abort(kFailure);
}

int RunOnRanks(Flags flags) {
  const std::string launched = LaunchedRanks();
  cf::MpiCommunicator world;
  if (world.ranks() == 1) {
    EndAllRanks(world,
                "the launcher started " + launched + " ranks, but MPI counts 1, so each would " +
                    "work alone; use the launcher of the MPI that contraflow was built with");
  }
  Command first = flags.command;
  world.Broadcast(std::as_writable_bytes(std::span(&first, 1)));
  if (first != flags.command)
    EndAllRanks(world, "ranks must agree, but they run different commands");

  flags.job.communicator = &world;
  if (flags.context.threads == 0) flags.context.threads = world.cores();
  const bool shared = flags.command == Command::kTrain || flags.command == Command::kEval ||
                      flags.command == Command::kGrad;
  if (!shared && !Leads(flags)) return 0;
  const int status = Run(flags);
  if (status == kFailure) world.Abort(status);
  return status;
}
#else
int RunOnRanks(const Flags& /*flags*/) {
  std::fputs("contraflow: this build has no MPI, so it cannot run as several ranks\n", stderr);
  return kFailure;
}
#endif

}  // namespace
}  // namespace cli

int main(int argc, char** argv) {
  cli::OccupyClosedStreams();
  cli::Flags flags;
  if (const std::optional<int> status = cli::ParseFlags(argc, argv, flags)) return *status;
#ifdef SIGXFSZ
  std::signal(SIGXFSZ, SIG_IGN);  // the failed write then reports which file grew too large
#endif
  std::signal(SIGBUS, cli::ReportShrunkenFile);
  return cli::LaunchedRanks() != "1" ? cli::RunOnRanks(flags) : cli::Run(flags);
}
