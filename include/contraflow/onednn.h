// Products on oneDNN 3, which reaches Intel's AMX and Arm's matrix instructions. Link
// contraflow::onednn, and give it to a context:
//
//   cf::Context ctx({.matrix_library = cf::OneDnn()});

#ifndef CONTRAFLOW_ONEDNN_H_
#define CONTRAFLOW_ONEDNN_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "contraflow/core/buffer.h"
#include "contraflow/core/matrix_library.h"
#include "oneapi/dnnl/dnnl.hpp"

#if __has_include(<omp.h>)
#include <omp.h>
#else
// clang often comes without that header, while oneDNN brings the library.
extern "C" int omp_get_max_threads();              // NOLINT(readability-identifier-naming)
extern "C" void omp_set_num_threads(int threads);  // NOLINT(readability-identifier-naming)
#endif

namespace contraflow {

namespace detail {

// oneDNN would otherwise start a team of OpenMP threads from each of ours.
class OneDnnAlone {
 public:
  OneDnnAlone(const OneDnnAlone&) = delete;
  OneDnnAlone& operator=(const OneDnnAlone&) = delete;
#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP
  OneDnnAlone() { omp_set_num_threads(1); }
  ~OneDnnAlone() { omp_set_num_threads(callers_); }

 private:
  int callers_ = omp_get_max_threads();
#else
  static_assert(DNNL_CPU_RUNTIME == DNNL_RUNTIME_SEQ,
                "oneDNN must be built for OpenMP or for one thread");
  OneDnnAlone() = default;
#endif
};

class OneDnnWorker final : public GemmWorker {
 public:
  void Multiply(const Gemm& gemm) override {
    [[maybe_unused]] const OneDnnAlone alone;
    try {
      const Plan& plan = PlanFor(gemm);
      scale_ = gemm.scale;
      plan.arguments.at(DNNL_ARG_SRC).set_data_handle(const_cast<std::byte*>(gemm.a.stored.data()));
      plan.arguments.at(DNNL_ARG_WEIGHTS)
          .set_data_handle(const_cast<std::byte*>(gemm.b.stored.data()));
      plan.arguments.at(DNNL_ARG_DST).set_data_handle(gemm.out.data());
      scratch_.Reserve(plan.scratch_bytes);
      plan.arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch_.data());
      plan.matmul.execute(stream_, plan.arguments);
      stream_.wait();
    } catch (const dnnl::error& error) {
      failure = error.what();  // a literal
    } catch (const std::exception&) {
      failure = "out of memory";
    }
  }

  // The name of the code that oneDNN has for a product of this type; empty if it has none.
  std::string Implementation(ElementType type) const {
    constexpr size_t kSide = 256;
    const AnyConstView operand(nullptr, type, kSide, kSide, kSide);
    const dnnl::matmul::primitive_desc found =
        Describe({.a = {operand},
                  .b = {operand},
                  .out = AnyView(nullptr, ElementType::kF32, kSide, kSide, kSide)},
                 /*allow_empty=*/true);
    return found ? found.impl_info_str() : "";
  }

 private:
  static constexpr size_t kMostPlans = 512;

  struct Plan {
    dnnl::matmul matmul;
    std::unordered_map<int, dnnl::memory> arguments;
    size_t scratch_bytes;
  };

  static dnnl::memory::desc Layout(const GemmOperand& operand) {
    const auto rows = static_cast<int64_t>(operand.stored.rows()),
               cols = static_cast<int64_t>(operand.stored.cols());
    const auto stride = std::max(static_cast<int64_t>(operand.stored.stride()), cols);
    const auto type = operand.stored.type() == ElementType::kBF16 ? dnnl::memory::data_type::bf16
                                                                  : dnnl::memory::data_type::f32;
    if (operand.transposed) return {{cols, rows}, type, dnnl::memory::dims{1, stride}};
    return {{rows, cols}, type, dnnl::memory::dims{stride, 1}};
  }

  dnnl::matmul::primitive_desc Describe(const Gemm& gemm, bool allow_empty) const {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (gemm.scale != 1) attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 0);
    if (gemm.adds) {
      dnnl::post_ops sum;
      sum.append_sum();
      attributes.set_post_ops(sum);
    }
    return {engine_, Layout(gemm.a), Layout(gemm.b), Layout({gemm.out}), attributes, allow_empty};
  }

  const Plan& PlanFor(const Gemm& gemm) {
    const Key key = {gemm.out.rows(),
                     gemm.out.cols(),
                     gemm.depth(),
                     gemm.a.stored.stride(),
                     gemm.b.stored.stride(),
                     gemm.out.stride(),
                     SizeOf(gemm.a.stored.type()),
                     gemm.a.transposed,
                     gemm.b.transposed,
                     gemm.adds,
                     gemm.scale != 1};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;

    const dnnl::matmul::primitive_desc described = Describe(gemm, /*allow_empty=*/false);
    const auto borrowed = [&](const dnnl::memory::desc& layout) {
      return dnnl::memory(layout, engine_, DNNL_MEMORY_NONE);
    };
    Plan plan = {.matmul = dnnl::matmul(described),
                 .arguments = {{DNNL_ARG_SRC, borrowed(described.src_desc())},
                               {DNNL_ARG_WEIGHTS, borrowed(described.weights_desc())},
                               {DNNL_ARG_DST, borrowed(described.dst_desc())},
                               {DNNL_ARG_SCRATCHPAD, borrowed(described.scratchpad_desc())}},
                 .scratch_bytes = described.scratchpad_desc().get_size()};
    if (gemm.scale != 1) {
      plan.arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] = dnnl::memory(
          {{1}, dnnl::memory::data_type::f32, dnnl::memory::format_tag::a}, engine_, &scale_);
    }
    if (plans_.size() == kMostPlans) plans_.clear();
    return plans_.emplace(key, std::move(plan)).first->second;
  }

  using Key = std::array<size_t, 11>;

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, Plan> plans_;
  Buffer scratch_;
  float scale_ = 1;
};

}  // namespace detail

inline MatrixLibrary OneDnn() {
  const std::string for_bf16 = detail::OneDnnWorker().Implementation(ElementType::kBF16);
  const auto names = [&](std::string_view part) {
    return for_bf16.find(part) != std::string::npos;
  };
  return MatrixLibrary({.name = "onednn",
                        .make_worker = []() -> std::unique_ptr<detail::GemmWorker> {
                          return std::make_unique<detail::OneDnnWorker>();
                        },
                        .takes_bf16 = !for_bf16.empty() && !names("ref"),
                        // On Arm, it reaches those instructions through Arm's Compute Library.
                        .has_bf16_unit = names("amx") || names("acl")});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_ONEDNN_H_
