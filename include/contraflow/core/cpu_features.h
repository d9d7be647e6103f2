// What we need to know of the CPU beyond Highway's choice of a target.

#ifndef CONTRAFLOW_CORE_CPU_FEATURES_H_
#define CONTRAFLOW_CORE_CPU_FEATURES_H_

#include <cstddef>

#if defined(__linux__)
#include <unistd.h>
#endif

// Older compilers cannot assemble the instruction.
#if defined(__x86_64__) && (defined(__clang__) ? __clang_major__ >= 13 : __GNUC__ >= 11)
#define CONTRAFLOW_DETAIL_AVX_VNNI 1
#include <cpuid.h>
#else
#define CONTRAFLOW_DETAIL_AVX_VNNI 0
#endif

namespace contraflow::detail {

inline bool HasAvxVnni() {
#if CONTRAFLOW_DETAIL_AVX_VNNI
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0 || eax < 1) return false;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  return (eax >> 4 & 1) != 0;
#else
  return false;
#endif
}

// Zero if the system does not say.
inline size_t SecondLevelCacheBytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const auto bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0)
    return static_cast<size_t>(bytes);
#endif
  return 0;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_CPU_FEATURES_H_
