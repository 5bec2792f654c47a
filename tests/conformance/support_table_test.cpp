// Keeps the table in docs/support.md true.

#include <map>

#include "core/text.hpp"
#include "support/device_test.hpp"
#include "support/operations.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

using SupportTable = DeviceTest;
using Cells = std::vector<std::string>;

/// The table's rows by their first cells, with no spaces round a cell and no backticks.
std::map<std::string, Cells> read_table() {
  std::map<std::string, Cells> rows;
  const std::string page = replaced(contents_of(GEMMET_DOCS_DIR "/support.md"), "`", "");
  for (std::string_view rest = page; !rest.empty();) {
    std::string_view line = detail::take_until(rest, '\n');
    if (!line.starts_with("| ")) continue;
    line.remove_prefix(1);
    Cells cells;
    while (!line.empty()) {
      std::string& cell = cells.emplace_back(detail::take_until(line, '|'));
      cell.erase(cell.find_last_not_of(' ') + 1).erase(0, cell.find_first_not_of(' '));
    }
    rows[cells[0]] = Cells(cells.begin() + 1, cells.end());
  }
  return rows;
}

bool runs(Context& ctx, const Sample& sample) try {
  SampleArrays arrays{ctx, sample};
  sample.run(ctx, arrays.views());
  ctx.synchronize();
  return true;
} catch (const Unsupported&) {
  return false;
} catch (const InvalidArgument&) {
  return false;
}

bool promises(const std::string& cell, Device device, DType dtype) {
  const char letter = std::array{'C', 'N', 'A'}[static_cast<std::size_t>(device.kind())];
  const bool is_too_old = cell.ends_with('*') && lacks_sums(device, dtype);
  return cell.find(letter) != std::string::npos && !is_too_old;
}

TEST_P(SupportTable, SaysWhatRunsAndTheRestIsRefused) {
  const std::map<std::string, Cells> table = read_table();
  ASSERT_EQ(table.size(), operations().size() + 1);
  const Cells& header = table.at("Operation");
  Draw draw{3};
  for (std::uint8_t number = 0; size_in_bits(DType{number}) > 0; ++number) {
    const DType dtype{number};
    const auto column = std::ranges::find(header, to_string(dtype)) - header.begin();
    for (const Operation& operation : operations()) {
      const std::string& cell = table.at(operation.name).at(column);
      EXPECT_EQ(runs(ctx(), operation.sample(dtype, draw)), promises(cell, GetParam(), dtype))
          << operation.name << " of " << to_string(dtype) << " is marked '" << cell << "'";
    }
  }
}

GEMMET_ON_EVERY_DEVICE(SupportTable);

}  // namespace
}  // namespace gemmet::test
