// The ways into the commands, for the program and for the Python package.

#ifndef CONTRAFLOW_APPS_TRAINER_COMMANDS_H_
#define CONTRAFLOW_APPS_TRAINER_COMMANDS_H_

#include <string>
#include <vector>

namespace cli {

struct Flags;
struct Outcome;

// Runs one command, which speaks to the host that its flags name. Throws if it fails.
Outcome RunCommand(const Flags& flags);

// All that the program does. It takes over the process's signals, and returns the exit status.
int Main(const std::vector<std::string>& arguments);

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_COMMANDS_H_
