#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

using Json = nlohmann::json;

Json parse_json_object(const std::string& text);

/// Hands `use` the object that a file holds. Any error that either raises names the file.
void read_json(const std::filesystem::path& file, const std::function<void(const Json&)>& use);

/// A member of an object, or null if it has none of that name.
const Json& member(const Json& object, const std::string& key);

/// Refuses a member that is neither null nor `supported`.
void require(const Json& object, const std::string& key, const Json& supported);

/// A member that must be present, as a T. An error names it.
template <class T>
T get(const Json& object, const std::string& key) {
  if (member(object, key).is_null()) throw std::runtime_error("has no " + key);
  try {
    return object.at(key).get<T>();
  } catch (const Json::exception& error) {
    throw std::runtime_error(key + ": " + error.what());
  }
}

template <class T>
T get(const Json& object, const std::string& key, const T& otherwise) {
  return member(object, key).is_null() ? otherwise : get<T>(object, key);
}
