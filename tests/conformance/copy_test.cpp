#include "core/strides.hpp"
#include "reference/reference.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

class Copy : public DeviceTest {
 protected:
  static void expect_equal(const ConstView& result, const ConstView& source) {
    Dims index = detail::filled(source.rank(), 0);
    for (std::int64_t left = source.layout().element_count(); left > 0; --left) {
      ASSERT_EQ(reference::read(result, index), reference::read(source, index)) << to_string(index);
      detail::advance(index, source.shape());
    }
  }

  void in_every_direction(DType dtype, const Dims& shape, const Placement& from,
                          const Placement& to) {
    Array source{ctx(), dtype, shape, from, 1};
    Array destination{ctx(), dtype, shape, to, 2};
    SCOPED_TRACE(source.text() + " to " + destination.text());
    for (const View& side : {source.on_device(), source.initial()}) {
      destination.reset();
      ctx().copy(side, destination.on_device());
      expect_equal(destination.fetch(), source.initial());
      EXPECT_TRUE(destination.guards_are_intact());
    }
    ctx().download(source.on_device(), destination.initial());
    destination.reset();
    expect_equal(destination.fetch(), source.initial());
    EXPECT_TRUE(destination.guards_are_intact());
  }
};

TEST_P(Copy, TransposesOfUnalignedMatrices) {
  for (const DType dtype : floating_dtypes) {
    for (const int offset : {0, 1, 5}) {
      in_every_direction(dtype, {2, 131, 70}, column_major(3), {.offset = offset});
      in_every_direction(dtype, {67, 199}, {.gap = 2, .offset = offset}, {.offset = 3});
    }
  }
}

TEST_P(Copy, RandomLayouts) {
  Draw draw{3};
  for (unsigned done = 0; done < draw_count(); ++done) {
    const int rank = static_cast<int>(draw.between(0, 5));
    Dims shape;
    while (shape.size() < rank) shape.push_back(draw.between(1, rank <= 3 ? 40 : 7));
    const DType dtype = floating_dtypes[draw.between(0, 5)];
    const Placement from = draw.placement(rank, {}, true);
    in_every_direction(dtype, shape, from, draw.placement(rank, {}, false));
  }
}

TEST_P(Copy, UploadsIntoAnyLayout) {
  const std::vector<float> given{1, 2, 3, 4, 5, 2049};
  const ConstView source{given, {2, 3}};
  const Layout layout = Layout::column_major(DType::f16, {2, 3});
  EXPECT_THAT([&] { ctx().upload(source.t(), layout); }, refuses("layout"));
  EXPECT_THAT([&] { ctx().upload(source, Layout{DType::f32, {2, 3}, {0, 1}}); }, refuses("layout"));
  GEMMET_SKIP_ON_AMD("converting dtypes");
  const Tensor uploaded = ctx().upload(source, layout);
  EXPECT_EQ(uploaded.dtype(), DType::f16);
  EXPECT_EQ(uploaded.strides(), layout.strides());
  EXPECT_THAT(values(uploaded), testing::ElementsAre(1, 2, 3, 4, 5, 2048));
}

TEST_P(Copy, IntegersKeepTheirBits) {
  const auto transposes = [this]<class T>(std::vector<T> given) {
    const Tensor uploaded = ctx().upload(ConstView{given, {2, 2}});
    std::vector<T> result(4);
    ctx().download(uploaded.t(), View{result, {2, 2}});
    std::swap(given[1], given[2]);
    EXPECT_EQ(result, given);
  };
  transposes(std::vector<std::int8_t>{-128, -1, 5, 127});
  transposes(std::vector<std::int32_t>{INT32_MIN, -1, 5, INT32_MAX});
  transposes(std::vector<std::int64_t>{INT64_MIN, -1, 5, INT64_MAX});
}

TEST_P(Copy, WorksWithNoWorkspace) {
  ctx().set_workspace_limit(0);
  in_every_direction(DType::f32, {30, 50}, column_major(), {});
  EXPECT_EQ(ctx().workspace_size(), 0);
}

GEMMET_ON_EVERY_DEVICE(Copy);

}  // namespace
}  // namespace gemmet::test
