#include "regex.hpp"

#include <stdexcept>

#ifdef HAS_ONIGURUMA
#include <oniguruma.h>

#include <array>

namespace {

const OnigUChar* bytes_of(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

std::string message_of(int status, OnigErrorInfo info = {}) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> text{};
  return {text.data(), text.data() + onig_error_code_to_str(text.data(), status, &info)};
}

}  // namespace

Regex::Regex(const std::string& pattern) {
  OnigEncoding utf8 = ONIG_ENCODING_UTF8;
  onig_initialize(&utf8, 1);
  OnigRegex compiled = nullptr;
  OnigErrorInfo info{};
  const int status = onig_new(&compiled, bytes_of(pattern), bytes_of(pattern) + pattern.size(),
                              ONIG_OPTION_NONE, utf8, ONIG_SYNTAX_DEFAULT, &info);
  if (status != ONIG_NORMAL) throw std::runtime_error(pattern + ": " + message_of(status, info));
  compiled_.reset(compiled, onig_free);
}

void Regex::split(std::string_view text,
                  const std::function<void(std::string_view, bool)>& use) const {
  const OnigUChar* const first = bytes_of(text);
  const OnigUChar* const last = first + text.size();
  if (onigenc_is_valid_mbc_string(ONIG_ENCODING_UTF8, first, last) == 0) {
    throw std::runtime_error("the prompt is not UTF-8");
  }
  const std::shared_ptr<OnigRegion> match{onig_region_new(),
                                          [](OnigRegion* region) { onig_region_free(region, 1); }};
  std::size_t done = 0;
  while (done < text.size()) {
    const int status = onig_search(compiled_.get(), first, last, first + done, last, match.get(),
                                   ONIG_OPTION_FIND_NOT_EMPTY);
    if (status == ONIG_MISMATCH) return use(text.substr(done), false);
    if (status < 0) throw std::runtime_error("the prompt cannot be split: " + message_of(status));
    const std::size_t begin = match->beg[0];
    if (begin > done) use(text.substr(done, begin - done), false);
    done = match->end[0];
    use(text.substr(begin, done - begin), true);
  }
}

#else

Regex::Regex(const std::string& /*pattern*/) {
  throw std::runtime_error("this build reads no text, as it lacks Oniguruma (libonig-dev)");
}

void Regex::split(std::string_view /*text*/,
                  const std::function<void(std::string_view, bool)>& /*use*/) const {}

#endif
