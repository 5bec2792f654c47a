#pragma once

// How the stand-in's routines reach their operands. A wrong one throws its Status.

#include <algorithm>
#include <complex>
#include <gemmet/float16.hpp>

#include "device.hpp"
#include "handle.hpp"

namespace stand_in {

using Value = std::complex<double>;
using Size = std::int64_t;

enum Type : int {
  f16 = 150,
  f32 = 151,
  f64 = 152,
  c64 = 154,
  c128 = 155,
  i8 = 160,
  i32 = 162,
  bf16 = 168
};

inline void require(bool holds, Status otherwise) {
  if (!holds) throw Status{otherwise};
}

inline bool is_complex(Type type) { return type == c64 || type == c128; }
inline bool is_16_bit(Type type) { return type == f16 || type == bf16; }
inline Type real_of(Type type) { return type == c64 ? f32 : (type == c128 ? f64 : type); }

template <class Visit>
auto as_type(Type type, const Visit& visit) {
  switch (type) {
    case f16: return visit(gemmet::Float16{});
    case bf16: return visit(gemmet::BFloat16{});
    case f32: return visit(float{});
    case f64: return visit(double{});
    case c64: return visit(std::complex<float>{});
    case c128: return visit(Value{});
    case i8: return visit(std::int8_t{});
    case i32: return visit(std::int32_t{});
  }
  throw Status{not_implemented};
}

inline Size bytes_of(Type type) {
  return as_type(type, [](auto element) { return Size{sizeof element}; });
}

inline Value load(const void* at, Type type) {
  return as_type(type, [&]<class T>(T) -> Value {
    const T& element = *static_cast<const T*>(at);
    if constexpr (sizeof(T) == 2) {
      return static_cast<float>(element);
    } else {
      return static_cast<Value>(element);
    }
  });
}

inline void store(Value value, void* at, Type type) {
  as_type(type, [&]<class T>(T) {
    if constexpr (std::is_arithmetic_v<T>) {
      *static_cast<T*>(at) = static_cast<T>(value.real());
    } else if constexpr (sizeof(T) == 2) {
      *static_cast<T*>(at) = T{static_cast<float>(value.real())};
    } else {
      *static_cast<T*>(at) = T{value};
    }
  });
}

/// Without the imaginary parts of real numbers, which an infinity would turn into NaN.
inline Value times(Value x, Value y, Type type) {
  if (!is_complex(type)) return x.real() * y.real();
  return {(x.real() * y.real()) - (x.imag() * y.imag()),
          (x.real() * y.imag()) + (x.imag() * y.real())};
}

/// Elements in the device's memory. A vector is a column.
class Matrix {
 public:
  Matrix(const void* address, Type of_type, Size rows, Size columns, Size down, Size along,
         Size offset = 0)
      : type(of_type), size_(bytes_of(of_type)), down_(down), along_(along) {
    if (rows <= 0 || columns <= 0) return;
    // Under a negative increment the address is that of the last element.
    const Size reach_down = (rows - 1) * std::abs(down);
    const Size reach_along = (columns - 1) * std::abs(along);
    first_ =
        stand_in_reach(address, offset * size_, (offset + reach_down + reach_along + 1) * size_);
    require(first_ != nullptr && reinterpret_cast<std::uintptr_t>(first_) % size_ == 0,
            invalid_pointer);
    first_ += (offset + (down < 0 ? reach_down : 0) + (along < 0 ? reach_along : 0)) * size_;
  }

  std::byte* at(Size row, Size column = 0) const {
    return first_ + (((row * down_) + (column * along_)) * size_);
  }
  Value get(Size row, Size column = 0) const {
    const Value value = load(at(row, column), type);
    return conjugates_ ? std::conj(value) : value;
  }
  void set(Value value, Size row, Size column = 0) const { store(value, at(row, column), type); }

  Matrix turned(bool conjugates = false) const {
    Matrix result = *this;
    std::swap(result.down_, result.along_);
    result.conjugates_ = conjugates_ != conjugates;
    return result;
  }

  Type type;

 private:
  Size size_;
  Size down_;
  Size along_;
  std::byte* first_ = nullptr;
  bool conjugates_ = false;
};

inline Matrix vector(const void* address, Type type, Size n, Size step, Size offset = 0) {
  return {address, type, n, 1, step, 0, offset};
}

/// A scalar or a result, which must lie on the side that the pointer mode says.
inline void* by_pointer_mode(const Handle& handle, const void* address, Size bytes) {
  void* const reached =
      handle.pointer_mode == 1
          ? stand_in_reach(address, 0, bytes)
          : (stand_in_is_device_address(address) ? nullptr : const_cast<void*>(address));
  require(reached != nullptr, invalid_pointer);
  return reached;
}

inline Value scalar(const Handle& handle, const void* address, Type type) {
  return load(by_pointer_mode(handle, address, bytes_of(type)), type);
}

inline void wait_for_stream(const Handle& handle) {
  require(hipStreamSynchronize(handle.stream) == 0, internal_error);
}

/// Runs a routine that needs `bytes` of the handle's memory, unless only those are being asked for.
template <class Work>
int routine(Handle* handle, Size bytes, const Work& work) try {
  require(handle != nullptr, invalid_handle);
  if (handle->is_query) {
    const std::size_t before = handle->queried_bytes;
    handle->queried_bytes = std::max(before, static_cast<std::size_t>(bytes));
    return handle->queried_bytes > before ? size_increased : size_unchanged;
  }
  int device = 0;
  hipGetDevice(&device);
  require(device == handle->device, internal_error);
  const Status status = handle->take_memory(static_cast<std::size_t>(bytes));
  require(status == success, status);
  work();
  return success;
} catch (const Status& status) {
  return status;
}

}  // namespace stand_in

/// Defines a routine with 32-bit sizes, and its twin with 64. `N` is their type.
#define STAND_IN_ROUTINE(name, parameters, call)                 \
  namespace narrow {                                             \
  using N = std::int32_t;                                        \
  extern "C" int rocblas_##name parameters { return call; }      \
  }                                                              \
  namespace wide {                                               \
  using N = std::int64_t;                                        \
  extern "C" int rocblas_##name##_64 parameters { return call; } \
  }

/// The same for each of BLAS's four types, which `call` knows as `type`.
#define STAND_IN_ROUTINES(s, d, c, z, parameters, call)                 \
  STAND_IN_ROUTINE(s, parameters, [&](Type type) { return call; }(f32)) \
  STAND_IN_ROUTINE(d, parameters, [&](Type type) { return call; }(f64)) \
  STAND_IN_ROUTINE(c, parameters, [&](Type type) { return call; }(c64)) \
  STAND_IN_ROUTINE(z, parameters, [&](Type type) { return call; }(c128))
