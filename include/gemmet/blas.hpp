#pragma once

// BLAS over views of any strides, real and complex. To transpose or conjugate an operand, pass
// `a.t()`, `a.h()` or `x.conj()`.
//
// Level 1, from asum to swap, takes arrays of any rank, and x and y have one shape. Operands whose
// dimensions do not coalesce into one are staged through the workspace. In levels 2 and 3 a vector
// has one dimension, and a matrix two.
//
// A reduction that returns its result synchronises the stream. One that writes it to a view of one
// element does not, and can be captured. That view has x's dtype, or f32 for f16 and bf16; for asum
// and nrm2 it is real.

#include <complex>
#include <concepts>
#include <cstdint>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/scalar.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet::blas {

/// The sum of |real part| + |imaginary part|.
GEMMET_API double asum(Context& ctx, const ConstView& x);
GEMMET_API void asum(Context& ctx, const ConstView& x, const View& result);

/// The Euclidean norm. No square in it overflows or underflows.
GEMMET_API double nrm2(Context& ctx, const ConstView& x);
GEMMET_API void nrm2(Context& ctx, const ConstView& x, const View& result);

/// The index of the first NaN, or else of the first largest |real| + |imaginary|. It counts from 0,
/// in row-major order of x's shape, whatever the strides.
GEMMET_API std::optional<std::int64_t> iamax(Context& ctx, const ConstView& x);
/// `result` is i64. It gets -1 if x is empty.
GEMMET_API void iamax(Context& ctx, const ConstView& x, const View& result);

/// What `dot` can return.
template <class T>
concept Number = std::same_as<T, double> || std::same_as<T, std::complex<double>>;

/// The sum of x[i] y[i]. For complex vectors, call `dot<std::complex<double>>`.
template <Number Result = double>
GEMMET_API Result dot(Context& ctx, const ConstView& x, const ConstView& y);
GEMMET_API void dot(Context& ctx, const ConstView& x, const ConstView& y, const View& result);

/// The sum of conj(x[i]) y[i].
GEMMET_API std::complex<double> dotc(Context& ctx, const ConstView& x, const ConstView& y);
GEMMET_API void dotc(Context& ctx, const ConstView& x, const ConstView& y, const View& result);

/// y += alpha x
GEMMET_API void axpy(Context& ctx, const Scalar& alpha, const ConstView& x, const View& y);
/// x *= alpha. By 0 it still multiplies, so NaN stays.
GEMMET_API void scal(Context& ctx, const Scalar& alpha, const View& x);
/// y = x
GEMMET_API void copy(Context& ctx, const ConstView& x, const View& y);
/// Exchanges the elements of x and y.
GEMMET_API void swap(Context& ctx, const View& x, const View& y);

struct GemvOptions {
  Scalar alpha = 1;
  /// With beta 0, y is not read.
  Scalar beta = 0;
};

/// y = alpha a x + beta y
GEMMET_API void gemv(Context& ctx, const ConstView& a, const ConstView& x, const View& y,
                     const GemvOptions& options = {});

struct GerOptions {
  Scalar alpha = 1;
};

/// a += alpha x y^T
GEMMET_API void ger(Context& ctx, const ConstView& x, const ConstView& y, const View& a,
                    const GerOptions& options = {});

/// BLAS's `uplo`, of the view as it is passed. The other triangle is neither read nor written.
enum class Triangle : std::uint8_t { lower = 0, upper = 1 };

struct SyrkOptions {
  Triangle triangle = Triangle::lower;
  Scalar alpha = 1;
  /// With beta 0, c is not read.
  Scalar beta = 0;
};

/// One triangle of c = alpha a a^T + beta c, in f32, f64, c64 or c128.
GEMMET_API void syrk(Context& ctx, const ConstView& a, const View& c,
                     const SyrkOptions& options = {});

/// Whether the triangular matrix is the left or the right factor.
enum class Side : std::uint8_t { left = 0, right = 1 };

struct TrsmOptions {
  Side side = Side::left;
  Triangle triangle = Triangle::lower;
  /// Whether a's diagonal counts as ones, and is not read.
  bool unit_diagonal = false;
  Scalar alpha = 1;
};

/// Overwrites b with the x of a x = alpha b (left) or x a = alpha b (right), in f32, f64, c64 or
/// c128.
GEMMET_API void trsm(Context& ctx, const ConstView& a, const View& b,
                     const TrsmOptions& options = {});

}  // namespace gemmet::blas
