#include <array>
#include <gemmet/view.hpp>
#include <span>

#include "backends/cuda/driver.hpp"
#include "core/errors.hpp"

namespace gemmet {
namespace {

using detail::DlpackFields;

Device device_of(const DlpackFields& tensor) {
  enum DeviceType : std::uint8_t {
    cpu = 1,
    cuda = 2,
    cuda_host = 3,
    rocm = 10,
    rocm_host = 11,
    cuda_managed = 13
  };
  switch (tensor.device_type) {
    case cpu:
    case cuda_host:
    case rocm_host: return Device::cpu();
    case cuda: return Device::cuda(tensor.device_id);
    case cuda_managed:
      // DLPack has its id be 0 on every device, though some producers give the true one.
      return Device::cuda(tensor.device_id != 0 ? tensor.device_id
                                                : detail::cuda::device_of_managed(tensor.data));
    case rocm: return Device::rocm(tensor.device_id);
    default:
      throw Unsupported(
          fmt::format("tensor: DLPack device type {} is unknown", tensor.device_type));
  }
}

DType element_type_of(const DlpackFields& tensor) {
  enum Code : std::uint8_t {
    signed_int = 0,
    unsigned_int = 1,
    ieee = 2,
    brain = 4,
    complex = 5,
    e4m3_finite = 10,
    e5m2 = 12
  };
  constexpr std::array<std::pair<DType, Code>, 12> codes{{
      {DType::f16, ieee},
      {DType::bf16, brain},
      {DType::f32, ieee},
      {DType::f64, ieee},
      {DType::c64, complex},
      {DType::c128, complex},
      {DType::i8, signed_int},
      {DType::u8, unsigned_int},
      {DType::i32, signed_int},
      {DType::i64, signed_int},
      {DType::f8_e4m3, e4m3_finite},
      {DType::f8_e5m2, e5m2},
  }};
  for (const auto& [dtype, code] : codes) {
    if (code == tensor.type_code && size_in_bits(dtype) == tensor.type_bits &&
        tensor.type_lanes == 1) {
      return dtype;
    }
  }
  throw Unsupported(fmt::format("tensor: no dtype has DLPack code {}, {} bits and {} lanes",
                                tensor.type_code, tensor.type_bits, tensor.type_lanes));
}

Layout dlpack_layout(const DlpackFields& tensor) {
  if (tensor.rank < 0 || (tensor.rank > 0 && tensor.shape == nullptr)) {
    detail::refuse("tensor", "has no shape");
  }
  const auto rank = static_cast<std::size_t>(tensor.rank);
  const Dims shape = std::span{tensor.shape, rank};
  if (tensor.strides == nullptr) return {element_type_of(tensor), shape};
  return {element_type_of(tensor), shape, std::span{tensor.strides, rank}};
}

const void* first_element_of(const DlpackFields& tensor) {
  if (tensor.data == nullptr) return nullptr;
  return static_cast<const std::byte*>(tensor.data) + tensor.byte_offset;
}

}  // namespace

ConstView::ConstView(const DlpackFields& tensor)
    : ConstView(device_of(tensor), first_element_of(tensor), dlpack_layout(tensor)) {}

}  // namespace gemmet
