#include "support/encoding.h"

#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>

#include <algorithm>

#include "support/error.h"

// In place of ICU's 30 MB of locales and code pages. What is used here is in its code.
extern "C" const uint64_t U_ICUDATA_ENTRY_POINT[8] = {};

namespace gradc {
namespace {

constexpr size_t kSampleBytes = 32;
constexpr int32_t kLittleEvidence = 20;  // ICU is this sure of UTF-16 in any bytes with a single zero.

// ICU's name for the encoding if it is UTF-16 or UTF-32. Its other guesses can be wrong about sound UTF-8.
std::string wide_encoding_of(std::string_view bytes) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&status));
  ucsdet_setText(detector.getAlias(), bytes.data(), static_cast<int32_t>(std::min(bytes.size(), kSampleBytes)),
                 &status);
  const UCharsetMatch* match = ucsdet_detect(detector.getAlias(), &status);
  if (match == nullptr || ucsdet_getConfidence(match, &status) <= kLittleEvidence) return "";
  const std::string name = ucsdet_getName(match, &status);
  return name.starts_with("UTF-16") || name.starts_with("UTF-32") ? name : "";
}

std::string convert(std::string_view bytes, const std::string& encoding) {
  UErrorCode status = bytes.size() / 2 * 3 > INT32_MAX ? U_INPUT_TOO_LONG_ERROR : U_ZERO_ERROR;
  const icu::LocalUConverterPointer converter(ucnv_open(encoding.c_str(), &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
  std::string text(converter.isValid() ? bytes.size() / 2 * 3 : 0, '\0');
  text.resize(ucnv_toAlgorithmic(UCNV_UTF8, converter.getAlias(), text.data(), static_cast<int32_t>(text.size()),
                                 bytes.data(), static_cast<int32_t>(bytes.size()), &status));
  if (status == U_TRUNCATED_CHAR_FOUND) fail("the {} text ends in the middle of a character", encoding.substr(0, 6));
  if (status == U_INPUT_TOO_LONG_ERROR) fail("it is too long for {} text: save it as UTF-8", encoding.substr(0, 6));
  if (status > U_ZERO_ERROR || text.find('\0') != std::string::npos)
    fail("this is not text: it is neither UTF-8 nor {}", encoding.substr(0, 6));
  return text;
}

}  // namespace

bool is_wide_text(std::string_view bytes) { return !wide_encoding_of(bytes).empty(); }

std::string to_utf8(std::string_view bytes) {
  const std::string encoding = wide_encoding_of(bytes);
  std::string text = encoding.empty() ? std::string(bytes) : convert(bytes, encoding);
  std::string_view rest = text;
  while (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  text.erase(0, text.size() - rest.size());
  return text;
}

int32_t take_character(std::string_view& text) {
  int32_t length = 0;
  UChar32 character = 0;
  U8_NEXT(text, length, static_cast<int32_t>(std::min<size_t>(text.size(), U8_MAX_LENGTH)), character);
  text.remove_prefix(character < 0 ? 1 : length);
  return character;
}

}  // namespace gradc
