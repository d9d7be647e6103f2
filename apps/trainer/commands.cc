// The commands. They read flags and print; the library does everything else. Each is a header, so
// that the library is compiled once for all of them.

#include "commands.h"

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
#include "machine.h"
#include "merge.h"
#include "outcome.h"
#include "report.h"
#include "system.h"
#include "terminal.h"
#include "tokenize.h"
#include "train.h"

#ifdef CONTRAFLOW_WITH_MPI
#include "contraflow/train/mpi.h"
#endif

namespace cli {
namespace {

Outcome ListTargets() {
  for (const std::string& name : cf::Targets()) std::puts(name.c_str());
  return {{{"targets", cf::Targets()}}};
}

int Run(Flags flags) {
  Terminal terminal(/*may_draw=*/flags.job.communicator == nullptr);
  flags.host = &terminal;
  try {
    const Outcome outcome = RunCommand(flags);
    if (flags.json && Leads(flags)) std::puts(JsonText(outcome.figures).c_str());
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

Outcome RunCommand(const Flags& flags) {
  if (Leads(flags)) Warn(flags, flags.warnings);
  cf::Context ctx(ContextOptionsOf(flags));
  if (Leads(flags)) WarnOfSlowArithmetic(ctx, flags);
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
    case Command::kReport:
      return Report(ctx, flags);
    case Command::kMerge:
      return Merge(flags);
    case Command::kExport:
      return Export(ctx, flags);
    case Command::kTargets:
      break;
  }
  return ListTargets();
}

int Main(const std::vector<std::string>& arguments) {
  PrepareProcess();
  Flags flags;
  if (const std::optional<int> status = ParseFlags(arguments, flags)) return *status;
  return LaunchedRanks() != "1" ? RunOnRanks(flags) : Run(flags);
}

}  // namespace cli
