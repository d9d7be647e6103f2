// How the command chooses its threads and its kernel, and how it names them.

#ifndef CONTRAFLOW_APPS_TRAINER_MACHINE_H_
#define CONTRAFLOW_APPS_TRAINER_MACHINE_H_

#include <string>

#include "contraflow/core/context.h"
#include "contraflow/simd/args/peak.h"
#include "contraflow/simd/launch.h"
#include "flags.h"
#include "matrix_libraries.h"
#include "outcome.h"
#include "system.h"

namespace cli {

inline cf::ContextOptions ContextOptionsOf(const Flags& flags) {
  cf::ContextOptions options = flags.context;
  if (options.threads == 0) options.threads = DefaultThreads();
  // Whoever names a target or a method means our own kernels.
  if (flags.kernel != "auto") {
    options.matrix_library = MatrixLibraryNamed(flags.kernel);
  } else if (options.target.empty() && options.bf16_method == cf::Bf16Method::kAuto) {
    options.matrix_library = UsualMatrixLibrary(flags.job.precision);
  }
  return options;
}

inline cf::detail::Instruction OwnInstruction(cf::Context& ctx, cf::Precision precision) {
  auto found = cf::detail::Instruction::kMulAdd;
  Launch(ctx, "Instruction", cf::detail::InstructionArgs{{}, precision, &found});
  return found;
}

inline const char* Describe(cf::detail::Instruction instruction) {
  switch (instruction) {
    case cf::detail::Instruction::kMulAdd:
      return "f32 multiply-add";
    case cf::detail::Instruction::kBf16Dot:
      return "bf16 dot product";
    case cf::detail::Instruction::kInt16Pairs:
      return "pairs of int16";
    case cf::detail::Instruction::kInt8Dot:
      return "int8 dot product";
  }
  cf::detail::Unreachable();
}

inline std::string MachineText(const cf::Context& ctx) {
  return cf::detail::Concat(ctx.target(), ", kernel ", ctx.matrix_library().name(), ", threads ",
                            ctx.threads());
}

inline void WarnOfSlowArithmetic(cf::Context& ctx, const Flags& flags) {
  using cf::detail::Concat;
  const cf::detail::ContextState& state = StateOf(ctx);
  if (flags.job.precision == cf::Precision::kInt8 &&
      (state.target & cf::detail::kInt8FastTargets) == 0) {
    Warn(flags,
         Concat(
             "the SIMD target ", ctx.target(),
             " has no int8 dot product, so on most such CPUs int8 is slower than --precision f32"));
  }
  if (flags.job.precision == cf::Precision::kF32 || state.bf16_method != cf::Bf16Method::kDot)
    return;
  if (OwnInstruction(ctx, cf::Precision::kBF16) != cf::detail::Instruction::kBf16Dot) {
    Warn(flags, Concat("the SIMD target ", ctx.target(),
                       " has no bf16 dot product, so --bf16-method dot widens to f32"));
  } else if (!state.gemm_workers.empty() && !state.library.takes_bf16) {
    Warn(flags, Concat("the kernel ", state.library.name,
                       " takes no bf16, so --bf16-method dot widens to f32"));
  }
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_MACHINE_H_
