#include "plan/queue.hpp"

#include "core/errors.hpp"

namespace gemmet::detail {

void throw_under_capture(std::string_view action) {
  throw Unsupported(fmt::format(
      "cannot {} while the stream is being captured; the capture is unharmed. To capture a call, "
      "first run it once on any stream, or make its plan",
      action));
}

}  // namespace gemmet::detail
