// The one file that includes CLI11.
#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cmath>
#include <span>

#include "command.h"
#include "output.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

// CLI::Range says "Value 0 not in range 1.000000 to inf", and lets NaN pass.
template <class Number>
void check_number(const Flag& flag, Number number) {
  for (const Flag::Range& range : flag.ranges) {
    if (std::isnan(number) || !CLI::Range(range.lowest, range.highest)(fmt::to_string(number)).empty()) {
      fail("{} takes {}, not {}", flag.name, range.wording, number);
    }
  }
}

struct Assign {
  const Flag& flag;
  const std::vector<std::string>& words;

  void operator()(bool* target) const { *target = true; }
  void operator()(std::string* target) const { *target = words[0]; }
  void operator()(std::vector<std::string>* target) const { *target = words; }
  template <class Number>
  void operator()(Number* target) const {
    *target = parse_number<Number>(flag.name, words[0]);
    check_number(flag, *target);
  }
  template <class Number>
  void operator()(std::optional<Number>* target) const {
    (*this)(&target->emplace());
  }
};

CLI::Option* add_flag(CLI::App& app, const Flag& flag) {
  if (!flag.takes_value()) {
    const auto turn_on = [target = std::get<bool*>(flag.target)] { *target = true; };
    return app.add_flag_callback(flag.name, turn_on, flag.help);
  }
  const CLI::callback_t assign = [flag](const CLI::results_t& words) {
    for (const std::string& word : words) {
      if (!flag.repeats() && word != words[0])
        fail("{} is given twice, as {} and {}: give it once", flag.name, in_quotes(words[0]), in_quotes(word));
    }
    std::visit(Assign{flag, words}, flag.target);
    return true;
  };
  CLI::Option* option = app.add_option(flag.name, assign, flag.help);
  option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)->required(flag.is_positional());
  if (flag.is_positional() && flag.repeats()) option->expected(1, -1)->allow_extra_args();
  return option;
}

void add_flags(CLI::App& app, const std::vector<Flag>& flags) {
  // With no text of ours, the help would list each rule.
  for (const Flag& flag : flags) add_flag(app, flag)->option_text(flag.value_name.empty() ? " " : flag.value_name);
  for (const Flag& flag : flags) {
    for (const std::string& other : flag.needed) app.get_option(flag.name)->needs(other);
    for (const std::string& other : flag.excluded) app.get_option(flag.name)->excludes(other);
  }
}

// Those of CLI11's "--a requires --b" and "--a excludes --b".
std::pair<std::string_view, std::string_view> flags_in(std::string_view message) {
  return {message.substr(0, message.find(' ')), message.substr(message.rfind(' ') + 1)};
}

// CLI11 takes whatever word comes next as a flag's value, even after "--out=".
void refuse_missing_values(const std::vector<Flag>& flags, std::span<char*> words) {
  for (size_t i = 0; i < words.size() && words[i] != std::string_view("--"); ++i) {
    const std::string_view word = words[i];
    const auto flag = std::ranges::find(flags, word.substr(0, word.find('=')), &Flag::name);
    if (!word.starts_with("--") || flag == flags.end() || !flag->takes_value()) continue;
    const std::string_view next = i + 1 < words.size() ? words[i + 1] : "";
    const bool has_value = word == flag->name ? !next.empty() && !next.starts_with("--") : word != flag->name + "=";
    if (!has_value) fail("{0} has no value: write {0} {1}", flag->name, flag->value_name);
  }
}

std::string examples_text(const std::vector<std::string>& examples) { return "Examples:\n  " + join(examples, "\n  "); }

// CLI11 only says that a word was not expected.
std::string hint_for(const std::vector<std::string>& extras, const std::vector<std::string>& known) {
  return extras.empty() ? "" : suggestion(extras[0].substr(0, extras[0].find('=')), {known.begin(), known.end()});
}

}  // namespace

void check_ranges(const Flag& flag) {
  if (const Json value = flag.value(); value.is_number()) check_number(flag, value.as_number());
}

Command* parse_command_line(const std::vector<std::unique_ptr<Command>>& commands, int argc, char** argv) {
  CLI::App app("gradc compiles a tensor graph and runs it on the CPU or on Vulkan.", "gradc");
  app.set_version_flag("--version", "gradc " GRADC_VERSION);
  app.require_subcommand(0, 1);
  Command* chosen = nullptr;
  std::vector<std::string> known;
  std::vector<std::string> examples;
  for (const auto& command : commands) {
    CLI::App& sub = *app.add_subcommand(command->name(), command->summary());
    examples.push_back(command->examples().front());
    if (argc < 2 || command->name() != argv[1]) continue;
    chosen = command.get();
    sub.footer(examples_text(command->examples()));
    add_flags(sub, command->flags());
    for (const Flag& flag : command->flags()) known.push_back(flag.name);
    refuse_missing_values(command->flags(), {argv, argv + argc});
  }
  app.footer(examples_text(examples) +
             "\n\nExit status: 0 success, 1 a comparison failed, 2 bad usage or input, 3 a device or system failure.");
  if (chosen == nullptr) {
    for (const auto& command : commands) known.push_back(command->name());
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    write_output(std::string(version.what()) + "\n");
    return nullptr;
  } catch (const CLI::Success&) {
    write_output(app.help());
    return nullptr;
  } catch (const CLI::RequiresError& error) {
    fail("{} needs {}", flags_in(error.what()).first, flags_in(error.what()).second);
  } catch (const CLI::ExcludesError& error) {
    fail("give {} or {}, not both", flags_in(error.what()).first, flags_in(error.what()).second);
  } catch (const CLI::ParseError& error) {
    fail("{}{}; see 'gradc {}--help'", printable(error.what()), hint_for(app.remaining(true), known),
         chosen != nullptr ? chosen->name() + " " : "");
  }
  if (chosen == nullptr) fail("a command is needed\n\n{}", app.help());
  for (const Flag& flag : chosen->flags()) {
    if (app.get_subcommand(chosen->name())->count(flag.name) > 0) chosen->given.insert(flag.name);
  }
  return chosen;
}

}  // namespace gradc::cli
