#include <fmt/core.h>

#include <map>

#include "core/strides.hpp"
#include "reference/layers.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using testing::ElementsAre;
using testing::IsNan;

struct SoftmaxCase {
  DType dtype = DType::f32;
  Dims shape;
  bool is_log = false;
  Placement x{};
  /// None is in place.
  std::optional<Placement> out = Placement{};
  SoftmaxOptions options{};
  std::optional<Dims> lengths = std::nullopt;
  double shift = 0;
};

class Softmax : public DeviceTest {
 protected:
  std::set<std::string> conform(const SoftmaxCase& call) {
    const int axis = (call.options.axis + call.shape.size()) % call.shape.size();
    SCOPED_TRACE(fmt::format("log {} axis {} scale {} causal {}", call.is_log, axis,
                             call.options.scale.value().real(),
                             static_cast<int>(call.options.causal)));
    Array x{ctx(), call.dtype, call.shape, call.x, 1};
    x.edit([&](auto value) { return (value * 9.0) + call.shift; });
    Array separate{ctx(), call.dtype, call.shape, call.out.value_or(Placement{}), 2};
    Array& out = call.out ? separate : x;
    Array lengths{ctx(),
                  call.is_log ? DType::i32 : DType::i64,
                  call.lengths.value_or(Dims{}),
                  {.step = 2},
                  3};
    // From a little below nothing to a little beyond the row.
    lengths.edit([&](auto value) {
      return (0.5 + (value / 160.0)) * static_cast<double>(call.shape[axis]);
    });
    SoftmaxOptions on_host = call.options;
    SoftmaxOptions on_device = call.options;
    if (call.lengths) {
      on_host.lengths = lengths.initial();
      on_device.lengths = lengths.on_device();
    }
    std::map<std::int64_t, std::vector<reference::Expected>> rows;
    const Dims dense = Layout{call.dtype, call.shape}.strides();
    const Output expected = expecting(out, [&](const Dims& index) {
      auto& row = rows[detail::offset_of(index, dense) - (index[axis] * dense[axis])];
      if (row.empty()) row = reference::softmax(x.initial(), on_host, call.is_log, index);
      return row[index[axis]];
    });
    return verify_every_way(ctx(), {&x, &lengths}, {expected}, [&] {
      (call.is_log ? log_softmax : softmax)(ctx(), x.on_device(), out.on_device(), on_device);
    });
  }
};

TEST_P(Softmax, RandomAxesMasksAndLayouts) {
  Draw draw{31};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    const int rank = static_cast<int>(draw.between(1, 4));
    SoftmaxCase call{real_dtypes[draw.between(0, 3)], draw.shape(rank), draw.one_in(2)};
    call.out = draw.one_in(4) ? std::nullopt : std::optional{draw.placement(rank, {}, false)};
    call.x = draw.placement(rank, {}, call.out.has_value());
    const int axis = draw.one_in(2) ? rank - 1 : static_cast<int>(draw.between(0, rank - 1));
    call.options.axis = draw.one_in(2) ? axis : axis - rank;
    call.options.scale = draw.among({1.0, 1.0, 0.125, 12.0, -0.5, 0.0});
    if (axis > 0) {
      call.options.causal = draw.among({Causal::none, Causal::top_left, Causal::bottom_right});
    }
    if (draw.one_in(2)) {
      Dims lengths = call.shape;
      for (std::int64_t& size : lengths) size = draw.one_in(3) ? 1 : size;
      lengths[axis] = 1;
      call.lengths = draw.one_in(2) ? lengths : detail::without(lengths, axis);
    }
    call.shift = draw.among({0.0, 0.0, 1000.0, -1000.0});
    conform(call);
  }
}

TEST_P(Softmax, RowsOfEveryLength) {
  std::set<std::string> ran;
  for (const DType dtype : real_dtypes) {
    for (const int size : {1, 10, 64, 197, 768, 4096, 50257}) {
      ran.merge(conform({dtype, {3, size}, size % 2 == 0}));
      conform({.dtype = dtype, .shape = {4, size}, .x = {.gap = 3}, .lengths = Dims{4}});
    }
  }
  conform({DType::bf16, {3, 8200}, true});
  conform({.shape = {2, 420'003}, .out = std::nullopt});
  conform({.dtype = DType::f16, .shape = {9000, 136}});
  conform({.dtype = DType::f16, .shape = {600'001, 2}});
  conform({.shape = {3, 2, 200'008}, .options = {.axis = 1}});
  conform({.shape = {2, 5000, 3}, .options = {.axis = 1}});
  for (const DType dtype : real_dtypes) {
    ran.merge(conform({.dtype = dtype, .shape = {2, 21, 600}, .options = {.axis = 1}}));
    conform({.dtype = dtype,
             .shape = {2, 300, 37},
             .x = {.gap = 3},
             .out = std::nullopt,
             .options = {.axis = 1}});
    conform({dtype, {701, 21}, true});
  }
  EXPECT_EQ(ran.contains("across_rows"), GetParam() == Device::cpu());
  EXPECT_EQ(ran.contains("staged_rows"), GetParam() != Device::cpu());
  EXPECT_EQ(ran.contains("contiguous_rows"), GetParam() != Device::cpu());
}

TEST_P(Softmax, BatchesOfRowsThatShareALength) {
  for (const DType dtype : real_dtypes) {
    for (const bool is_log : {false, true}) {
      conform({dtype, {7, 19, 43}, is_log, {.gap = 1}, std::nullopt, {}, Dims{7, 1}});
    }
  }
}

TEST_P(Softmax, MaskedEntriesAreNotRead) {
  for (const DType dtype : real_dtypes) {
    const Tensor x = tensor({5, NAN, NAN, 3, 3, INFINITY}, {2, 3}, dtype);
    Tensor out = ctx().empty(dtype, {2, 3});
    softmax(ctx(), x, out, {.causal = Causal::top_left});
    EXPECT_THAT(values(out), ElementsAre(1, 0, 0, 0.5, 0.5, 0));

    const std::vector<std::int32_t> on_host{2, 0};
    const Tensor lengths = ctx().upload(ConstView{on_host});
    softmax(ctx(), x, out, {.causal = Causal::bottom_right, .lengths = lengths.slice(0, 0, 1)});
    EXPECT_THAT(values(out), ElementsAre(1, 0, 0, 0.5, 0.5, 0));
    log_softmax(ctx(), x, out, {.lengths = lengths});
    EXPECT_THAT(values(out),
                ElementsAre(IsNan(), IsNan(), -INFINITY, -INFINITY, -INFINITY, -INFINITY));
  }
}

TEST_P(Softmax, ExtremeValues) {
  const Tensor x = tensor(
      {3e38F, 3e38F, -3e38F, 1, -INFINITY, 1, 1, INFINITY, 1, -INFINITY, -INFINITY, -INFINITY},
      {4, 3});
  Tensor out = ctx().empty(DType::f32, {4, 3});
  const Tensor scale = full(8, {1});
  softmax(ctx(), x, out, {.scale = scale});
  EXPECT_THAT(values(out.slice(0, 0, 2)), ElementsAre(0.5, 0.5, 0, 0.5, 0, 0.5));
  EXPECT_THAT(values(out.slice(0, 2, 4)), testing::Each(IsNan()));
}

TEST_P(Softmax, MostOfALongRowMayBeMinusInfinity) {
  constexpr std::int64_t size = 400'000;
  Tensor x = full(-INFINITY, {2, size});
  fill(ctx(), 3e38, x.select(0, 0).slice(0, 7, size, size / 2));
  softmax(ctx(), x, x, {.scale = 0.5});
  Floats right(size);
  right[7] = right[7 + (size / 2)] = 0.5;
  EXPECT_EQ(values(x.select(0, 0)), right);
  EXPECT_THAT(values(x.select(0, 1)), testing::Each(IsNan()));
}

TEST_P(Softmax, TermsOfF64SpanHundredsOfDecades) {
  for (const Dims& shape : {Dims{3, 1001}, Dims{400, 5}}) {
    conform({.dtype = DType::f64, .shape = shape, .options = {.scale = 38}});
  }
}

TEST_P(Softmax, RefusesBadCalls) {
  const Tensor x = full(1, {2, 4});
  Tensor out = full(7, {2, 4});
  const Tensor integers = ctx().empty(DType::i32, {2, 4});
  EXPECT_THAT([&] { softmax(ctx(), x, out, {.axis = 2}); }, refuses("axis"));
  EXPECT_THAT([&] { softmax(ctx(), x, out, {.axis = -3}); }, refuses("axis"));
  EXPECT_THAT([&] { softmax(ctx(), x, out.t()); }, refuses("out", "shape"));
  EXPECT_THAT([&] { softmax(ctx(), out.slice(1, 3, -1, -1), out); }, refuses("out", "overlaps x"));
  EXPECT_THAT([&] { softmax(ctx(), x, out, {.axis = 0, .causal = Causal::top_left}); },
              refuses("causal"));
  EXPECT_THAT([&] { softmax(ctx(), x, out, {.lengths = x}); }, refuses("lengths", "i32"));
  EXPECT_THAT([&] { softmax(ctx(), x, out, {.lengths = integers}); }, refuses("lengths", "shape"));
  EXPECT_THAT([&] { softmax(ctx(), x, out, {.scale = std::complex{1.0, 1.0}}); }, refuses("scale"));
  EXPECT_THROW(log_softmax(ctx(), integers, out), Unsupported);
  EXPECT_EQ(values(out), Floats(8, 7));
}

GEMMET_ON_CPU_AND_CUDA(Softmax);

}  // namespace
}  // namespace gemmet::test
