#include "common/json_file.hpp"

#include <fstream>
#include <sstream>

Json parse_json_object(const std::string& text) {
  Json json = Json::parse(text);
  if (!json.is_object()) throw std::runtime_error("holds no JSON object");
  return json;
}

void read_json(const std::filesystem::path& file, const std::function<void(const Json&)>& use) try {
  const std::ifstream stream{file};
  if (!stream) throw std::runtime_error("cannot be opened");
  use(parse_json_object((std::ostringstream{} << stream.rdbuf()).str()));
} catch (const std::exception& error) {
  throw std::runtime_error(file.string() + ": " + error.what());
}

const Json& member(const Json& object, const std::string& key) {
  static const Json null;
  return object.contains(key) ? object.at(key) : null;
}

void require(const Json& object, const std::string& key, const Json& supported) {
  const Json& value = member(object, key);
  if (value.is_null() || value == supported) return;
  throw std::runtime_error(key + (value.is_primitive() ? ' ' + value.dump() : "") +
                           " is not supported");
}
