// Denormals cost some CPUs a hundred cycles each, and threads may differ in rounding mode. Kernels
// therefore run in one fixed mode. The standard library has no way to flush denormals.

#ifndef CONTRAFLOW_CORE_FLOAT_MODE_H_
#define CONTRAFLOW_CORE_FLOAT_MODE_H_

#include <cstdint>

#if defined(_M_X64) && !defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace contraflow::detail {

// Rounds to nearest, masks exceptions and flushes denormals to zero, until it is destroyed.
class KernelFloatMode {
 public:
  KernelFloatMode() : callers_(Read()) { Write(kKernelMode); }
  ~KernelFloatMode() { Write(callers_); }
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;

 private:
#if defined(__MINGW64__) && defined(__x86_64__)
  // Its elementary functions run on the x87 unit, which has a mode of its own.
  struct Mode {
    uint32_t sse;
    uint16_t x87;
  };
  static constexpr Mode kKernelMode = {0x9FC0, 0x037F};
  static Mode Read() {
    Mode mode = {};
    __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(mode.sse), "=m"(mode.x87));
    return mode;
  }
  static void Write(Mode mode) {
    __asm__ volatile("ldmxcsr %0; fldcw %1" : : "m"(mode.sse), "m"(mode.x87) : "memory");
  }
#elif defined(__x86_64__)
  using Mode = uint32_t;
  static constexpr Mode kKernelMode = 0x9FC0;
  static Mode Read() {
    Mode mode = 0;
    __asm__ volatile("stmxcsr %0" : "=m"(mode));
    return mode;
  }
  static void Write(Mode mode) { __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(_M_X64)
  using Mode = uint32_t;
  static constexpr Mode kKernelMode = 0x9FC0;
  static Mode Read() { return _mm_getcsr(); }
  static void Write(Mode mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  using Mode = uint64_t;
  static constexpr Mode kKernelMode = Mode{1} << 24;
  static Mode Read() {
    Mode mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Write(Mode mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = uint32_t;
  static constexpr Mode kKernelMode = 0;
  static Mode Read() { return 0; }
  static void Write(Mode /*mode*/) {}
#endif

  Mode callers_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_FLOAT_MODE_H_
