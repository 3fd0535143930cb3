#include <cmath>

#include "scratch.h"
#include "support/json.h"
#include "support/text.h"

namespace gradc {
namespace {

template <class Text>
std::string raw_bytes(const Text& text, bool swapped) {
  std::string bytes(reinterpret_cast<const char*>(text.data()), text.size() * sizeof text[0]);
  for (size_t i = 0; swapped && i < bytes.size(); i += 2) std::swap(bytes[i], bytes[i + 1]);
  return bytes;
}

void check_json_refused(const std::string& text, const std::string& part) {
  check_fails([&] { parse_json(text); }, part);
}

TEST_CASE("JSON keeps the order of keys and the line of each value") {
  const Json json = parse_json("{\"z\": 1\n,\"a\":\r\n[true,\n2.5\n]}");
  CHECK(json.dump() == R"({"z": 1, "a": [true, 2.5]})");
  CHECK(json.at("z").line() == 1);
  CHECK(json.at("a").line() == 3);
  CHECK(json.at("a").as_array()[1].line() == 4);
}

TEST_CASE("JSON reads the same however it was saved") {
  const std::string clean = R"({"é𝄞": ["nan", "inf", "-inf", "// NaN,]"]})";
  const std::u16string utf16 = uR"({"é𝄞": [NaN, Infinity, -Infinity, "// NaN,]"]})";
  const std::u32string utf32 = UR"({"é𝄞": [NaN, Infinity, -Infinity, "// NaN,]"]})";
  for (const std::string& text : {"\xef\xbb\xbf" + clean, "// a \"note\r\n" + clean + " /* NaN\n*/",
                                  std::string(R"({"é𝄞": [NaN, Infinity, -Infinity, "// NaN,]", /**/ ], })"),
                                  raw_bytes(utf16, false), raw_bytes(utf16, true), raw_bytes(u"\ufeff" + utf16, false),
                                  raw_bytes(u"\ufeff" + utf16, true), raw_bytes(U"\ufeff" + utf32, false)}) {
    CHECK(parse_json(text).dump() == clean);
  }
}

TEST_CASE("JSON numbers are exact") {
  CHECK(parse_json("9007199254740993").as_integer() == 9007199254740993);
  CHECK(parse_json("-9223372036854775808").as_integer() == INT64_MIN);
  CHECK(parse_json("4.0").as_integer() == 4);
  CHECK_FALSE(parse_json("9223372036854775808").is_integer());
  CHECK(std::signbit(parse_json("-0").as_number()));
  for (const double value : {0.1, 1.0 / 3, 5e-324, 1.7976931348623157e308}) {
    CHECK(parse_json(Json(value).dump()).as_number() == value);
  }
  CHECK(Json(-0.0).dump() == "-0.0");
  check_fails([] { parse_json("4.5").as_integer(); }, "expected an integer, not the number 4.5");
}

TEST_CASE("written JSON is valid and cannot drive a terminal") {
  CHECK(Json("\x1b[2J\"\\\n\xc2\x9b\xff").dump() == R"("\u001b[2J\"\\\n\u009b�")");
}

TEST_CASE("a message is valid UTF-8 whatever it quotes") {
  CHECK(printable("a\u202d\u202c\ufffe名") == "a\\u202d\u202c\\ufffe名");
  CHECK(printable("é\xff\xc2\x9b\xe2\x82") == R"(é\xff\u009b\xe2\x82)");
}

TEST_CASE("a suggestion that looks the same says how it differs") {
  CHECK(suggestion("cafe\u0301s", {"caf\u00e9s"}).find("separate characters") != std::string::npos);
}

TEST_CASE("bad JSON names the place and the cause") {
  check_json_refused("{\"a\": 1,\n \"a\": 2}", "line 2, column 4: duplicate key 'a', first given on line 1");
  std::string many = "{";
  for (int i = 0; i < 40; ++i) many += fmt::format("\"k{}\": 0,", i);
  check_json_refused(many + "\"k3\": 1}", "duplicate key 'k3'");
  check_json_refused("[NaN, 1 2]", "line 1, column 9");
  check_json_refused("{\"a\": [1, 2", "ends too early");
  check_json_refused("[1,,]", "invalid JSON");
  check_json_refused("[,]", "invalid JSON");
  check_json_refused("{'a': 1}", "double quotes");
  check_json_refused("[True]", "true, false and null");
  check_json_refused("[\"caf\xe9\"]", "not UTF-8");
  check_json_refused("[1e999]", "too large");
  check_json_refused("[1] /* open", "never closed");
  check_json_refused(std::string("[1]\0junk", 8), "zero byte");
  check_json_refused(" \n", "empty");
  check_json_refused(std::string(1'000'000, '['), "nesting is past the limit");
  check_fails([] { parse_json(R"({"shpae": 1})").allow_keys({"dtype", "shape"}); }, "did you mean 'shape'");
}

}  // namespace
}  // namespace gradc
