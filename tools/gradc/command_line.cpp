// The one file that includes CLI11.
#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <span>

#include "command.h"
#include "output.h"
#include "support/text.h"

namespace gradc::cli {
namespace {

CLI::Option* add_flag(CLI::App& app, const Flag& flag) {
  if (!flag.takes_value()) {
    const auto turn_on = [target = std::get<bool*>(flag.target)] { *target = true; };
    return app.add_flag_callback(flag.name, turn_on, flag.help);
  }
  const CLI::callback_t assign = [flag](const CLI::results_t& words) {
    flag.set_words(words);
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
std::string hint_for(const std::vector<std::string>& extras, const std::vector<Flag>& flags) {
  std::vector<std::string_view> known;
  for (const Flag& flag : flags) known.push_back(flag.name);
  if (flags.empty()) std::ranges::transform(kCommands, std::back_inserter(known), &CommandRow::name);
  return extras.empty() ? "" : suggestion(extras[0].substr(0, extras[0].find('=')), known);
}

}  // namespace

std::unique_ptr<Command> parse_command_line(int argc, char** argv) {
  CLI::App app("gradc compiles a tensor graph and runs it on the CPU or on Vulkan.", "gradc");
  app.set_version_flag("--version", "gradc " GRADC_VERSION);
  app.require_subcommand(0, 1);
  std::unique_ptr<Command> chosen;
  std::vector<Flag> flags;
  std::vector<std::string> examples;
  for (const CommandRow* command : kCommands) {
    CLI::App& sub = *app.add_subcommand(command->name, command->summary);
    examples.push_back(command->examples.front());
    if (argc < 2 || command->name != argv[1]) continue;
    chosen = command->make();
    flags = chosen->flags();
    sub.footer(examples_text(command->examples));
    add_flags(sub, flags);
    refuse_missing_values(flags, {argv, argv + argc});
  }
  app.footer(examples_text(examples) +
             "\n\nExit status: 0 success, 1 a comparison failed, 2 bad usage or input, 3 a device or system failure.");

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
    fail("{}{}; see 'gradc {}--help'", printable(error.what()), hint_for(app.remaining(true), flags),
         chosen != nullptr ? std::string(argv[1]) + " " : "");
  }
  if (chosen == nullptr) fail("a command is needed\n\n{}", app.help());
  for (const Flag& flag : flags) {
    if (app.get_subcommand(argv[1])->count(flag.name) > 0) chosen->given.insert(flag.name);
  }
  return chosen;
}

}  // namespace gradc::cli
