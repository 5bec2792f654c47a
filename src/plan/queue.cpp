#include "plan/queue.hpp"

#include "core/errors.hpp"

namespace gemmet::detail {

void throw_under_capture(std::string_view action) {
  throw Unsupported(fmt::format(
      "cannot {} while the stream is being captured; the capture is unharmed. To capture a call, "
      "first run it or make its plan on this Context; from Python, first run it on this stream",
      action));
}

}  // namespace gemmet::detail
