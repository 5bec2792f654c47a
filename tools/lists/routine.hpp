#pragma once

#include <compare>
#include <cstdint>
#include <gemmet/layout.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace gemmet::tools {

/// A BLAS routine. Matrices are column-major and packed, and a triangle is the lower one.
struct Routine {
  enum class Name : std::uint8_t {
    asum,
    nrm2,
    iamax,
    dot,
    dotc,
    axpy,
    scal,
    swap,
    copy,
    gemv,
    ger,
    syrk,
    trsm
  };

  Name name = Name::asum;
  /// The length of a vector; or the columns of gemv's and ger's a and trsm's b, and syrk's order.
  std::int64_t n = 1;
  /// The rows of those matrices; or the columns of syrk's a.
  std::int64_t m = 1;
  std::int64_t increment = 1;
  /// Elements from an aligned address to each operand.
  std::int64_t offset = 0;

  bool is_level_1() const { return name <= Name::copy; }
  /// Whether out's earlier values count, or must be kept.
  bool reads_out() const { return name >= Name::axpy && name != Name::copy && name != Name::gemv; }
  auto operator<=>(const Routine&) const = default;
};

/// Throws InvalidArgument.
Routine::Name parse_routine(std::string_view name);
std::string_view to_string(Routine::Name name);

/// The operands' logical layouts. Those that a workload has no use for are empty.
struct WorkloadLayouts {
  Layout a;
  Layout b;
  Layout bias;
  Layout out;
  /// Where it is not like out.
  std::optional<Layout> residual = std::nullopt;
  std::optional<Layout> a_scale = std::nullopt;
  std::optional<Layout> b_scale = std::nullopt;
};

/// swap's two vectors are the rows of out.
WorkloadLayouts layouts_of(const Routine& routine, DType dtype);
/// Real multiplications and additions.
double operation_count(const Routine& routine, DType dtype);
/// The least that must be read and written.
double bytes_moved(const Routine& routine, DType dtype);

}  // namespace gemmet::tools
