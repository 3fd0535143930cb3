// Completions for bash, zsh and fish.
#include <algorithm>

#include "generate.h"
#include "quoting.h"

namespace gradc::cli {
namespace {

// The words that a flag's value may be, with spaces between, or "". A value name such as "f32|f16" lists its own.
std::string choices_of(const Flag& flag) {
  if (flag.name == "--device") return "cpu vulkan ref";
  if (flag.name == "--devices") return "cpu,vulkan ref,cpu ref,vulkan";
  if (flag.value_name.find('|') == std::string::npos) return "";
  std::string words = flag.value_name;
  std::ranges::replace(words, '|', ' ');
  return words;
}

bool takes_path(const Flag& flag) {
  const auto names = [&](std::string_view kind) { return flag.value_name.find(kind) != std::string::npos; };
  return choices_of(flag).empty() && (flag.is_positional() || names("FILE") || names("PATH") || names("DIR"));
}

}  // namespace

std::string bash_completions() {
  std::string names;
  std::string cases;
  for (const CommandRow* command : kCommands) {
    names += command->name + " ";
    std::string flags;
    std::string values;
    std::string positional = ":";
    for (const auto blank = command->make(); const Flag& flag : blank->flags()) {
      const std::string offer = takes_path(flag) ? "files=1" : "words=" + shell_word(choices_of(flag));
      if (flag.is_positional()) {
        positional = offer;
        continue;
      }
      flags += flag.name + " ";
      if (flag.takes_value()) values += fmt::format("        {}:*) {} ;;\n", flag.name, offer);
    }
    cases += fmt::format(
        "    {})\n      case $previous:$current in\n{}        *:-*) words='{}--help' ;;\n        *) {} ;;\n      "
        "esac\n      ;;\n",
        command->name, values, flags, positional);
  }
  return fmt::format(R"script(# shellcheck shell=bash
_gradc() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} command='' words='' files=''
  ((COMP_CWORD > 1)) && command=${{COMP_WORDS[1]}}
  # Bash splits NAME=FILE and --flag=VALUE at the equals sign.
  [[ $current == = ]] && current=''
  [[ $previous == = && ${{COMP_WORDS[COMP_CWORD - 2]}} == --* ]] && previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  case $command in
    '') words='{}--help --version' ;;
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
  [[ -z $files ]] || compopt -o default
}}
complete -F _gradc gradc
)script",
                     names, cases);
}

std::string zsh_completions() {
  std::string names;
  std::string cases;
  for (const CommandRow* command : kCommands) {
    names += fmt::format("    {}\n", shell_word(command->name + ":" + command->summary));
    cases += fmt::format("  {}) _arguments \\\n", command->name);
    for (const auto blank = command->make(); const Flag& flag : blank->flags()) {
      std::string spec = flag.repeats() ? "*" : "";
      if (!flag.is_positional()) {
        spec += fmt::format("{}{}[{}]", flag.name, flag.takes_value() ? "=" : "", escaped(flag.help, "[]:\\"));
      }
      if (flag.takes_value()) {
        const std::string choices = choices_of(flag);
        const std::string files = flag.value_name.starts_with("NAME=") ? "{compset -P \"*=\"; _files}" : "_files";
        spec += fmt::format(":{}:{}", escaped(flag.is_positional() ? flag.name : flag.value_name, ":"),
                            takes_path(flag) ? files : (choices.empty() ? " " : "(" + choices + ")"));
      }
      cases += fmt::format("    {} \\\n", shell_word(spec));
    }
    cases += "    '--help[Describe this command]' ;;\n";
  }
  return fmt::format(R"(#compdef gradc
if ((CURRENT == 2)); then
  local -a subcommands=(
{}  )
  _describe command subcommands
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)",
                     names, cases);
}

std::string fish_completions() {
  const auto quoted = [](std::string_view text) { return "'" + escaped(text, "'\\") + "'"; };
  std::string script = "complete -c gradc -f\ncomplete -c gradc -l help -d 'Describe a command'\n";
  for (const CommandRow* command : kCommands) {
    script += fmt::format("complete -c gradc -n __fish_use_subcommand -a {} -d {}\n", command->name,
                          quoted(command->summary));
    for (const auto blank = command->make(); const Flag& flag : blank->flags()) {
      script += fmt::format("complete -c gradc -n '__fish_seen_subcommand_from {}'", command->name);
      if (!flag.is_positional()) {
        script +=
            fmt::format(" -l {} -d {}{}", flag.name.substr(2), quoted(flag.help), flag.takes_value() ? " -r" : "");
      }
      if (flag.takes_value()) script += takes_path(flag) ? " -F" : " -f -a " + quoted(choices_of(flag));
      script += "\n";
    }
  }
  return script;
}

}  // namespace gradc::cli
