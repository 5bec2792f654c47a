#pragma once

#include <gemmet/vendor/owner.hpp>
#include <optional>

#include "plan/handle_pool.hpp"
#include "plan/handles.hpp"
#include "plan/queue.hpp"

namespace gemmet::detail {

/// What the queues of GPUs share, over one runtime's wrappers.
template <class Stream, class Event, class EventFlag>
class StreamQueue : public Queue {
 public:
  using Native = decltype(std::declval<Stream>().native());

  StreamQueue(HandlePool& pool, std::optional<NativeStream> borrowed)
      : pool_(pool),
        first_stream_(borrowed ? Stream{vendor::borrow, static_cast<Native>(*borrowed)}
                               : Stream{}) {}
  StreamQueue(const StreamQueue&) = delete;
  StreamQueue& operator=(const StreamQueue&) = delete;
  ~StreamQueue() override { StreamQueue::end_work(); }

  Native native() const { return stream_.native(); }
  const Stream& current() const { return stream_; }

  /// A library's handle for plans, on loan from the device's pool until `end_work`.
  template <class Handle>
  Handle& handle() {
    for (const HandlePool::Entry& loan : loans_) {
      if (loan.type == typeid(Handle)) return *static_cast<Handle*>(loan.handle.get());
    }
    if (!pool_.lend(typeid(Handle), loans_)) {
      relaxed([this] { loans_.push_front({typeid(Handle), std::make_shared<Handle>()}); });
    }
    return *static_cast<Handle*>(loans_.front().handle.get());
  }

  /// The same, on this queue's stream, which it does not keep alive.
  template <class Handle>
  Handle& handle_on_stream() {
    auto& loan = handle<Handle>();
    if (loan.stream().native() != native()) loan.set_stream(Stream{vendor::borrow, native()});
    return loan;
  }

  /// This queue's own handle, for the user's calls. Under capture it throws rather than make one.
  template <class Handle>
  Handle& users_handle() {
    if (auto* const known = users_handles_.template find<Handle>()) return *known;
    if (is_capturing()) throw_under_capture("make a vendor's handle");
    return users_handles_.template get<Handle>();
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

  void end_work() noexcept final {
    if (!loans_.empty()) pool_.take_back(loans_);
  }

  void retain_handles(Retained& retained) override {
    for (HandlePool::Entry& loan : loans_) {
      loan.capturer = std::this_thread::get_id();
      retained.insert(loan.handle);
    }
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
  HandlePool& pool() const { return pool_; }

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

  HandlePool& pool_;
  Stream first_stream_;
  Stream stream_ = first_stream_.share();
  /// An event after the work on earlier streams, which used the same workspace. A capture cannot
  /// wait on it, so the wait is deferred until there is work outside one.
  Event handover_{EventFlag::disable_timing};
  bool owes_wait_ = false;
  HandlePool::Entries loans_;
  Handles users_handles_;
};

}  // namespace gemmet::detail
