#pragma once

#include <set>
#include <string>
#include <string_view>

namespace gemmet::tools {

/// The forms of a log's calls, apart from their sizes and transposes. A command has no mark at its
/// end, so only these can show that "-k 10" is the start of "-k 1024 --beta 1".
class CallOutlines {
 public:
  void add(std::string_view call);
  /// Whether it stops where the earlier calls of its form go on.
  bool stops_early(std::string_view call) const;

 private:
  /// Each with a line break and the call's last number after it.
  std::set<std::string> outlines_;
};

}  // namespace gemmet::tools
