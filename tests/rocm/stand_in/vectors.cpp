// The stand-in's level 1, with the real one's habits: nrm2 does not scale, iamax passes over NaN,
// axpy skips an alpha of 0, and some routines do nothing for an increment below 1.

#include <cstring>

#include "elements.hpp"

namespace stand_in {
namespace {

using In = const void*;

template <class Total>
int reduction(Handle* handle, Size n, void* result, Size result_bytes, const Total& total) {
  return routine(handle, 64 * (1 + (std::max<Size>(n, 0) / 4096)), [&] {
    total(by_pointer_mode(*handle, result, result_bytes));
    if (handle->pointer_mode == 0) wait_for_stream(*handle);
  });
}

double size_of(Value value) { return std::abs(value.real()) + std::abs(value.imag()); }

int norm(Handle* handle, Size n, In address, Size step, void* result, Type type, bool squares) {
  const Type real = real_of(type);
  const auto rounded = [real](double value) {
    return real == f32 ? static_cast<float>(value) : value;
  };
  return reduction(handle, n, result, bytes_of(real), [&](void* place) {
    const Size count = step > 0 ? n : 0;
    const Matrix x = vector(address, type, count, step);
    long double sum = 0;  // As accurate as the real one's tree of sums.
    for (Size i = 0; i < count; ++i) {
      sum += squares ? rounded(std::norm(x.get(i))) : size_of(x.get(i));
    }
    const auto total = static_cast<double>(sum);
    store(squares ? std::sqrt(rounded(total)) : total, place, real);
  });
}

template <class N>
int iamax(Handle* handle, Size n, In address, Size step, N* result, Type type) {
  return reduction(handle, n, result, sizeof(N), [&](void* place) {
    const Size count = step > 0 ? n : 0;
    const Matrix x = vector(address, type, count, step);
    Size best = 0;
    for (Size i = 1; i < count; ++i) {
      if (size_of(x.get(i)) > size_of(x.get(best))) best = i;
    }
    const auto index = static_cast<N>(count > 0 ? best + 1 : 0);
    std::memcpy(place, &index, sizeof index);
  });
}

int dot(Handle* handle, Size n, In xs, Size x_step, In ys, Size y_step, void* result, Type type,
        bool conjugates) {
  return reduction(handle, n, result, bytes_of(type), [&](void* place) {
    const Matrix x = vector(xs, type, n, x_step).turned(conjugates);
    const Matrix y = vector(ys, type, n, y_step);
    std::complex<long double> sum;
    for (Size i = 0; i < n; ++i) sum += times(x.get(0, i), y.get(i), type);
    store(Value{sum}, place, type);
  });
}

struct Vectors {
  In address;
  Type type;
  Size step;
  Size stride = 0;
};

template <class Visit>
void each_pair(Size n, const Vectors& xs, const Vectors& ys, Size batch, const Visit& visit) {
  for (Size member = 0; member < batch; ++member) {
    const Matrix x = vector(xs.address, xs.type, n, xs.step, member * xs.stride);
    const Matrix y = vector(ys.address, ys.type, n, ys.step, member * ys.stride);
    for (Size i = 0; i < n; ++i) visit(x, y, i);
  }
}

Value factor_for(const Handle& handle, In alpha, Type alpha_type, Type type, Type sums) {
  require(alpha_type == sums && sums == (is_16_bit(type) ? f32 : type) &&
              (type != bf16 || stand_in_release > 5),
          not_implemented);
  return scalar(handle, alpha, alpha_type);
}

int axpy(Handle* handle, Size n, In alpha, Type alpha_type, const Vectors& xs, const Vectors& ys,
         Size batch, Type sums) {
  return routine(handle, 0, [&] {
    require(xs.type == ys.type, not_implemented);
    const Value factor = factor_for(*handle, alpha, alpha_type, ys.type, sums);
    if (factor == 0.0) return;
    each_pair(n, xs, ys, batch, [&](const Matrix& x, const Matrix& y, Size i) {
      y.set(y.get(i) + times(factor, x.get(i), sums), i);
    });
  });
}

int scal(Handle* handle, Size n, In alpha, Type alpha_type, const Vectors& xs, Size batch,
         Type sums) {
  return routine(handle, 0, [&] {
    const Value factor = factor_for(*handle, alpha, alpha_type, xs.type, sums);
    each_pair(xs.step > 0 ? n : 0, xs, xs, batch,
              [&](const Matrix& x, const Matrix& /*same*/, Size i) {
                x.set(times(factor, x.get(i), sums), i);
              });
  });
}

int move(Handle* handle, Size n, const Vectors& xs, const Vectors& ys, Size batch, bool swaps) {
  return routine(handle, 0, [&] {
    const Size bytes = bytes_of(xs.type);
    if (!swaps && batch == 1 && n > 0 && xs.step == 1 && ys.step == 1) {
      std::memmove(vector(ys.address, ys.type, n, 1).at(0), vector(xs.address, xs.type, n, 1).at(0),
                   n * bytes);
      return;
    }
    each_pair(n, xs, ys, batch, [&](const Matrix& x, const Matrix& y, Size i) {
      if (swaps) {
        std::swap_ranges(x.at(i), x.at(i) + bytes, y.at(i));
      } else {
        std::copy_n(x.at(i), bytes, y.at(i));
      }
    });
  });
}

}  // namespace

// clang-format off
STAND_IN_ROUTINES(sasum, dasum, scasum, dzasum, (Handle* h, N n, In x, N incx, void* result),
  norm(h, n, x, incx, result, type, false))
STAND_IN_ROUTINES(snrm2, dnrm2, scnrm2, dznrm2, (Handle* h, N n, In x, N incx, void* result),
  norm(h, n, x, incx, result, type, true))
STAND_IN_ROUTINES(isamax, idamax, icamax, izamax, (Handle* h, N n, In x, N incx, N* result),
  iamax(h, n, x, incx, result, type))
STAND_IN_ROUTINES(sdot, ddot, cdotu, zdotu, (Handle* h, N n, In x, N incx, In y, N incy, void* sum),
  dot(h, n, x, incx, y, incy, sum, type, false))
STAND_IN_ROUTINE(cdotc, (Handle* h, N n, In x, N incx, In y, N incy, void* sum),
  dot(h, n, x, incx, y, incy, sum, c64, true))
STAND_IN_ROUTINE(zdotc, (Handle* h, N n, In x, N incx, In y, N incy, void* sum),
  dot(h, n, x, incx, y, incy, sum, c128, true))
STAND_IN_ROUTINES(saxpy, daxpy, caxpy, zaxpy, (Handle* h, N n, In alpha, In x, N incx, In y, N incy),
  axpy(h, n, alpha, type, {x, type, incx}, {y, type, incy}, 1, type))
STAND_IN_ROUTINE(axpy_strided_batched_ex,
  (Handle* h, N n, In alpha, Type alpha_type, In x, Type x_type, N incx, Size stride_x, In y,
   Type y_type, N incy, Size stride_y, N batch, Type sums),
  axpy(h, n, alpha, alpha_type, {x, x_type, incx, stride_x}, {y, y_type, incy, stride_y}, batch,
       sums))
STAND_IN_ROUTINES(sscal, dscal, cscal, zscal, (Handle* h, N n, In alpha, In x, N incx),
  scal(h, n, alpha, type, {x, type, incx}, 1, type))
STAND_IN_ROUTINE(scal_strided_batched_ex,
  (Handle* h, N n, In alpha, Type alpha_type, In x, Type type, N incx, Size stride, N batch,
   Type sums),
  scal(h, n, alpha, alpha_type, {x, type, incx, stride}, batch, sums))
STAND_IN_ROUTINES(scopy, dcopy, ccopy, zcopy, (Handle* h, N n, In x, N incx, In y, N incy),
  move(h, n, {x, type, incx}, {y, type, incy}, 1, false))
STAND_IN_ROUTINES(sswap, dswap, cswap, zswap, (Handle* h, N n, In x, N incx, In y, N incy),
  move(h, n, {x, type, incx}, {y, type, incy}, 1, true))
STAND_IN_ROUTINES(
  scopy_strided_batched, dcopy_strided_batched, ccopy_strided_batched, zcopy_strided_batched,
  (Handle* h, N n, In x, N incx, Size stride_x, In y, N incy, Size stride_y, N batch),
  move(h, n, {x, type, incx, stride_x}, {y, type, incy, stride_y}, batch, false))
// clang-format on

}  // namespace stand_in
