#include "cli/manual/command.h"

#include <sstream>

namespace ncclwatch::manual {

std::vector<std::string> choices_for(const std::string& name) {
  if (name == "BOOL") return {"true", "false"};
  if (name == "LEVEL") return {"debug", "info", "warn", "error"};
  if (name.find('|') == std::string::npos) return {};
  std::vector<std::string> choices;
  std::istringstream list(name);
  for (std::string choice; std::getline(list, choice, '|');) choices.push_back(choice);
  return choices;
}

Offer offer_for(const std::string& name) {
  if (name == "PATH" || name == "FILE" || name == "INCIDENT" || name == "JOB_OR_DUMP") return Offer::file;
  if (name == "DIR") return Offer::folder;
  if (name == "COMMAND") return Offer::command;
  return choices_for(name).empty() ? Offer::nothing : Offer::choice;
}

std::string arguments_of(const Command& command) {
  std::string text = command.subcommands.empty() ? "[OPTIONS]" : "SUBCOMMAND [OPTIONS]";
  for (const Operand& operand : command.operands) {
    const std::string name = operand.name + (operand.repeats ? "..." : "");
    if (offer_for(operand.name) == Offer::command) {
      text += " -- " + name + " [ARGUMENT...]";
    } else {
      text += operand.required ? " " + name : " [" + name + "]";
    }
  }
  return text;
}

}  // namespace ncclwatch::manual
