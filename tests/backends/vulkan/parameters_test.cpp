// The compiler checks the generator against shader_parameters.h. This checks that header against shaders/, where
// `#if` would take a misspelt name for 0.
#include <doctest/doctest.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "backends/vulkan/codegen/shader_library.h"
#include "backends/vulkan/codegen/shader_parameters.h"

namespace gradc::vulkan::test {
namespace {

using Words = std::set<std::string>;

// In lower case.
void add_words(std::string_view text, Words& words, const std::string& prefix = "") {
  std::string word;
  for (const unsigned char letter : std::string(text) + ' ') {
    if (std::isalnum(letter) != 0 || letter == '_') {
      word += static_cast<char>(std::tolower(letter));
    } else if (!word.empty()) {
      words.insert(prefix + word);
      word.clear();
    }
  }
}

TEST_CASE("the shaders use every parameter, and test no macro that nothing defines") {
  Words parameters;
  for (const std::string_view names : {CommonParameters::kNames,        MatrixParameters::kNames,
                                       MapParameters::kNames,           RowParameters::kNames,
                                       ProductParameters::kNames,       PackedParameters::kNames,
                                       PackParameters::kNames,          PackedProductParameters::kNames,
                                       CumulativeParameters::kNames,    ScatterKeyParameters::kNames,
                                       ScatterSortParameters::kNames,   ScatterSumParameters::kNames,
                                       ScatterAtomicParameters::kNames, AttentionParameters::kNames,
                                       FormatParameters::kNames,        VectorProductParameters::kNames,
                                       BlockProductParameters::kNames,  ShortAttentionParameters::kNames,
                                       ChannelwiseParameters::kNames,   TopParameters::kNames,
                                       EliminationParameters::kNames,   ShortEliminationParameters::kNames,
                                       SubstitutionParameters::kNames}) {
    add_words(names, parameters);
  }
  for (const char* operand : {"a_", "b_"}) add_words(OperandParameters::kNames, parameters, operand);

  Words used = {"lists"};
  Words defined = {"defined"};
  Words tested;
  for (const ShaderFile& file : shader_files()) {
    for (std::string_view text = file.text; !text.empty();) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      const std::string_view code = line.substr(0, line.find("//"));
      add_words(code, used);
      if (code.starts_with("#define ")) add_words(code.substr(8, code.find_first_of(" (", 8) - 8), defined);
      if (code.starts_with("#if") || code.starts_with("#elif")) add_words(code.substr(code.find(' ')), tested);
    }
  }
  for (const std::string& name : parameters) CHECK_MESSAGE(used.contains(name), name);
  for (const std::string& name : tested) {
    CHECK_MESSAGE((std::isdigit(name[0]) != 0 || defined.contains(name) || parameters.contains(name)), name);
  }
}

}  // namespace
}  // namespace gradc::vulkan::test
