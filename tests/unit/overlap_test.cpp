#include "core/overlap.hpp"

#include <gtest/gtest.h>

#include <set>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using detail::Overlap;

Layout random_layout(Draw& draw) {
  Dims shape;
  Dims strides;
  for (std::int64_t dim = draw.between(0, 3); dim > 0; --dim) {
    shape.push_back(draw.between(1, 4));
    strides.push_back(draw.between(-12, 12));
  }
  return {draw.among({DType::f16, DType::f32}), shape, strides};
}

std::multiset<std::int64_t> bytes_in(const Layout& layout, std::int64_t first) {
  std::multiset<std::int64_t> bytes;
  const std::int64_t size = detail::bytes_of(layout.dtype());
  for (std::int64_t at = 0; at < layout.element_count(); ++at) {
    const std::int64_t offset =
        detail::offset_of(detail::index_at(at, layout.shape()), layout.strides());
    for (std::int64_t byte = 0; byte < size; ++byte) bytes.insert(first + (offset * size) + byte);
  }
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  Draw draw{4};
  alignas(16) const std::array<char, 2048> memory{};
  for (int time = 0; time < 20000; ++time) {
    const Layout first = random_layout(draw);
    const Layout second = random_layout(draw);
    const std::int64_t shift = detail::bytes_of(second.dtype()) * draw.between(-20, 20);
    const auto mine = bytes_in(first, 0);
    const auto theirs = bytes_in(second, shift);
    const bool shares = std::ranges::any_of(mine, [&](auto byte) { return theirs.contains(byte); });
    const bool repeats = std::ranges::adjacent_find(mine) != mine.end();
    ASSERT_EQ(detail::overlap_between(&memory[1024], first, &memory[1024 + shift], second),
              shares ? Overlap::yes : Overlap::no);
    ASSERT_EQ(detail::overlap_within(first), repeats ? Overlap::yes : Overlap::no);
  }
}

TEST(Overlap, BlocksOfAVastMatrixAreDecided) {
  constexpr std::int64_t side = 1'000'003;
  const Layout block{DType::u8, {side, 500}, {side, 1}};
  const std::array<char, 501> row{};
  EXPECT_EQ(detail::overlap_between(row.data(), block, &row[500], block), Overlap::no);
  EXPECT_EQ(detail::overlap_between(row.data(), block, &row[499], block), Overlap::yes);
}

}  // namespace
}  // namespace gemmet::test
