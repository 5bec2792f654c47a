#include "plan/errata.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/dtypes.hpp"

namespace gemmet::detail {
namespace {

using enum VendorLibrary;

bool is_among(const VendorKernel& kernel, std::initializer_list<std::int64_t> numbers) {
  return std::ranges::find(numbers, kernel.number) != numbers.end();
}

// cuBLASLt

bool has_untrusted_relu(const VendorKernel& kernel, const Problem& problem) {
  return problem.formula.activation.kind() == ActivationKind::relu && kernel.number >= 0 &&
         !is_among(kernel, {10, 11, 12, 13, 14, 16, 22, 43, 55, 63, 66});
}

// oneDNN and OpenBLAS

constexpr std::array table{
    Erratum{.id = "cublaslt-relu",
            .library = cublaslt,
            .applies = has_untrusted_relu,
            .effect = "may turn NaN into 0 in its ReLU",
            .source = "seen on an H100 with cuBLAS 13.1"},

    // oneDNN and OpenBLAS
};

}  // namespace

std::span<const Erratum> errata() { return table; }

const Erratum* find_erratum(const VendorKernel& kernel, const Problem& problem, Remedy remedy) {
  const auto* const found = std::ranges::find_if(table, [&](const Erratum& erratum) {
    return erratum.library == kernel.library && erratum.remedy == remedy &&
           erratum.versions.holds(kernel.version) &&
           erratum.architectures.holds(kernel.architecture) && erratum.applies(kernel, problem);
  });
  return found != table.end() ? found : nullptr;
}

std::string to_text(const Erratum& erratum) {
  return fmt::format("the kernel {} ({})", erratum.effect, erratum.id);
}

}  // namespace gemmet::detail
