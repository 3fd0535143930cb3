// The reference for the commands, as a man page and as Markdown.
#include <algorithm>

#include "generate.h"
#include "quoting.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

constexpr int kUsesToBeCommon = 4;
constexpr std::string_view kCommonTitle = "Common flags";

using Terms = std::vector<std::pair<std::string, std::string>>;

struct Section {
  std::string title;
  std::string summary;
  std::string usage{};
  Terms terms{};
  std::vector<std::string> common{};  // The names of the common flags that it takes.
  std::vector<std::string> examples{};
};

Terms::value_type term_of(const Flag& flag) {
  if (flag.is_positional())
    return {flag.name, flag.value_name.empty() ? flag.help : flag.help + ": " + flag.value_name};
  return {flag.value_name.empty() ? flag.name : flag.name + " " + flag.value_name,
          flag.repeats() ? flag.help + " (repeatable)" : flag.help};
}

// One for each command, then the flags that many of them share, then the exit statuses.
std::vector<Section> sections_of() {
  Terms all;
  for (const CommandRow* command : kCommands)
    std::ranges::transform(command->make()->flags(), std::back_inserter(all), term_of);
  Section common{std::string(kCommonTitle), "Results go to standard output, and everything else to standard error"};
  std::vector<Section> sections;
  for (const CommandRow* command : kCommands) {
    Section section{"gradc " + command->name, command->summary, "gradc " + command->name};
    for (const auto blank = command->make(); const Flag& flag : blank->flags()) {
      const Terms::value_type term = term_of(flag);
      if (flag.is_positional()) section.usage += " " + flag.name + (flag.repeats() ? "..." : "");
      if (flag.is_positional() || std::ranges::count(all, term) < kUsesToBeCommon) {
        section.terms.push_back(term);
        continue;
      }
      section.common.push_back(flag.name);
      if (std::ranges::count(common.terms, term) == 0) common.terms.push_back(term);
    }
    section.usage += " [FLAG]...";
    section.examples = command->examples;
    sections.push_back(std::move(section));
  }
  sections.push_back(std::move(common));
  sections.push_back({"Exit status",
                      "Where there are several results, it is the highest",
                      "",
                      {{"0", "Success"},
                       {"1", "A comparison or an expectation failed"},
                       {"2", "Bad usage or input"},
                       {"3", "A failure of the device or the system"}}});
  return sections;
}

// The zero-width prefix keeps a leading dot from starting a request. Quotes and dashes must survive being copied.
std::string roff(std::string_view text) {
  std::string result = "\\&";
  for (const char byte : text) {
    result += byte == '\\' ? "\\e" : byte == '-' ? "\\-" : byte == '\'' ? "\\(aq" : std::string(1, byte);
  }
  return result;
}

}  // namespace

std::string man_page() {
  std::string page = ".TH GRADC 1 \"\" \"gradc " GRADC_VERSION R"(" "User Commands"
.nh
.ad l
.SH NAME
gradc \- compile a tensor graph and run it on the CPU or on Vulkan
.SH SYNOPSIS
.B gradc
.I COMMAND
[\fIARGUMENT\fR]... [\fIFLAG\fR]...
.br
.B gradc
[\fICOMMAND\fR] \fB\-\-help\fR
.br
.B gradc \-\-version
.SH COMMANDS
)";
  for (const Section& section : sections_of()) {
    std::string title = section.title;
    std::ranges::transform(title, title.begin(), [](unsigned char letter) { return std::toupper(letter); });
    page += section.usage.empty() ? ".SH " + title : ".SS " + roff(section.usage);
    page += "\n" + roff(section.summary) + ".\n";
    for (const auto& [term, meaning] : section.terms)
      page += fmt::format(".TP\n\\fB{}\\fR\n{}\n", roff(term), roff(meaning));
    if (!section.common.empty()) page += fmt::format(".PP\n{}: {}.\n", kCommonTitle, roff(join(section.common, ", ")));
    for (const std::string& example : section.examples) page += fmt::format(".IP $ 2\n{}\n", roff(example));
  }
  return page + R"(.SH FILES
These are under the prefix that gradc is installed in.
.TP
.I share/doc/gradc/
The manual, with the graph format and the ops
.TP
.I share/gradc/graphs/
Example graphs
.TP
.I share/gradc/graph.schema.json
A JSON Schema for editors
)";
}

std::string markdown_page() {
  std::string page =
      "# Commands\n\n`gradc COMMAND --help` says the same. This page is the output of `gradc generate markdown`.\n";
  for (const Section& section : sections_of()) {
    page += fmt::format("\n## {}\n\n", section.title);
    if (!section.usage.empty()) page += fmt::format("`{}`\n\n", section.usage);
    page += section.summary + ".\n";
    if (!section.terms.empty()) page += "\n| | meaning |\n| --- | --- |\n";
    for (const auto& [term, meaning] : section.terms) {
      page += fmt::format("| `{}` | {} |\n", escaped(term, "|"), escaped(meaning, "|*<"));
    }
    if (!section.common.empty()) {
      page += fmt::format("\n[{}](#common-flags): `{}`.\n", kCommonTitle, join(section.common, " "));
    }
    if (!section.examples.empty()) page += fmt::format("\n```sh\n{}\n```\n", join(section.examples, "\n"));
  }
  return page;
}

}  // namespace gradc::cli
