// gemmet declares HIP and rocBLAS for itself. This compiles only if AMD's headers agree with every
// function in those lists, and every constant. It is built once for each release of the headers.

#include <gemmet/vendor/hip_memory.hpp>

#include "vendor/rocblas_api.hpp"

// After gemmet's, since they define some functions' names as macros.
#include <hip/hip_runtime_api.h>
#include <rocblas/rocblas.h>

namespace gemmet::vendor {
namespace {

/// Whether gemmet's type for a parameter or a result stands for AMD's.
template <class Own, class Amd>
constexpr bool matches = std::is_same_v<Own, Amd>;

template <class Amd>
constexpr bool is_element =
    std::is_void_v<Amd> || std::is_floating_point_v<Amd> ||
    std::is_same_v<Amd, rocblas_float_complex> || std::is_same_v<Amd, rocblas_double_complex>;

template <class Own, class Amd>
constexpr bool matches<Own*, Amd*> =
    std::is_const_v<Own> == std::is_const_v<Amd> &&
    (std::is_void_v<Own> ? is_element<std::remove_const_t<Amd>>
                         : matches<std::remove_const_t<Own>, std::remove_const_t<Amd>>);

#define STANDS_FOR(Own, Amd) \
  template <>                \
  [[maybe_unused]] constexpr bool matches<Own, Amd> = sizeof(Own) == sizeof(Amd)

STANDS_FOR(hip::Status, hipError_t);
STANDS_FOR(hip::Attribute, hipDeviceAttribute_t);
STANDS_FOR(hip::CopyKind, hipMemcpyKind);
STANDS_FOR(hip::CaptureStatus, hipStreamCaptureStatus);
STANDS_FOR(hip::CaptureMode, hipStreamCaptureMode);
STANDS_FOR(rocblas::Status, rocblas_status);
STANDS_FOR(rocblas::DataType, rocblas_datatype);
STANDS_FOR(rocblas::Operation, rocblas_operation);
STANDS_FOR(rocblas::Fill, rocblas_fill);
STANDS_FOR(rocblas::Side, rocblas_side);
STANDS_FOR(rocblas::Diagonal, rocblas_diagonal);
STANDS_FOR(rocblas::GemmAlgorithm, rocblas_gemm_algo);
STANDS_FOR(rocblas::NativePointerMode, rocblas_pointer_mode);
STANDS_FOR(rocblas::AtomicsMode, rocblas_atomics_mode);
STANDS_FOR(rocblas::PerformanceMetric, rocblas_performance_metric);
STANDS_FOR(rocblas::Stride, rocblas_stride);
#if ROCBLAS_VERSION_MAJOR >= 4
STANDS_FOR(rocblas::MathMode, rocblas_math_mode);
#endif

template <>
constexpr bool matches<hip::RawGraph*, hipGraph_t> = true;
template <>
constexpr bool matches<hip::RawGraphNode*, hipGraphNode_t> = true;
template <>
constexpr bool matches<hip::RawUserObject*, hipUserObject_t> = true;
template <>
constexpr bool matches<void (*)(void*), hipHostFn_t> = std::is_same_v<void (*)(void*), hipHostFn_t>;

template <>
constexpr bool matches<hip::RawProperties, hipDeviceProp_t> =
    sizeof(hip::RawProperties) >= sizeof(hipDeviceProp_t) && offsetof(hipDeviceProp_t, name) == 0 &&
    sizeof(hipDeviceProp_t::name) == sizeof(hip::RawProperties::name);

template <class OwnResult, class... Own, class AmdResult, class... Amd>
constexpr bool agrees(OwnResult (*)(Own...), AmdResult (*)(Amd...)) {
  return matches<OwnResult, AmdResult> && (matches<Own, Amd> && ...);
}

#define CHECK_SYMBOL(name, Function) static_assert(agrees(std::add_pointer_t<Function>{}, &::name));
#define CHECK_NARROW(Form, name) CHECK_SYMBOL(rocblas_##name, Signatures<std::int32_t>::Form)
#define CHECK_WIDE(Form, name) CHECK_SYMBOL(rocblas_##name##_64, Signatures<std::int64_t>::Form)
#define CHECK_ALL_NARROW(Form, member, s, d, c, z) \
  CHECK_NARROW(Form, s) CHECK_NARROW(Form, d) CHECK_NARROW(Form, c) CHECK_NARROW(Form, z)
#define CHECK_ALL_WIDE(Form, member, s, d, c, z) \
  CHECK_WIDE(Form, s) CHECK_WIDE(Form, d) CHECK_WIDE(Form, c) CHECK_WIDE(Form, z)

// The check can fail.
static_assert(!agrees(std::add_pointer_t<rocblas::Signatures<std::int64_t>::Axpy>{},
                      &rocblas_saxpy));
static_assert(!agrees(std::add_pointer_t<rocblas::Signatures<std::int32_t>::Swap>{},
                      &rocblas_scopy));

template <class Own>
constexpr bool all_equal(std::initializer_list<std::pair<Own, std::int64_t>> pairs) {
  return std::ranges::all_of(
      pairs, [](auto pair) { return static_cast<std::int64_t>(pair.first) == pair.second; });
}

}  // namespace

namespace hip {

GEMMET_HIP_SYMBOLS(CHECK_SYMBOL)
#if HIP_VERSION_MAJOR >= 6
GEMMET_HIP_6_SYMBOLS(CHECK_SYMBOL)
#endif

static_assert(all_equal<Status>({{Status::success, hipSuccess},
                                 {Status::out_of_memory, hipErrorOutOfMemory},
                                 {Status::no_device, hipErrorNoDevice},
                                 {Status::not_ready, hipErrorNotReady},
                                 {Status::capture_invalidated, hipErrorStreamCaptureInvalidated}}));
static_assert(all_equal<Attribute>({{Attribute::l2_cache_bytes, hipDeviceAttributeL2CacheSize},
                                    {Attribute::compute_units,
                                     hipDeviceAttributeMultiprocessorCount}}));
static_assert(all_equal<CopyKind>({{CopyKind::by_address, hipMemcpyDefault}}));
static_assert(all_equal<CaptureStatus>({{CaptureStatus::none, hipStreamCaptureStatusNone},
                                        {CaptureStatus::active, hipStreamCaptureStatusActive}}));
static_assert(all_equal<CaptureMode>({{CaptureMode::relaxed, hipStreamCaptureModeRelaxed}}));
static_assert(all_equal<StreamFlag>({{StreamFlag::non_blocking, hipStreamNonBlocking}}));
static_assert(all_equal<EventFlag>({{EventFlag::blocking_sync, hipEventBlockingSync},
                                    {EventFlag::disable_timing, hipEventDisableTiming}}));
static_assert(user_object_no_destructor_sync == hipUserObjectNoDestructorSync);
static_assert(hipHostMallocDefault == 0);
static_assert(HIP_VERSION ==
              (HIP_VERSION_MAJOR * 10'000'000) + (HIP_VERSION_MINOR * 100'000) + HIP_VERSION_PATCH);

}  // namespace hip

namespace rocblas {

GEMMET_ROCBLAS_SYMBOLS(CHECK_SYMBOL)
GEMMET_ROCBLAS_MIXED_ROUTINES(CHECK_NARROW)
GEMMET_ROCBLAS_TYPED_ROUTINES(CHECK_ALL_NARROW)
#if ROCBLAS_VERSION_MAJOR < 5
GEMMET_ROCBLAS_EARLIER_SYMBOLS(CHECK_SYMBOL)
#endif

static_assert(all_equal<Status>({
    {Status::success, rocblas_status_success},
    {Status::invalid_handle, rocblas_status_invalid_handle},
    {Status::not_implemented, rocblas_status_not_implemented},
    {Status::invalid_pointer, rocblas_status_invalid_pointer},
    {Status::invalid_size, rocblas_status_invalid_size},
    {Status::memory_error, rocblas_status_memory_error},
    {Status::internal_error, rocblas_status_internal_error},
    {Status::perf_degraded, rocblas_status_perf_degraded},
    {Status::size_query_mismatch, rocblas_status_size_query_mismatch},
    {Status::size_increased, rocblas_status_size_increased},
    {Status::size_unchanged, rocblas_status_size_unchanged},
    {Status::invalid_value, rocblas_status_invalid_value},
    {Status::check_numerics_fail, rocblas_status_check_numerics_fail},
}));
static_assert(all_equal<DataType>({
    {DataType::f16, rocblas_datatype_f16_r},
    {DataType::f32, rocblas_datatype_f32_r},
    {DataType::f64, rocblas_datatype_f64_r},
    {DataType::c64, rocblas_datatype_f32_c},
    {DataType::c128, rocblas_datatype_f64_c},
    {DataType::i8, rocblas_datatype_i8_r},
    {DataType::u8, rocblas_datatype_u8_r},
    {DataType::i32, rocblas_datatype_i32_r},
    {DataType::bf16, rocblas_datatype_bf16_r},
}));
static_assert(all_equal<Operation>({{Operation::none, rocblas_operation_none},
                                    {Operation::transpose, rocblas_operation_transpose},
                                    {Operation::conjugate_transpose,
                                     rocblas_operation_conjugate_transpose}}));
static_assert(all_equal<Fill>({{Fill::upper, rocblas_fill_upper},
                               {Fill::lower, rocblas_fill_lower}}));
static_assert(all_equal<Side>({{Side::left, rocblas_side_left},
                               {Side::right, rocblas_side_right}}));
static_assert(all_equal<Diagonal>({{Diagonal::non_unit, rocblas_diagonal_non_unit},
                                   {Diagonal::unit, rocblas_diagonal_unit}}));
static_assert(all_equal<PointerMode>({{PointerMode::host, rocblas_pointer_mode_host},
                                      {PointerMode::device, rocblas_pointer_mode_device}}));
static_assert(all_equal<AtomicsMode>({{AtomicsMode::not_allowed, rocblas_atomics_not_allowed},
                                      {AtomicsMode::allowed, rocblas_atomics_allowed}}));
static_assert(all_equal<PerformanceMetric>(
    {{PerformanceMetric::standard, rocblas_default_performance_metric},
     {PerformanceMetric::device_efficiency, rocblas_device_efficiency_performance_metric},
     {PerformanceMetric::cu_efficiency, rocblas_cu_efficiency_performance_metric}}));
static_assert(all_equal<LayerFlag>({{LayerFlag::trace, rocblas_layer_mode_log_trace},
                                    {LayerFlag::bench, rocblas_layer_mode_log_bench},
                                    {LayerFlag::profile, rocblas_layer_mode_log_profile}}));
static_assert(all_equal<GemmAlgorithm>({{GemmAlgorithm::standard, rocblas_gemm_algo_standard},
                                        {GemmAlgorithm::solution_index,
                                         rocblas_gemm_algo_solution_index}}));
static_assert(all_equal<GemmFlag>(
    {{GemmFlag::use_cu_efficiency, rocblas_gemm_flags_use_cu_efficiency},
     {GemmFlag::fp16_alt_impl, rocblas_gemm_flags_fp16_alt_impl},
     {GemmFlag::check_solution_index, rocblas_gemm_flags_check_solution_index}}));

#if ROCBLAS_VERSION_MAJOR >= 4
GEMMET_ROCBLAS_LATER_SYMBOLS(CHECK_SYMBOL)
GEMMET_ROCBLAS_MIXED_ROUTINES(CHECK_WIDE)
GEMMET_ROCBLAS_TYPED_ROUTINES(CHECK_ALL_WIDE)
static_assert(all_equal<Status>({{Status::excluded_from_build, rocblas_status_excluded_from_build},
                                 {Status::arch_mismatch, rocblas_status_arch_mismatch}}));
static_assert(all_equal<MathMode>({{MathMode::standard, rocblas_default_math},
                                   {MathMode::xf32, rocblas_xf32_xdl_math_op}}));
static_assert(
    all_equal<GemmFlag>({{GemmFlag::fp16_alt_impl_rnz, rocblas_gemm_flags_fp16_alt_impl_rnz},
                         {GemmFlag::stochastic_rounding, rocblas_gemm_flags_stochastic_rounding}}));
#endif

#if ROCBLAS_VERSION_MAJOR >= 5
static_assert(all_equal<LayerFlag>({{LayerFlag::internal, rocblas_layer_mode_log_internal}}));
#endif

}  // namespace rocblas
}  // namespace gemmet::vendor
