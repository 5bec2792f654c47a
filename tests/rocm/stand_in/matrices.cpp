// The stand-in's levels 2 and 3, in f64. As in the real one, an alpha of 0 skips the product, and
// level 3 waits to read scalars that are on the device.

#include <cblas.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <utility>

#include "elements.hpp"

extern "C" void rocblas_initialize();

namespace stand_in {
namespace {

using In = const void*;

enum : int {
  none = 111,
  transpose = 112,
  conjugate = 113,
  upper = 121,
  lower = 122,
  non_unit = 131,
  unit = 132,
  left = 141,
  right = 142
};

constexpr std::array<std::int32_t, 3> solutions{11, -12, 13};

/// op(matrix), which has these rows and columns.
Matrix matrix(In address, Type type, int op, Size rows, Size columns, Size leading,
              Size offset = 0) {
  require(op >= none && op <= conjugate, invalid_value);
  if (op != none) std::swap(rows, columns);
  require(rows >= 0 && columns >= 0 && leading >= std::max<Size>(rows, 1), invalid_size);
  const Matrix stored{address, type, rows, columns, 1, leading, offset};
  return op == none ? stored : stored.turned(op == conjugate);
}

/// Column-major, with one double an element, or two. Tests count calls to new, so it uses calloc.
class Dense {
 public:
  Dense(Size rows, Size columns, bool is_complex)
      : rows_(rows),
        parts_(is_complex ? 2 : 1),
        values_(static_cast<double*>(std::calloc(1 + (rows * columns * parts_), sizeof(double))),
                std::free) {}
  Dense(const Matrix& source, Size rows, Size columns)
      : Dense(rows, columns, is_complex(source.type)) {
    for (Size column = 0; column < columns; ++column) {
      for (Size row = 0; row < rows; ++row) store(source.get(row, column), at(row, column), type());
    }
  }
  double* at(Size row, Size column) const {
    return values_.get() + ((row + (column * rows_)) * parts_);
  }
  Value get(Size row, Size column) const { return load(at(row, column), type()); }

 private:
  Type type() const { return parts_ == 2 ? c128 : f64; }
  Size rows_;
  Size parts_;
  std::unique_ptr<double, void (*)(void*)> values_;
};

struct Update {
  Size m, n, k;
  Value alpha, beta;
  /// 0 for all of d.
  int triangle = 0;
};

/// d = alpha a b + beta c
void multiply(const Update& update, const Matrix& a, const Matrix& b, const Matrix& c,
              const Matrix& d) {
  const auto [m, n, k, alpha, beta, triangle] = update;
  const Dense product{m, n, is_complex(d.type)};
  const bool has_product = alpha != 0.0 && m > 0 && n > 0 && k > 0;
  if (has_product) {
    const Dense first{a, m, k};
    const Dense second{b, k, n};
    const auto [rows, columns, terms] =
        std::array{static_cast<int>(m), static_cast<int>(n), static_cast<int>(k)};
    const Value one = 1;
    const Value zero;
    if (is_complex(d.type)) {
      cblas_zgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, rows, columns, terms, &one,
                  first.at(0, 0), rows, second.at(0, 0), terms, &zero, product.at(0, 0), rows);
    } else {
      cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, rows, columns, terms, 1,
                  first.at(0, 0), rows, second.at(0, 0), terms, 0, product.at(0, 0), rows);
    }
  }
  for (Size column = 0; column < n; ++column) {
    for (Size row = triangle == lower ? column : 0; row < (triangle == upper ? column + 1 : m);
         ++row) {
      Value value = has_product ? times(alpha, product.get(row, column), d.type) : 0;
      if (beta != 0.0) value += times(beta, c.get(row, column), d.type);
      d.set(value, row, column);
    }
  }
}

int gemv(Handle* handle, int op, Size m, Size n, In alpha, In a, Size lda, In x, Size incx, In beta,
         In y, Size incy, Type type) {
  if (op != none) std::swap(m, n);
  return routine(handle, n > 512 ? 64 * m : 0, [&] {
    require(incx != 0 && incy != 0, invalid_size);
    const Matrix out = vector(y, type, m, incy);
    multiply({m, 1, n, scalar(*handle, alpha, type), scalar(*handle, beta, type)},
             matrix(a, type, op, m, n, lda), vector(x, type, n, incx), out, out);
  });
}

int ger(Handle* handle, Size m, Size n, In alpha, In x, Size incx, In y, Size incy, In a, Size lda,
        Type type, bool conjugates) {
  return routine(handle, 0, [&] {
    require(incx != 0 && incy != 0, invalid_size);
    const Matrix out = matrix(a, type, none, m, n, lda);
    multiply({m, n, 1, scalar(*handle, alpha, type), 1}, vector(x, type, m, incx),
             vector(y, type, n, incy).turned(conjugates), out, out);
  });
}

Value scalar_read_back(const Handle& handle, In address, Type type) {
  rocblas_initialize();
  if (handle.pointer_mode == 1) wait_for_stream(handle);
  return scalar(handle, address, type);
}

int syrk(Handle* handle, int fill, int op, Size n, Size k, In alpha, In a, Size lda, In beta, In c,
         Size ldc, Type type) {
  return routine(handle, 0, [&] {
    require((fill == upper || fill == lower) && op != conjugate, invalid_value);
    const Matrix input = matrix(a, type, op, n, k, lda);
    const Matrix out = matrix(c, type, none, n, n, ldc);
    multiply({n, n, k, scalar_read_back(*handle, alpha, type),
              scalar_read_back(*handle, beta, type), fill},
             input, input.turned(), out, out);
  });
}

void substitute(const Matrix& triangle, Size order, bool is_upper, bool is_unit, Value factor,
                const Matrix& x, Size column) {
  for (Size step = 0; step < order; ++step) {
    const Size row = is_upper ? order - 1 - step : step;
    if (factor == 0.0) {
      x.set(0, row, column);
      continue;
    }
    Value rest = times(factor, x.get(row, column), x.type);
    for (Size known = is_upper ? row + 1 : 0; known < (is_upper ? order : row); ++known) {
      rest -= times(triangle.get(row, known), x.get(known, column), x.type);
    }
    x.set(is_unit ? rest : rest / triangle.get(row, row), row, column);
  }
}

int trsm(Handle* handle, int side, int fill, int op, int diagonal, Size m, Size n, In alpha, In a,
         Size lda, In b, Size ldb, Type type) {
  return routine(handle, m * n * bytes_of(type), [&] {
    require((side == left || side == right) && (fill == upper || fill == lower) &&
                (diagonal == unit || diagonal == non_unit),
            invalid_value);
    const Value factor = scalar_read_back(*handle, alpha, type);
    const Size order = side == left ? m : n;
    // x a = b is a^T x^T = b^T.
    const auto sided = [&](const Matrix& given) { return side == left ? given : given.turned(); };
    const Matrix triangle = sided(matrix(a, type, op, order, order, lda));
    const Matrix x = sided(matrix(b, type, none, m, n, ldb));
    const bool is_upper = ((fill == upper) == (op == none)) == (side == left);
    for (Size column = 0; column < (side == left ? n : m); ++column) {
      substitute(triangle, order, is_upper, diagonal == unit, factor, x, column);
    }
  });
}

struct Matrices {
  In address;
  Type type;
  Size leading;
  Size stride = 0;
};

int gemm(Handle* handle, int op_a, int op_b, Size m, Size n, Size k, In alpha, const Matrices& a,
         const Matrices& b, In beta, const Matrices& c, const Matrices& d, Size batch, Type sums,
         int algorithm, std::int32_t solution) {
  const bool widens = (is_16_bit(a.type) && sums == f32) || (a.type == i8 && sums == i32);
  if (a.type != b.type || c.type != d.type || (a.type != sums && !widens) ||
      (d.type != sums && !(is_16_bit(d.type) && d.type == a.type))) {
    return not_implemented;
  }
  if (algorithm == 1 && solution != 0 && std::ranges::count(solutions, solution) == 0) {
    return invalid_value;
  }
  // The last solution needs memory. The default wants it for a long sum, and can do without.
  const Size wanted = 4 * m * n * batch;
  const bool takes_memory =
      algorithm == 1
          ? solution == solutions.back()
          : k > 1024 && (handle->is_query || std::cmp_greater_equal(handle->memory_bytes, wanted));
  return routine(handle, takes_memory ? wanted : 0, [&] {
    require(c.address != d.address || (c.leading == d.leading && c.stride == d.stride),
            invalid_size);
    const Update update{m, n, k, scalar_read_back(*handle, alpha, sums),
                        scalar_read_back(*handle, beta, sums)};
    for (Size member = 0; member < batch; ++member) {
      const auto one = [&](const Matrices& all, int op, Size rows, Size columns) {
        return matrix(all.address, all.type, op, rows, columns, all.leading, member * all.stride);
      };
      multiply(update, one(a, op_a, m, k), one(b, op_b, k, n), one(c, none, m, n),
               one(d, none, m, n));
    }
  });
}

int list_solutions(std::int32_t* list, std::int32_t* size) {
  if (list == nullptr) *size = solutions.size();
  if (list != nullptr) {
    std::copy_n(solutions.begin(), std::min<std::size_t>(*size, solutions.size()), list);
  }
  return success;
}

}  // namespace

// clang-format off
STAND_IN_ROUTINES(sgemv, dgemv, cgemv, zgemv,
  (Handle* h, int op, N m, N n, In alpha, In a, N lda, In x, N incx, In beta, In y, N incy),
  gemv(h, op, m, n, alpha, a, lda, x, incx, beta, y, incy, type))
STAND_IN_ROUTINES(sger, dger, cgeru, zgeru,
  (Handle* h, N m, N n, In alpha, In x, N incx, In y, N incy, In a, N lda),
  ger(h, m, n, alpha, x, incx, y, incy, a, lda, type, false))
STAND_IN_ROUTINE(cgerc, (Handle* h, N m, N n, In alpha, In x, N incx, In y, N incy, In a, N lda),
  ger(h, m, n, alpha, x, incx, y, incy, a, lda, c64, true))
STAND_IN_ROUTINE(zgerc, (Handle* h, N m, N n, In alpha, In x, N incx, In y, N incy, In a, N lda),
  ger(h, m, n, alpha, x, incx, y, incy, a, lda, c128, true))
STAND_IN_ROUTINES(ssyrk, dsyrk, csyrk, zsyrk,
  (Handle* h, int fill, int op, N n, N k, In alpha, In a, N lda, In beta, In c, N ldc),
  syrk(h, fill, op, n, k, alpha, a, lda, beta, c, ldc, type))
STAND_IN_ROUTINES(strsm, dtrsm, ctrsm, ztrsm,
  (Handle* h, int side, int fill, int op, int diag, N m, N n, In alpha, In a, N lda, In b, N ldb),
  trsm(h, side, fill, op, diag, m, n, alpha, a, lda, b, ldb, type))
STAND_IN_ROUTINE(gemm_ex,
  (Handle* h, int op_a, int op_b, N m, N n, N k, In alpha, In a, Type a_type, N lda, In b,
   Type b_type, N ldb, In beta, In c, Type c_type, N ldc, In d, Type d_type, N ldd, Type sums,
   int algorithm, std::int32_t solution, std::uint32_t),
  gemm(h, op_a, op_b, m, n, k, alpha, {a, a_type, lda}, {b, b_type, ldb}, beta, {c, c_type, ldc},
       {d, d_type, ldd}, 1, sums, algorithm, solution))
STAND_IN_ROUTINE(gemm_strided_batched_ex,
  (Handle* h, int op_a, int op_b, N m, N n, N k, In alpha, In a, Type a_type, N lda, Size stride_a,
   In b, Type b_type, N ldb, Size stride_b, In beta, In c, Type c_type, N ldc, Size stride_c, In d,
   Type d_type, N ldd, Size stride_d, N batch, Type sums, int algorithm, std::int32_t solution,
   std::uint32_t),
  gemm(h, op_a, op_b, m, n, k, alpha, {a, a_type, lda, stride_a}, {b, b_type, ldb, stride_b}, beta,
       {c, c_type, ldc, stride_c}, {d, d_type, ldd, stride_d}, batch, sums, algorithm, solution))

extern "C" int rocblas_gemm_ex_get_solutions(
    Handle*, int, int, int, int, int, In, In, Type, int, In, Type, int, In, In, Type, int, In, Type,
    int, Type, int, std::uint32_t, std::int32_t* list, std::int32_t* size) {
  return list_solutions(list, size);
}
extern "C" int rocblas_gemm_strided_batched_ex_get_solutions(
    Handle*, int, int, int, int, int, In, In, Type, int, Size, In, Type, int, Size, In, In, Type,
    int, Size, In, Type, int, Size, int, Type, int, std::uint32_t, std::int32_t* list,
    std::int32_t* size) {
  return list_solutions(list, size);
}
// clang-format on

}  // namespace stand_in
