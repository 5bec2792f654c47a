#pragma once

#include <gemmet/vendor/owner.hpp>
#include <optional>

#include "plan/handles.hpp"
#include "plan/queue.hpp"

namespace gemmet::detail {

/// What the queues of GPUs share, over one runtime's wrappers.
template <class Stream, class Event, class EventFlag>
class StreamQueue : public Queue {
 public:
  using Native = decltype(std::declval<Stream>().native());

  explicit StreamQueue(std::optional<NativeStream> borrowed)
      : first_stream_(borrowed ? Stream{vendor::borrow, static_cast<Native>(*borrowed)}
                               : Stream{}) {}

  Native native() const { return stream_.native(); }
  const Stream& current() const { return stream_; }

  /// This queue's own handle of a library. Under capture it throws rather than make one.
  template <class Handle>
  Handle& handle() {
    if (auto* const known = handles_.template find<Handle>()) return *known;
    if (is_capturing()) throw_under_capture("make a vendor's handle");
    return handles_.template get<Handle>();
  }

  /// The same, on this queue's stream.
  template <class Handle>
  Handle& handle_on_stream() {
    auto& own = handle<Handle>();
    if (own.stream().native() != native()) own.set_stream(stream_);
    return own;
  }

  NativeStream stream() const final { return native(); }

  void set_stream(NativeStream stream) final {
    if (!begin_work()) {
      handover_.record(stream_);
      owes_wait_ = true;
    }
    stream_ = {vendor::borrow, static_cast<Native>(stream)};
    begin_work();
  }

  bool begin_work() final {
    if (is_capturing()) return true;
    if (owes_wait_) stream_.wait(handover_);
    owes_wait_ = false;
    return false;
  }

  std::shared_ptr<const Marker> record() final {
    const auto marker = std::make_shared<OwnMarker>();
    marker->event.record(stream_);
    return marker;
  }

  void wait(const Marker& marker) final {
    if (const auto* own_kind = dynamic_cast<const OwnMarker*>(&marker)) {
      stream_.wait(own_kind->event);
      return;
    }
    if (is_capturing()) throw_under_capture("wait for another vendor's event");
    marker.synchronize();
  }

  bool is_capturing() const final { return stream_.is_capturing(); }

  void synchronize() const final {
    handover_.synchronize();
    stream_.synchronize();
  }

 protected:
  /// A function that times what `enqueue` puts on the stream.
  std::function<double()> between_events(std::function<void()> enqueue) {
    return
        [this, enqueue = std::move(enqueue), events = std::make_shared<std::pair<Event, Event>>()] {
          auto& [start, stop] = *events;
          start.record(stream_);
          enqueue();
          stop.record(stream_);
          stop.synchronize();
          return stop.seconds_since(start);
        };
  }

 private:
  struct OwnMarker final : Marker {
    void synchronize() const override { event.synchronize(); }
    Event event{EventFlag::disable_timing};
  };

  Stream first_stream_;
  Stream stream_ = first_stream_.share();
  /// The end of the work on earlier streams, which used the same workspace. A capture cannot wait
  /// for it, so the wait is owed until there is work outside one.
  Event handover_{EventFlag::disable_timing};
  bool owes_wait_ = false;
  Handles handles_;
};

}  // namespace gemmet::detail
