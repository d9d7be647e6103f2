// The type of the lists in options. It is a span, but one that is made from a temporary vector
// keeps that vector, so `const Pass pass = {ctx, workspace, PackedSegments(lengths)}` is safe.

#ifndef CONTRAFLOW_CORE_KEEPING_SPAN_H_
#define CONTRAFLOW_CORE_KEEPING_SPAN_H_

#include <atomic>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "hwy/base.h"

namespace contraflow::detail {

// Copies share the kept vector and never allocate.
template <class T>
class KeepingSpan : public std::span<const T> {
  using Span = std::span<const T>;

 public:
  using Span::Span;
  constexpr KeepingSpan() noexcept = default;
  // NOLINTBEGIN(google-explicit-constructor): it takes whatever a span takes
  constexpr KeepingSpan(Span borrowed) noexcept : Span(borrowed) {}
  KeepingSpan(std::vector<T>&& temporary) : kept_(new Kept{std::move(temporary)}) {
    Span::operator=(kept_->elements);
  }
  // NOLINTEND(google-explicit-constructor)

  constexpr KeepingSpan(const KeepingSpan& other) noexcept
      : Span(static_cast<const Span&>(other)), kept_(other.kept_) {
    if (kept_ != nullptr) ++kept_->owners;
  }
  constexpr KeepingSpan& operator=(KeepingSpan other) noexcept {
    Span::operator=(other);
    // A span without a vector of its own may be a part of the one that is kept here.
    if (other.kept_ != nullptr) std::swap(kept_, other.kept_);
    return *this;
  }
  constexpr ~KeepingSpan() {
    if (kept_ != nullptr) Release(kept_);
  }

 private:
  // Counted by hand, because a shared_ptr member would rule out constexpr options.
  struct Kept {
    std::vector<T> elements;
    std::atomic<size_t> owners = 1;
  };

  // Out of line, or g++ takes the second of two releases for a use after free.
  HWY_NOINLINE static void Release(Kept* kept) {
    if (--kept->owners == 0) delete kept;
  }

  Kept* kept_ = nullptr;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_KEEPING_SPAN_H_
