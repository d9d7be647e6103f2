// A matrix in hostile surroundings: NaN before it and between its rows, and a page that cannot be
// touched after it. Sanitizers do not see masked vector loads, but the page does.

#ifndef CONTRAFLOW_TESTS_SUPPORT_GUARDED_MATRIX_H_
#define CONTRAFLOW_TESTS_SUPPORT_GUARDED_MATRIX_H_

#ifdef _WIN32
// <windows.h> would bring its macros along.
extern "C" __declspec(dllimport) void* __stdcall VirtualAlloc(void*, unsigned long long,
                                                              unsigned long, unsigned long);
#else
#include <sys/mman.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <vector>

#include "contraflow/core/any_view.h"
#include "contraflow/core/error.h"

namespace contraflow::test {

// Elements that are filled with this byte are NaN in f32, bf16 and f16.
inline constexpr std::byte kPoison{0xFF};

class GuardedMatrix {
 public:
  // `gap` elements follow each row, the last one too. All elements start as NaN.
  GuardedMatrix(ElementType type, size_t rows, size_t cols, size_t gap) : end_(TakeRegion()) {
    const size_t bytes = rows * (cols + gap) * SizeOf(type);
    detail::Require(2 * bytes + kMargin <= kRegion, "GuardedMatrix: too large");
    view_ = AnyView(end_.get() - bytes, type, rows, cols, cols + gap);
    std::fill(begin(), end_.get(), kPoison);
  }

  AnyView view() const { return view_; }

  void Remember() { remembered_.assign(begin(), end_.get()); }
  void Restore() const { std::memcpy(begin(), remembered_.data(), remembered_.size()); }
  bool IsAsRemembered() const {
    return std::memcmp(begin(), remembered_.data(), remembered_.size()) == 0;
  }

  bool SurroundingsAreIntact() const {
    const auto poisoned = [](const std::byte* from, const std::byte* to) {
      return std::all_of(from, to, [](std::byte byte) { return byte == kPoison; });
    };
    for (size_t row = 0; row < view_.rows(); ++row) {
      if (!poisoned(view_.address(row, view_.cols()), view_.address(row + 1))) return false;
    }
    return poisoned(begin(), view_.data());
  }

 private:
  static constexpr size_t kMargin = 256;
  static constexpr size_t kRegion = size_t{16} << 20;
  static constexpr size_t kLargestPage = size_t{64} << 10;

  // Mapping is slow, so regions are used again.
  static std::vector<std::byte*>& SpareRegions() {
    static std::vector<std::byte*> regions;
    return regions;
  }
  struct GiveBack {
    void operator()(std::byte* end) const { SpareRegions().push_back(end); }
  };

  static std::byte* TakeRegion() {
    if (!SpareRegions().empty()) {
      std::byte* end = SpareRegions().back();
      SpareRegions().pop_back();
      return end;
    }
#ifdef _WIN32
    constexpr unsigned long kCommit = 0x1000, kReserve = 0x2000, kNoAccess = 1, kReadWrite = 4;
    void* region = VirtualAlloc(nullptr, kRegion + kLargestPage, kReserve, kNoAccess);
    detail::Require(
        region != nullptr && VirtualAlloc(region, kRegion, kCommit, kReadWrite) != nullptr,
        "GuardedMatrix: cannot map memory");
#else
    void* region =
        mmap(nullptr, kRegion + kLargestPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    detail::Require(region != MAP_FAILED && mprotect(region, kRegion, PROT_READ | PROT_WRITE) == 0,
                    "GuardedMatrix: cannot map memory");
#endif
    return static_cast<std::byte*>(region) + kRegion;
  }

  std::byte* begin() const { return view_.data() - kMargin; }

  std::unique_ptr<std::byte, GiveBack> end_;
  AnyView view_;
  std::vector<std::byte> remembered_;
};

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_SUPPORT_GUARDED_MATRIX_H_
