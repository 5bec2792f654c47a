#pragma once

#include <memory>
#include <typeindex>
#include <utility>
#include <vector>

namespace gemmet::detail {

/// Vendors' handles by type, each made on first use. A library that no plan needs is never loaded.
class Handles {
 public:
  template <class Handle>
  Handle* find() const {
    for (const auto& [type, handle] : handles_) {
      if (type == typeid(Handle)) return static_cast<Handle*>(handle.get());
    }
    return nullptr;
  }

  template <class Handle>
  Handle& get() {
    if (auto* const known = find<Handle>()) return *known;
    const auto made = std::make_shared<Handle>();
    handles_.emplace_back(typeid(Handle), made);
    return *made;
  }

 private:
  std::vector<std::pair<std::type_index, std::shared_ptr<void>>> handles_;
};

}  // namespace gemmet::detail
