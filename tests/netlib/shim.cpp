// BLAS's Fortran names over gemmet's public API, for netlib's test programs to be run on.
// GEMMET_TEST_DEVICE names the device. As the program ends, the calls of each name are printed.

#include <cstdlib>
#include <gemmet/gemmet.hpp>
#include <iostream>
#include <list>
#include <map>

namespace {

using namespace gemmet;
using Int = const int*;
using Letter = const char*;

class Tally {
 public:
  Tally() = default;
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally() {
    for (const auto& [name, count] : counts_) {
      std::cerr << "gemmet ran " << name << ' ' << count << '\n';
    }
  }
  void add(std::string_view name) { ++counts_[name]; }

 private:
  std::map<std::string_view, int> counts_;
} tally;

Context& context() {
  const char* const name = secure_getenv("GEMMET_TEST_DEVICE");
  return default_context(Device::parse(name != nullptr ? name : "cpu"));
}

/// The operands of one call. On a GPU each is mirrored with its gaps, so stray writes come back.
class Call {
 public:
  explicit Call(std::string_view name) { tally.add(name); }

  template <class T>
  View vector(const T* data, int n, int step) {
    const std::int64_t size = std::max(n, 0);
    return place(data, {dtype_of<T>, {size}, {step}}, step < 0 && n > 0 ? (1 - size) * step : 0);
  }

  /// op(matrix), which has these rows and columns.
  template <class T>
  View matrix(const T* data, int rows, int columns, int leading, char op = 'N') {
    if (op == 'N') return place(data, {dtype_of<T>, {rows, columns}, {1, leading}}, 0);
    const View turned = place(data, {dtype_of<T>, {rows, columns}, {leading, 1}}, 0);
    return op == 'C' ? turned.conj() : turned;
  }

  void bring_back() {
    for (const auto& [host, mirror] : mirrors_) ctx.download(mirror, host);
  }

  Context& ctx = context();

 private:
  View place(const void* data, const Layout& layout, std::int64_t first) {
    const std::size_t bytes = layout.span_bytes();
    const View host{Device::cpu(), const_cast<void*>(data), bytes, {DType::u8, {bytes}}};
    if (ctx.device() == Device::cpu()) return {Device::cpu(), host.data(), bytes, layout, first};
    Tensor& mirror = mirrors_.emplace_back(host, ctx.upload(host)).second;
    return {ctx.device(), mirror.data(), bytes, layout, first};
  }

  std::list<std::pair<View, Tensor>> mirrors_;
};

template <class T>
T inner(Call call, Int n, const T* x, Int incx, const T* y, Int incy, bool conjugates) {
  const View xs = call.vector(x, *n, *incx);
  const View ys = call.vector(y, *n, *incy);
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(blas::dot(call.ctx, xs, ys));
  } else {
    return T{conjugates ? blas::dotc(call.ctx, xs, ys)
                        : blas::dot<std::complex<double>>(call.ctx, xs, ys)};
  }
}

template <class T>
void outer(Call call, Int m, Int n, const T* alpha, const T* x, Int incx, const T* y, Int incy,
           T* a, Int lda, bool conjugates) {
  const View ys = call.vector(y, *n, *incy);
  blas::ger(call.ctx, call.vector(x, *m, *incx), conjugates ? ys.conj() : ys,
            call.matrix(a, *m, *n, *lda), {*alpha});
  call.bring_back();
}

blas::Triangle triangle(bool is_upper) {
  return is_upper ? blas::Triangle::upper : blas::Triangle::lower;
}

}  // namespace

// A std::complex comes back in the registers that Fortran expects.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wreturn-type-c-linkage"
#endif

// p is the type's letter, and q the prefix of the routines with a real result.
#define GEMMET_ROUTINES(p, q, T, Real)                                                             \
  Real q##asum_(Int n, const T* x, Int incx) {                                                     \
    Call call{__func__};                                                                           \
    return static_cast<Real>(blas::asum(call.ctx, call.vector(x, *n, *incx)));                     \
  }                                                                                                \
  Real q##nrm2_(Int n, const T* x, Int incx) {                                                     \
    Call call{__func__};                                                                           \
    return static_cast<Real>(blas::nrm2(call.ctx, call.vector(x, *n, *incx)));                     \
  }                                                                                                \
  int i##p##amax_(Int n, const T* x, Int incx) {                                                   \
    Call call{__func__};                                                                           \
    return static_cast<int>(blas::iamax(call.ctx, call.vector(x, *n, *incx)).value_or(-1) + 1);    \
  }                                                                                                \
  void p##axpy_(Int n, const T* alpha, const T* x, Int incx, T* y, Int incy) {                     \
    Call call{__func__};                                                                           \
    blas::axpy(call.ctx, *alpha, call.vector(x, *n, *incx), call.vector(y, *n, *incy));            \
    call.bring_back();                                                                             \
  }                                                                                                \
  void p##scal_(Int n, const T* alpha, T* x, Int incx) {                                           \
    Call call{__func__};                                                                           \
    blas::scal(call.ctx, *alpha, call.vector(x, *n, *incx));                                       \
    call.bring_back();                                                                             \
  }                                                                                                \
  void p##copy_(Int n, const T* x, Int incx, T* y, Int incy) {                                     \
    Call call{__func__};                                                                           \
    /* Under an increment of 0 the last element stays. gemmet refuses such an output. */           \
    const View xs = call.vector(x, *n, *incx);                                                     \
    const View ys = call.vector(y, *n, *incy);                                                     \
    const int first = *incy == 0 ? std::max(*n - 1, 0) : 0;                                        \
    blas::copy(call.ctx, xs.slice(0, first, *n), ys.slice(0, first, *n));                          \
    call.bring_back();                                                                             \
  }                                                                                                \
  void p##swap_(Int n, T* x, Int incx, T* y, Int incy) {                                           \
    Call call{__func__};                                                                           \
    blas::swap(call.ctx, call.vector(x, *n, *incx), call.vector(y, *n, *incy));                    \
    call.bring_back();                                                                             \
  }                                                                                                \
  void p##gemv_(Letter op, Int m, Int n, const T* alpha, const T* a, Int lda, const T* x,          \
                Int incx, const T* beta, T* y, Int incy) {                                         \
    Call call{__func__};                                                                           \
    if (*m == 0 || *n == 0) return; /* BLAS then leaves y unscaled, unlike its own gemm. */        \
    const auto [rows, columns] = *op == 'N' ? std::pair{*m, *n} : std::pair{*n, *m};               \
    blas::gemv(call.ctx, call.matrix(a, rows, columns, *lda, *op), call.vector(x, columns, *incx), \
               call.vector(y, rows, *incy), {*alpha, *beta});                                      \
    call.bring_back();                                                                             \
  }                                                                                                \
  void p##gemm_(Letter op_a, Letter op_b, Int m, Int n, Int k, const T* alpha, const T* a,         \
                Int lda, const T* b, Int ldb, const T* beta, T* c, Int ldc) {                      \
    Call call{__func__};                                                                           \
    matmul(call.ctx, call.matrix(a, *m, *k, *lda, *op_a), call.matrix(b, *k, *n, *ldb, *op_b),     \
           call.matrix(c, *m, *n, *ldc), {*alpha, *beta});                                         \
    call.bring_back();                                                                             \
  }                                                                                                \
  void p##syrk_(Letter fill, Letter op, Int n, Int k, const T* alpha, const T* a, Int lda,         \
                const T* beta, T* c, Int ldc) {                                                    \
    Call call{__func__};                                                                           \
    blas::syrk(call.ctx, call.matrix(a, *n, *k, *lda, *op), call.matrix(c, *n, *n, *ldc),          \
               {triangle(*fill == 'U'), *alpha, *beta});                                           \
    call.bring_back();                                                                             \
  }                                                                                                \
  void p##trsm_(Letter side, Letter fill, Letter op, Letter diagonal, Int m, Int n,                \
                const T* alpha, const T* a, Int lda, T* b, Int ldb) {                              \
    Call call{__func__};                                                                           \
    const int order = *side == 'L' ? *m : *n;                                                      \
    blas::trsm(call.ctx, call.matrix(a, order, order, *lda, *op), call.matrix(b, *m, *n, *ldb),    \
               {*side == 'L' ? blas::Side::left : blas::Side::right,                               \
                triangle((*fill == 'U') == (*op == 'N')), *diagonal == 'U', *alpha});              \
    call.bring_back();                                                                             \
  }

// `suffix` is nothing for a real type, and u or c for a complex one.
#define GEMMET_PRODUCTS(p, suffix, T, conjugates)                                                  \
  T p##dot##suffix##_(Int n, const T* x, Int incx, const T* y, Int incy) {                         \
    return inner(Call{__func__}, n, x, incx, y, incy, conjugates);                                 \
  }                                                                                                \
  void p##ger##suffix##_(Int m, Int n, const T* alpha, const T* x, Int incx, const T* y, Int incy, \
                         T* a, Int lda) {                                                          \
    outer(Call{__func__}, m, n, alpha, x, incx, y, incy, a, lda, conjugates);                      \
  }

extern "C" {
GEMMET_ROUTINES(s, s, float, float)
GEMMET_ROUTINES(d, d, double, double)
GEMMET_ROUTINES(c, sc, std::complex<float>, float)
GEMMET_ROUTINES(z, dz, std::complex<double>, double)
GEMMET_PRODUCTS(s, , float, false)
GEMMET_PRODUCTS(d, , double, false)
GEMMET_PRODUCTS(c, u, std::complex<float>, false)
GEMMET_PRODUCTS(c, c, std::complex<float>, true)
GEMMET_PRODUCTS(z, u, std::complex<double>, false)
GEMMET_PRODUCTS(z, c, std::complex<double>, true)
}
