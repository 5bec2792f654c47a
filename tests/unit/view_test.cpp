#include <numeric>

#include "support/device_test.hpp"

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

namespace {
struct UsersHalf {
  std::uint16_t bits;
};
}  // namespace

template <>
inline constexpr gemmet::DType gemmet::dtype_of<UsersHalf> = gemmet::DType::f16;

namespace gemmet::test {
namespace {

using testing::ElementsAre;

static_assert(std::is_constructible_v<ConstView, const Floats&, Dims>);
static_assert(std::is_constructible_v<View, std::span<float>, Dims>);
static_assert(!std::is_constructible_v<View, const Floats&, Dims>);
static_assert(!std::is_constructible_v<ConstView, Floats, Dims>, "a temporary would dangle");
static_assert(!std::is_constructible_v<ConstView, Tensor>, "a temporary would dangle");
static_assert(!std::is_constructible_v<View, const Tensor&>);
static_assert(!std::is_constructible_v<ConstView, std::vector<std::string>&, Dims>);
static_assert(!std::is_copy_constructible_v<Tensor> && !std::is_copy_constructible_v<Context>);

template <class Owner>
constexpr bool can_select = requires { std::declval<Owner>().select(0, 0); };
static_assert(can_select<Tensor&> && can_select<const Tensor&>);
static_assert(!can_select<Tensor>, "a temporary would dangle");

class Views : public WithContext {
 protected:
  void SetUp() override {
    open(Device::cpu());
    std::iota(storage.begin(), storage.end(), 0.0F);
  }
  Floats storage = Floats(6);
  ConstView matrix{storage, {2, 3}};
};

TEST_F(Views, AreCheckedAgainstTheirStorage) {
  EXPECT_THROW((ConstView{storage, {7}}), InvalidArgument);
  EXPECT_THROW((ConstView{storage, {2, 3}, {4, 1}}), InvalidArgument);
  EXPECT_THROW((ConstView{storage, {2, 3}, {3, 1}, 1}), InvalidArgument);
  EXPECT_THROW((ConstView{storage, {3}, {-1}, 1}), InvalidArgument);
  EXPECT_THROW((ConstView{storage, {1}, {1}, INT64_MAX}), InvalidArgument);
  EXPECT_THROW((ConstView{Device::cpu(), nullptr, 24, matrix.layout()}), InvalidArgument);
  const void* const misaligned = reinterpret_cast<const char*>(storage.data()) + 1;
  EXPECT_THROW((ConstView{Device::cpu(), misaligned, 20, {DType::f32, {2}}}), InvalidArgument);
  EXPECT_THAT(values(ConstView{storage, {3}, {-1}, 2}), ElementsAre(2, 1, 0));
}

TEST_F(Views, SizesNeverWrap) {
  constexpr std::int64_t large = std::int64_t{1} << 32U;
  EXPECT_THROW((Layout{DType::f32, {large, large}}), InvalidArgument);
  EXPECT_THROW((Layout{DType::f32, {large, large}, {0, 0}}), InvalidArgument);
  EXPECT_THROW((Layout{DType::f32, {3}, {INT64_MIN}}), InvalidArgument);
  EXPECT_THROW((Layout{DType::f32, {-1}}), InvalidArgument);
  EXPECT_THROW((Layout{DType::f32, {2}, {1, 1}}), InvalidArgument);
  EXPECT_THROW((Layout{DType::f32, {2}, {1}, 24}), InvalidArgument);
  EXPECT_THROW((Layout{static_cast<DType>(200), {2}}), InvalidArgument);
  EXPECT_THROW((Dims{SIZE_MAX}), InvalidArgument);
  EXPECT_THROW((Dims{std::vector<int>(9)}), InvalidArgument);
}

TEST_F(Views, NamedLayouts) {
  EXPECT_EQ(Layout::channels_last(DType::f32, {2, 3, 5, 7}).strides(), (Dims{105, 1, 21, 3}));
  EXPECT_EQ(Layout::column_major(DType::f32, {2, 3, 5}).strides(), (Dims{15, 1, 3}));
}

TEST_F(Views, TransposePermuteAndSlice) {
  EXPECT_THAT(values(matrix.t()), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(values(matrix.permute({-1, 0})), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(values(matrix.slice(-1, 0, 3, 2)), ElementsAre(0, 2, 3, 5));
  EXPECT_THAT(values(matrix.slice(0, 1, -1, -1)), ElementsAre(3, 4, 5, 0, 1, 2));
  EXPECT_EQ(matrix.slice(1, 3, 3).shape(), (Dims{2, 0}));
  EXPECT_EQ(matrix.slice(1, 1, 3).layout().alignment(), 4);
  EXPECT_THAT([&] { matrix.permute({0, 0}); }, refuses("order"));
  EXPECT_THAT([&] { matrix.slice(2, 0, 1); }, refuses("dim"));
  EXPECT_THAT([&] { matrix.slice(0, 0, 1, 0); }, refuses("step"));
  EXPECT_THROW(matrix.slice(0, 0, 3), InvalidArgument);
  EXPECT_THROW(matrix.reshape({6}).t(), InvalidArgument);
}

TEST_F(Views, SelectDropsADimension) {
  EXPECT_EQ(matrix.select(0, 1).shape(), Dims{3});
  EXPECT_THAT(values(matrix.select(0, 1)), ElementsAre(3, 4, 5));
  EXPECT_THAT(values(matrix.select(-1, -1)), ElementsAre(2, 5));
  EXPECT_THAT(values(matrix.slice(1, 2, -1, -1).select(1, 2)), ElementsAre(0, 3));
  EXPECT_EQ(matrix.select(1, 1).select(0, 1).data(), &storage[4]);
  EXPECT_EQ(matrix.slice(0, 0, 0).select(1, 2).shape(), Dims{0});
  EXPECT_THAT([&] { matrix.select(2, 0); }, refuses("dim"));
  EXPECT_THAT([&] { matrix.select(0, 0).select(0, 0).select(0, 0); }, refuses("dim"));
  EXPECT_THAT([&] { matrix.slice(0, 0, 0).select(0, 0); }, refuses("index"));
  for (const std::int64_t index : {2L, -3L, INT64_MAX, INT64_MIN}) {
    EXPECT_THAT([&] { matrix.select(0, index); }, refuses("index"));
  }
}

TEST_F(Views, ReshapeAndBroadcastNeverCopy) {
  EXPECT_EQ(matrix.reshape({-1, 2}).shape(), (Dims{3, 2}));
  EXPECT_THAT(values(matrix.t().reshape({3, 1, 2})), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT([&] { matrix.t().reshape({6}); }, refuses("shape", "copy"));
  EXPECT_THAT([&] { matrix.reshape({4, -1}); }, refuses("shape"));
  EXPECT_THAT([&] { matrix.reshape({-1, -1}); }, refuses("shape", "(-1, -1)"));
  EXPECT_THAT(values(matrix.slice(1, 1, 2).broadcast_to({1, 2, 2})), ElementsAre(1, 1, 4, 4));
  EXPECT_THAT([&] { matrix.broadcast_to({2, 4}); }, refuses("shape"));
}

TEST_F(Views, OnlyComplexViewsAreConjugated) {
  const std::vector<std::complex<float>> numbers(4);
  const ConstView complex{numbers, {2, 2}};
  EXPECT_TRUE(complex.h().is_conjugate());
  EXPECT_TRUE(complex.h().select(0, 1).is_conjugate());
  EXPECT_FALSE(complex.h().conj().is_conjugate());
  EXPECT_FALSE(matrix.h().is_conjugate());
}

TEST_F(Views, TakeAUsersOwnElementType) {
  const std::array halves{UsersHalf{0x3c00}, UsersHalf{0xc000}};
  EXPECT_THAT(values(ConstView{halves}), ElementsAre(1, -2));
}

struct ColumnMajorSpan {
  using data_handle_type = float*;  // NOLINT(readability-identifier-naming): mdspan's own name.
  static constexpr std::size_t rank() { return 2; }
  static std::size_t extent(std::size_t dim) { return 2 + dim; }
  static std::size_t stride(std::size_t dim) { return 1 + dim; }
  float* data_handle() const { return data; }
  float* data;
};

TEST_F(Views, TakeAnythingShapedLikeMdspan) {
  EXPECT_THAT(values(View{ColumnMajorSpan{storage.data()}}), ElementsAre(0, 2, 4, 1, 3, 5));
}

TEST_F(Views, TakeDlpackTensors) {
#ifdef DLPACK_VERSION
  std::array<std::int64_t, 2> shape{2, 2};
  std::array<std::int64_t, 2> strides{1, 3};
  DLTensor given{storage.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 4};
  EXPECT_THAT(values(View::from_dlpack(given)), ElementsAre(1, 2, 3, 4));
  given.strides = strides.data();
  EXPECT_THAT(values(View::from_dlpack(given)), ElementsAre(1, 4, 2, 5));
  given.device = {kDLCUDA, 1};
  given.dtype = {kDLBfloat, 16, 1};
  EXPECT_EQ(View::from_dlpack(given).device(), Device::cuda(1));
  EXPECT_EQ(View::from_dlpack(given).dtype(), DType::bf16);
  given.dtype.lanes = 4;
  EXPECT_THROW(View::from_dlpack(given), Error);
#else
  GTEST_SKIP() << "DLPack's header is not installed";
#endif
}

TEST(Dims, CountFromTheEndAndRefuseAnyOtherIndex) {
  Dims shape{2, 3, 5};
  EXPECT_EQ(shape[-1], 5);
  EXPECT_EQ(shape[-3], 2);
  shape[-2] = 7;
  EXPECT_EQ(shape, (Dims{2, 7, 5}));
  for (const std::int64_t index : {3L, -4L, 8L, 1L << 32, INT64_MIN}) {
    EXPECT_THAT([&] { return shape[index]; }, refuses("index", "3 dimensions"));
  }
  EXPECT_THAT([] { return Dims{}[0]; }, refuses("index"));
}

TEST(Names, OfDevicesAndActivationsAreReadBack) {
  for (const Device device : {Device::cpu(), Device::cuda(3), Device::rocm()}) {
    EXPECT_EQ(Device::parse(to_string(device)), device);
  }
  for (const char* wrong : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    EXPECT_THAT([&] { Device::parse(wrong); }, refuses("device")) << wrong;
  }
  EXPECT_EQ(Activation::parse("clipped_relu"), Activation::clipped_relu(6));
  EXPECT_EQ(Activation::parse("silu"), Activation::swish(1));
  EXPECT_EQ(Activation::parse("leaky_relu"), Activation::leaky_relu(0.01));
  EXPECT_EQ(Activation::parse("hardswish"), Activation::hardswish());
  EXPECT_EQ(Activation::parse("hardsigmoid"), Activation::hardsigmoid());
  EXPECT_THAT([] { Activation::leaky_relu(std::nan("")); }, refuses("negative_slope"));
  EXPECT_THAT([] { Activation::parse("softplus"); }, refuses("activation"));
  EXPECT_THAT([] { Activation::clipped_relu(-1); }, refuses("ceiling"));
  EXPECT_THAT([] { Activation::elu(std::nan("")); }, refuses("alpha"));
}

}  // namespace
}  // namespace gemmet::test
